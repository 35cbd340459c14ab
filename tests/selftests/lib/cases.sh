# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# Runs a test's cases and reports them through kselftest's KTAP helpers.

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

leave_nothing_behind() {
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

# run_case NAME FUNCTION
# Bash ignores "set -e" below any condition, so no step may be called from one.
run_case() {
	local start=$SECONDS mark status log missing=''

	mark_log "$1"
	mark=$(<"$tmp/mark")
	[[ $fixture || $2 != test_* ]] || run_case_setup
	run_case_step "$2"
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
	((status == 0)) || tail -n "${SRPT_LOG_LINES:-80}" <<<"$log" | sed 's/^/# /'
	ktap_print_msg "$1 took $((SECONDS - start)) s"
	if ((status)); then
		ktap_test_fail "$1"
	elif [[ $missing ]]; then
		ktap_print_msg "$missing"
		ktap_test_skip "$1"
	else
		ktap_test_pass "$1"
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
	for name in "${planned[@]:KTAP_TESTNO - 1}"; do
		ktap_test_skip "$name"
	done
	end_test
}

# run_cases [CASE...]
# Runs the named cases, or all in the order of the file, looks for leaks, and exits.
run_cases() {
	local cases=("$@") fixture='' name

	(($#)) || mapfile -t cases < <(sed -n 's/^test_\([a-z0-9_]*\)() .*/\1/p' "$0")
	planned=("${cases[@]}" nothing_left_behind)
	ktap_print_header
	trap bail_out EXIT
	((${#cases[@]})) || fail "$0 has no case"
	for name in "${cases[@]}"; do
		declare -F "test_$name" >/dev/null || fail "$0 has no case '$name'"
	done
	run_case_step prepare_machine
	# shellcheck disable=SC2181 # See run_case.
	(($? == 0)) || exit

	ktap_set_plan ${#planned[@]}
	for name in "${cases[@]}"; do
		run_case "$name" "test_$name"
	done
	run_case nothing_left_behind leave_nothing_behind
	end_test
}
