#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver's KUnit suites. Needs CONFIG_KUNIT_DEBUGFS, and kunit.enable=1.

. "$(dirname "$0")/lib.sh"

test_every_suite_passes() {
	local prefix suites path results

	load_driver
	for prefix in srpt rdma kext; do
		suites=("/sys/kernel/debug/kunit/$prefix"_*)
		((${#suites[@]})) || fail "the driver has no KUnit suite named ${prefix}_*"
	done
	suites=(/sys/kernel/debug/kunit/{srpt,rdma,kext,lio}_*)
	for path in "${suites[@]}"; do
		put "$path/run" 1
		results=$(<"$path/results")
		[[ $results == *"ok 1 ${path##*/}"* && ! $results =~ not\ ok|SKIP ]] || fail "$results"
		# A suite that has not run is "ok" too.
		expect_match "$results" "    1\.\.$(grep -cE '^ +ok ' <<<"$results")"$'\n'
		echo "$results"
	done
}

run_cases "$@"
