#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver's KUnit suites, which run when it loads. Needs CONFIG_KUNIT=y.

. "$(dirname "$0")/lib.sh"

test_every_suite_passes() {
	local suites path results

	load_driver
	suites=(/sys/kernel/debug/kunit/srpt_*)
	((${#suites[@]})) || fail "the driver has no KUnit suites"
	for path in "${suites[@]}"; do
		results=$(<"$path/results")
		[[ $results == *"ok 1 ${path##*/}"* && ! $results =~ not\ ok|SKIP ]] || fail "$results"
		echo "${path##*/}: $(grep -cE '^ +ok ' <<<"$results") passed"
	done
}

run_cases "$@"
