#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Fails all of the driver's allocations of pages that may not sleep. Needs fail_page_alloc.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"

setup() {
	start_protocol_target
}

test_idle_buffers_are_freed() {
	local pages=/sys/kernel/debug/fail_page_alloc text setting

	[[ -d $pages ]] || skip "the kernel cannot make allocations fail"
	text=$(grep -E " [tT] .*\[$driver\]\$" /proc/kallsyms | sort | sed -n '1p;$p' | cut -d ' ' -f 1)
	defer put "$pages/probability" 0
	for setting in "require-start=0x${text%$'\n'*}" "require-end=0x${text#*$'\n'}" \
		stacktrace-depth=32 task-filter=N ignore-gfp-wait=Y ignore-gfp-highmem=N min-order=0 \
		verbose=0 space=0 times=-1 probability=100; do
		put "$pages/${setting%=*}" "${setting#*=}"
	done
	srp-initiator run shortage::failed_allocation_frees_idle_buffers
}

run_cases "$@"
