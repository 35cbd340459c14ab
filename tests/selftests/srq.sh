#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The shared receive queue.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"

# expect_srqs COUNT
expect_srqs() {
	wait_for has_srqs "$1"
}

# IPoIB has one too.
has_srqs() {
	[[ $(rdma resource show srq dev rxe0 | grep -c "\[$driver\]") == "$1" ]]
}

start_srq_target() {
	start_target srpt_srq_size=64
	expect_srqs 0
	put "$tpg/attrib/use_srq" 1
	expect_srqs 1
}

test_io() {
	start_srq_target
	login ch_count=2
	expect_log 'using immediate data'
	verify_io --bsrange=512-64k --iodepth=32
	logout
	put "$tpg/attrib/use_srq" 0
	expect_srqs 0
}

# Were a closing channel to keep buffers of the queue, it would soon run dry.
test_buffers_come_back() {
	start_driver srpt_srq_size=8
	add_slow_disk slow
	export_backstores rxe0 "$backstore"
	put "$tpg/attrib/use_srq" 1
	login
	reconnect_quickly
	start_io --bsrange=4k-4k --iodepth=6
	for _ in 1 2 3; do
		put "$tpg/enable" 0
		put "$tpg/enable" 1
		wait_for_io
	done
	finish_io
}

test_closing_channel_drains_its_queue() {
	start_protocol_target srpt_srq_size=16
	put "$tpg/attrib/use_srq" 1
	srp-initiator run disconnect::unseen_requests_free_their_buffers
}

test_switch_under_io() {
	local value

	start_target srpt_srq_size=64
	login ch_count=2
	reconnect_quickly
	start_io --bsrange=4k-16k
	for value in 1 0 1 0; do
		put "$tpg/attrib/use_srq" "$value"
		expect_file "$tpg/attrib/use_srq" "$value"
		expect_file "$tpg/enable" 1
		wait_for_io
		expect_srqs "$value"
	done
	finish_io
}

test_device_removal_under_io() {
	spare_the_initiator
	start_srq_target
	login
	start_doomed_io
	remove_device rxe0
	abandon_io
}

run_cases "$@"
