# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Takes the cases that are left to "make check-all" out of a test.

# without_long_cases LIST KERNEL TEST[:CASE,...] SCRIPT
# Prints what LIST leaves of the test, in the same form, or nothing. SCRIPT holds the test's cases.
without_long_cases() {
	local test=${3%%:*} entry cases long name kept

	entry=$(grep -E "^$2 $test(:|\$)" "$1") || {
		echo "$3"
		return
	}
	[[ $entry == *:* ]] || return 0

	cases=$(sed -En 's/^(test|check)_([a-z0-9_]*)\(\) .*/\2/p' "$4")
	long=$(tr , '\n' <<<"${entry#*:}")
	for name in $long; do
		grep -qxF "$name" <<<"$cases" || die "$1 names '$name', which is no case of $test"
	done
	[[ $3 != *:* ]] || cases=$(tr , '\n' <<<"${3#*:}")
	kept=$(grep -vxF "$long" <<<"$cases" | paste -sd ,) || return 0
	echo "$test:$kept"
}
