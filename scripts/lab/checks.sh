# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For host scripts whose cases are check_* functions.

# shellcheck source=scripts/lab/build.sh
. "$(dirname "${BASH_SOURCE[0]}")/build.sh"
# shellcheck source=tests/selftests/lib/cases.sh
. "$top/tests/selftests/lib/cases.sh"

# A check has $scratch, an empty directory, and fails when one of its commands does. Only then is
# its output shown.
run_check() {
	local scratch=$work/$1

	mkdir "$scratch"
	(
		set -e
		"check_$1"
	) &>"$work/log" </dev/null
	# shellcheck disable=SC2181 # See report_cases.
	(($? != 0)) || return 0
	sed 's/^/# /' "$work/log"
	return 1
}

# run_checks [NAME...]
run_checks() {
	need_source
	# shellcheck source=/dev/null
	. "$source/tools/testing/selftests/kselftest/ktap_helpers.sh"
	choose_cases check "$@"
	work=$(mktemp -d "$cache/job-XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$top" || exit
	set +e
	report_cases run_check
	ktap_finished
}

# expect STATUS PATTERN COMMAND...
# Expects COMMAND to end with STATUS, and to print something that matches the regular expression.
# Sets $text to that.
expect() {
	local status=0

	text=$("${@:3}" 2>&1) || status=$?
	[[ $status == "$1" && $text =~ $2 ]] ||
		die "expected status $1 and /$2/ from '${*:3}', but got status $status and:"$'\n'"$text"
}
