# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernel series on which the driver has been tested, newest first.

known_series=(7.3 7.2)

# series_of RELEASE
series_of() {
	[[ $1 =~ ^[0-9]+\.[0-9]+ ]] && echo "${BASH_REMATCH[0]}"
}

# check_series RELEASE
# Fails for a kernel that is too old, and warns of one that is newer than all known.
check_series() {
	local series

	series=$(series_of "$1") || return
	printf '%s\n' "${known_series[-1]}" "$series" | sort -CV || return
	printf '%s\n' "$series" "${known_series[0]}" | sort -CV ||
		echo "Warning: ib_srpt_rs has been tested up to Linux ${known_series[0]}. Trying $1." >&2
}

# explain_exclusion RELEASE
# Says why DKMS does not build for a kernel that is new enough, or fails if it does. The driver uses
# LIO's internals, whose meaning can change without a compile error.
explain_exclusion() {
	local consent=/etc/dkms/ib-srpt-rs.allow-untested series

	series=$(series_of "$1") && check_series "$1" 2>/dev/null || return
	[[ " ${known_series[*]} " != *" $series "* && ! -e $consent ]] || return
	echo "this driver has not been tested on Linux $series; DKMS builds it there only if $consent exists"
}
