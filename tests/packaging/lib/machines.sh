# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh sets the rest.
#
# What the checks on guests of scripts/machines share. A check sources this after lib.sh.

# shellcheck source=tests/selftests/lib/trouble.sh
. "$top/tests/selftests/lib/trouble.sh"

machines() {
	echo "$SECONDS s: $*" >&2
	scripts/machines "$@"
}

load() {
	machines run initiator tests/packaging/guest/load.sh "$@"
}

# boot NAME [KERNEL]
boot() {
	machines start "$@"
	machines wait "$1"
}

# Waits until the initiator has synced a few more files.
progress() {
	local log=$SRPT_LAB/initiator/job/synced deadline=$((SECONDS + 300)) goal

	goal=$(($(stat -c %s "$log") + 5))
	until (($(stat -c %s "$log") >= goal)); do
		((SECONDS < deadline)) || die "I/O does not go on"
		sleep 0.2
	done
}

# run_machine_checks [NAME...]
run_machine_checks() {
	need_kernel stock
	if [[ ! ${SRPT_LAB-} ]]; then
		SRPT_LAB=$(mktemp -d "$cache/job-XXXXXX")
		export SRPT_LAB
		trap '"$top/scripts/machines" destroy' EXIT
	fi
	# For figures, since the output of a case that passes is not shown.
	exec 3> >(sed -u 's/^/# /')
	(run_checks "$@")
}
