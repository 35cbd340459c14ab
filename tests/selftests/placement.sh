#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A channel works on the CPU of its interrupts. This needs CPUs 0 and 1 on one node, and 2 and 3 on
# another. rxe "interrupts" from an unbound work queue, so the mask of those steers it.

. "$(dirname "$0")/lib.sh"

unbound=/sys/devices/virtual/workqueue/cpumask
trace=/sys/kernel/tracing/instances/srpt

# interrupt_on CPU
interrupt_on() {
	put "$unbound" $((1 << $1))
}

# Exports a disk whose requests are all completed by one thread, on CPU 0.
start() {
	local thread

	[[ -e /sys/devices/system/node/node1/cpu3 ]] || skip "the machine needs 4 CPUs on 2 nodes"
	defer put "$unbound" "$(<"$unbound")"
	start_driver
	need_modules dm_mod dm_delay
	add_null_blk under memory_backed=1 irqmode=0
	rmdir "$backstore"
	dmsetup create --noudevsync srpt_late --table "0 $((64 << 11)) delay $image 0 5"
	defer dmsetup remove --noudevsync --retry srpt_late
	defer remove_directories "$lio/core/iblock_0/late"
	defer clear_target
	defer logout_all
	thread=$(pgrep dm-delay-flush)
	taskset --pid 1 "$thread" >/dev/null
	add_iblock late "/dev/$(dmsetup info --columns --noheadings -o blkdevname srpt_late)"
	export_backstores rxe0 "$backstore"
	mkdir "$trace"
	defer rmdir "$trace"
}

# record EVENT [FILTER]
record() {
	put "$trace/events/$1/filter" "${2:-0}"
	put "$trace/events/$1/enable" 1
}

record_wake_ups() {
	record workqueue/workqueue_queue_work 'workqueue == "srpt_io"'
}

# values PERL-REGEX
# Prints the different numbers in the trace that match.
values() {
	grep -oP "$1" "$trace/trace" | sort -un | paste -sd ' '
}

test_one_completing_thread() {
	start
	interrupt_on 3
	login
	record_wake_ups
	record srpt/srpt_command
	record srpt/srpt_response
	verify_io --iodepth=4
	expect_equal "$(values '\[00\K\d(?=\].*queue_work)')" '0 3' "the CPUs that woke the channel"
	expect_equal "$(values '\[00\K\d(?=\].*srpt_command)')" 3 "the CPUs that took commands"
	# The disk's completion responds by itself only while the channel is idle.
	expect_equal "$(values '\[00\K\d(?=\].*srpt_response)')" '0 3' "the CPUs that responded"
}

test_buffers_are_on_its_node() {
	local pages boundary

	start
	interrupt_on 3
	login max_sect=2048
	allow_large_requests
	record kmem/mm_page_alloc 'order == 5'
	verify_io --bsrange=1m-1m --size=8m
	read -ra pages <<<"$(grep -oP 'pfn=\K\w+' "$trace/trace" | xargs -r printf '%d\n' | sort -n | xargs)"
	boundary=$(awk '/^Node/ { node = $2 } node == "1," && /start_pfn/ { print $2; exit }' /proc/zoneinfo)
	expect_that "${#pages[@]} >= 8 && ${pages[0]:-0} >= $boundary"
}

# Leaves idle buffers in two channels, on CPUs 1 and 2, and starts the trace.
fill_two_pools() {
	local cpu disks=()

	start
	for cpu in 1 2; do
		login_as "$cpu"
		disks[cpu]=$disk
	done
	for cpu in 1 2; do
		interrupt_on "$cpu"
		disk=${disks[cpu]} round_trip
	done
	interrupt_on 0
	record_wake_ups
}

test_housekeeping() {
	fill_two_pools
	wait_for grep -q 'cpu=' "$trace/trace"
	pause 1
	expect_match "$(values ' cpu=\K\d+')" '^(1 )?2$'
}

test_shrinker() {
	fill_two_pools
	put /proc/sys/vm/drop_caches 2
	wait_for grep -q 'cpu=' "$trace/trace"
	pause 1
	expect_match "$(values ' cpu=\K\d+')" '^(1 )?2$'
}

test_hotplug() {
	local online=/sys/devices/system/cpu/cpu3/online

	start
	interrupt_on 3
	login
	start_io
	defer put "$online" 1
	for _ in 1 2 3; do
		put "$online" 0
		wait_for_io
		put "$online" 1
		wait_for_io
	done
	finish_io
	expect_no_log 'SRP abort called'
}

run_cases "$@"
