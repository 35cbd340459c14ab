# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# Runs a test's cases and reports them as KTAP.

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

# run_case NUMBER NAME FUNCTION
# Bash ignores "set -e" below any condition, so no step may be called from one.
run_case() {
	local start=$SECONDS mark status log

	mark_log "$2"
	mark=$(<"$tmp/mark")
	[[ $fixture || $3 != test_* ]] || run_case_setup
	run_case_step "$3"
	status=$?
	if ((status)) || [[ ! $fixture ]]; then
		fixture=
		run_case_step clean_up
		status=$((status | $?))
	fi

	log=$(kernel_log "$mark")
	# A test that provokes a stack dump, as opposed to a warning, names the line before it.
	[[ ! ${expected_dump-} ]] || log=$(sed -E "/$expected_dump/,/Call Trace:/d" <<<"$log")
	if [[ $log =~ $kernel_trouble ]]; then
		echo "# FAIL: the kernel logged '${BASH_REMATCH[0]}'"
		status=1
	fi
	if ((status)); then
		tail -n "${SRPT_LOG_LINES:-80}" <<<"$log" | sed 's/^/# /'
		failed=$((failed + 1))
	fi
	echo "# $2 took $((SECONDS - start)) s"
	((status)) && printf 'not '
	echo "ok $1 $2"
}

bail_out() {
	echo "Bail out! The test could not set up, or was interrupted."
	trap - ERR
	set +e
	[[ -e $tmp/mark ]] && run_case_step clean_up
	rm -rf "$tmp"
	exit 1
}

# run_cases [CASE...]
# Runs the named cases, or all in the order of the file, and then looks for leaks.
run_cases() {
	local cases=("$@") fixture='' failed=0 number=0 name

	(($#)) || mapfile -t cases < <(sed -n 's/^test_\([a-z0-9_]*\)() .*/\1/p' "$0")
	echo "KTAP version 1"
	trap bail_out EXIT
	for name in "${cases[@]}"; do
		declare -F "test_$name" >/dev/null || fail "$0 has no case '$name'"
	done
	run_case_step prepare_machine
	# shellcheck disable=SC2181 # See run_case.
	(($? == 0)) || exit

	echo "1..$((${#cases[@]} + 1))"
	for name in "${cases[@]}"; do
		run_case $((++number)) "$name" "test_$name"
	done
	run_case $((++number)) nothing_left_behind leave_nothing_behind
	echo "# Totals: pass:$((number - failed)) fail:$failed xfail:0 xpass:0 skip:0 error:0"
	trap - EXIT
	rm -rf "$tmp"
	return $((failed > 0))
}
