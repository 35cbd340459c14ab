# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# Assertions, waiting, and the kernel log. Processes are dear under emulation, so these helpers
# keep to shell built-ins where they can.

# Seconds after which a wait fails. Generous, since the machine may be emulated and busy.
patience=${SRPT_PATIENCE:-180}

declare -A strerror=(
	[EADDRNOTAVAIL]='Cannot assign requested address'
	[EBUSY]='Device or resource busy'
	[ECONNRESET]='Connection reset by peer'
	[EEXIST]='File exists'
	[EINVAL]='Invalid argument'
	[ENODEV]='No such device'
	[ENOENT]='No such file or directory'
	[ENOSYS]='Function not implemented'
	[ERANGE]='Numerical result out of range'
)

# A case fails on a bare stack dump too, unless its test names it in $expected_dump.
# shellcheck disable=SC2034 # fixture.sh uses it.
kernel_trouble="$kernel_complaint|Call Trace:"

tmp=$(mktemp -d)
mkfifo "$tmp/silence"

# Prints the lines of the test that led here.
backtrace() {
	local i

	for ((i = 1; i < ${#FUNCNAME[@]} - 1; i++)); do
		[[ ${FUNCNAME[i]} == run_case* ]] && break
		echo "  at ${BASH_SOURCE[i + 1]##*/}:${BASH_LINENO[i]}"
	done
}

# fail MESSAGE...
fail() {
	echo "FAIL: $*" >&2
	backtrace >&2
	exit 1
}

# put FILE VALUE
put() {
	printf '%s\n' "$2" >"$1"
}

# holds FILE VALUE
holds() {
	[[ -e $1 && $(<"$1") == "$2" ]]
}

# not COMMAND...
not() {
	! "$@"
}

# expect_equal ACTUAL EXPECTED [WHAT]
expect_equal() {
	[[ $1 == "$2" ]] || fail "${3:-value} is '$1', not '$2'"
}

# expect_match TEXT EXTENDED-REGEX
expect_match() {
	[[ $1 =~ $2 ]] || fail "'$1' does not match '$2'"
}

# expect_file FILE VALUE
expect_file() {
	expect_equal "$(<"$1")" "$2" "$1"
}

# expect_that ARITHMETIC
expect_that() {
	(($1)) || fail "$1 is false"
}

# expect_failure COMMAND...
# Leaves the command's output in $output.
expect_failure() {
	if "$@" >"$tmp/output" 2>&1; then
		fail "'$*' succeeded"
	fi
	output=$(<"$tmp/output")
}

# expect_errno ERRNO COMMAND...
expect_errno() {
	expect_failure "${@:2}"
	[[ $output == *"${strerror[$1]}"* ]] || fail "'${*:2}' gave '$output', not $1"
}

# pause SECONDS
pause() {
	read -rt "$1" <>"$tmp/silence" || :
}

# wait_for COMMAND...
wait_for() {
	local deadline=$((SECONDS + patience))

	until "$@"; do
		((SECONDS < deadline)) || fail "gave up waiting for '$*'"
		pause 0.1
	done
}

# Starts a new stretch of the kernel log. Each case begins with one.
mark_log() {
	put "$tmp/mark" "srpt selftest $EPOCHREALTIME"
	put /dev/kmsg "<7>$(<"$tmp/mark") ${FUNCNAME[1]} $*"
}

# kernel_log [MARK]
# Prints the kernel log since the last mark_log, or all that is left if the mark has scrolled out.
kernel_log() {
	dmesg | awk -v mark="${1:-$(<"$tmp/mark")}" '
		index($0, mark) { n = 0; next }
		{ line[n++] = $0 }
		END { for (i = 0; i < n; i++) print line[i] }'
}

# log_count EXTENDED-REGEX
log_count() {
	kernel_log | grep -cE -- "$1" || :
}

# logged EXTENDED-REGEX
logged() {
	kernel_log | grep -E -- "$1" >/dev/null
}

# expect_log EXTENDED-REGEX
expect_log() {
	wait_for logged "$1"
}

# expect_no_log EXTENDED-REGEX
expect_no_log() {
	if kernel_log | grep -E -- "$1"; then
		fail "the kernel logged '$1'"
	fi
}

# Fails if kmemleak, where the kernel has it, finds anything. With SRPT_LEAKS=later, that is left
# to a test that follows in the same guest.
expect_no_leaks() {
	local kmemleak=/sys/kernel/debug/kmemleak report

	[[ -e $kmemleak && ${SRPT_LEAKS-} != later ]] || return 0
	[[ $(</proc/cmdline) != *kmemleak=off* ]] || return 0
	# An object is reported once it is five seconds old and two scans have missed it.
	put "$kmemleak" scan
	pause 5
	put "$kmemleak" scan
	report=$(<"$kmemleak")
	[[ $report ]] || return 0
	put "$kmemleak" clear
	fail "kmemleak found:"$'\n'"$report"
}
