# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# What happens around a selftest's cases: setting up, cleaning up, and reading the kernel log.

# defer COMMAND...
# Runs COMMAND at the next clean-up, before all that was deferred earlier.
defer() {
	echo "${*@Q}" >>"$tmp/deferred"
}

run_deferred() {
	local commands i

	[[ -s $tmp/deferred ]] || return 0
	mapfile -t commands <"$tmp/deferred"
	: >"$tmp/deferred"
	for ((i = ${#commands[@]} - 1; i >= 0; i--)); do
		eval "${commands[i]}"
	done
}

# Makes every failing command fatal.
strict() {
	set -eE -o pipefail
	trap 'fail "status $? from: $BASH_COMMAND (${BASH_SOURCE[0]##*/}:$LINENO)"' ERR
}

stop_jobs() {
	local pid

	jobs -pr >"$tmp/jobs"
	while read -r pid; do
		kill "$pid" 2>/dev/null || :
	done <"$tmp/jobs"
}

# Runs a function strictly, in a subshell, and turns its output into KTAP diagnostics.
run_case_step() {
	local line

	(
		strict
		trap stop_jobs EXIT
		"$@"
	) 2>&1 | while IFS= read -r line || [[ $line ]]; do
		echo "# $line"
	done
	return "${PIPESTATUS[0]}"
}

# The last case of every test.
test_nothing_left_behind() {
	clean_up
	expect_no_leaks
}

# Runs "setup", if there is one. It runs in this shell, so that the cases see its variables.
run_case_setup() {
	declare -F setup >/dev/null || return 0
	strict
	setup
	set +eE +o pipefail
	trap - ERR
	fixture=ready
}

# run_case NAME
run_case() {
	local mark status log missing=''

	mark_log "$1"
	mark=$(<"$tmp/mark")
	[[ $fixture || $1 == nothing_left_behind ]] || run_case_setup
	run_case_step "test_$1"
	status=$?
	[[ ! -e $tmp/skip ]] || missing=$(<"$tmp/skip") status=0
	if ((status)) || [[ $missing || ! $fixture ]]; then
		fixture=
		run_case_step clean_up
		status=$((status | $?))
	fi
	[[ ! -e $tmp/skip ]] || rm "$tmp/skip"

	log=$(kernel_log "$mark")
	# A test that provokes a stack dump, as opposed to a warning, names the line before it.
	[[ ! ${expected_dump-} ]] || log=$(sed -E "/$expected_dump/,/Call Trace:/d" <<<"$log")
	if [[ $log =~ $kernel_trouble ]]; then
		echo "# FAIL: the kernel logged '${BASH_REMATCH[0]}'"
		status=1
	fi
	if ((status)); then
		tail -n "${SRPT_LOG_LINES:-80}" <<<"$log" | sed 's/^/# /'
		return "$KSFT_FAIL"
	elif [[ $missing ]]; then
		ktap_print_msg "$missing"
		return "$KSFT_SKIP"
	fi
}

# Ends the test. One that skipped all of its own cases is skipped as a whole.
end_test() {
	trap - EXIT
	rm -rf "$tmp"
	if ((KTAP_CNT_FAIL == 0 && KTAP_CNT_SKIP >= KSFT_NUM_TESTS - 1)); then
		ktap_print_totals
		exit "$KSFT_SKIP"
	fi
	ktap_finished
}

# What happens when this shell exits early: before the first case, in "setup", or on a signal.
bail_out() {
	local missing='' name status=0

	trap - ERR
	set +e
	[[ ! -e $tmp/skip ]] || missing=$(<"$tmp/skip")
	if [[ -e $tmp/mark ]]; then
		run_case_step clean_up
		status=$?
		[[ ! $(kernel_log) =~ $kernel_trouble ]] || status=1
	fi
	rm -rf "$tmp"
	if ((status)) || [[ ! $missing ]]; then
		ktap_exit_fail_msg "The test could not set up, or was interrupted."
	elif ((KSFT_NUM_TESTS == 0)); then
		ktap_skip_all "$missing"
		exit "$KSFT_SKIP"
	fi
	ktap_print_msg "$missing"
	for name in "${cases[@]:KTAP_TESTNO - 1}"; do
		ktap_test_skip "$name"
	done
	end_test
}

# run_cases [CASE...]
# Runs the named cases, or all, looks for leaks, and exits.
run_cases() {
	local cases fixture=''

	trap bail_out EXIT
	choose_cases test "$@"
	cases+=(nothing_left_behind)
	run_case_step prepare_machine
	# shellcheck disable=SC2181 # See report_cases.
	(($? == 0)) || exit
	report_cases run_case
	end_test
}
