# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs the cases of a script, and reports them through kselftest's ktap_helpers.sh. The selftests
# and the checks on the host both use it.

# cases_of PREFIX FILE
cases_of() {
	sed -n "s/^$1_\\([a-z0-9_]*\\)() .*/\\1/p" "$2"
}

# choose_cases PREFIX [CASE...]
# Sets $cases to the named ones, or to all in the order of the file.
choose_cases() {
	local name

	ktap_print_header
	cases=("${@:2}")
	(($# > 1)) || mapfile -t cases < <(cases_of "$1" "$0")
	((${#cases[@]})) || ktap_exit_fail_msg "$0 has no case"
	for name in "${cases[@]}"; do
		declare -F "$1_$name" >/dev/null || ktap_exit_fail_msg "$0 has no case '$name'"
	done
}

# report_cases FUNCTION
# Calls FUNCTION with each of $cases, and reports its status. Bash ignores "set -e" below any
# condition, so a case may never be called from one.
report_cases() {
	local name start status

	ktap_set_plan ${#cases[@]}
	for name in "${cases[@]}"; do
		start=$SECONDS
		"$1" "$name"
		status=$?
		ktap_print_msg "$name took $((SECONDS - start)) s"
		case $status in
		"$KSFT_PASS") ktap_test_pass "$name" ;;
		"$KSFT_SKIP") ktap_test_skip "$name" ;;
		*) ktap_test_fail "$name" ;;
		esac
	done
}
