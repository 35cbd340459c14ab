#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What wakes a channel, and what does not: responses from a disk's interrupt, buffers that come back
# with the next request, and interrupt moderation.

. "$(dirname "$0")/lib.sh"

# start_with_interrupts
# Both LUNs complete in a timer's interrupt, and the second has small segments.
start_with_interrupts() {
	local first

	start_driver
	add_null_blk first memory_backed=1 irqmode=2 completion_nsec=2000000
	first=$backstore
	add_null_blk second memory_backed=1 irqmode=2 completion_nsec=2000000 blocksize=4096 \
		virt_boundary=1 max_sectors=56
	export_backstores rxe0 "$first" "$backstore"
	load_initiator cmd_sg_entries=255 indirect_sg_entries=2048
}

single_commands() {
	allow_large_requests
	verify_io --iodepth=1 --name=small --bsrange=4k-12k --size=128k \
		--name=large --stonewall --bsrange=100k-300k --blockalign=4k --size=1m
}

test_single_commands() {
	start_with_interrupts
	login max_sect=2048
	single_commands
	find_lun 1
	single_commands
	expect_match "$(<"$debugfs/channels")" ' failures=0 .* inflight=0 '
	logout
	put "$tpg/attrib/use_srq" 1
	login max_sect=2048
	single_commands
}

# The second host's write waits for the first one's, whose completion then has to wake it.
test_single_writes_to_one_block() {
	local first

	start_with_interrupts
	login
	first=$disk
	login_as 2
	timeout "$patience" fio --thread --allow_file_create=0 --direct=1 --rw=write --bs=4k --size=4k \
		--loops=200 --minimal --name=first "--filename=$first" --name=second "--filename=$disk" >/dev/null
	expect_equal "$(grep -c ' written_bytes=819200 .* inflight=0 ' "$debugfs/channels")" 2 "the hosts done"
}

test_close_beside_single_commands() {
	local round

	start_with_interrupts
	login
	reconnect_quickly
	start_io --iodepth=1 --bs=4k
	for round in 1 2 3; do
		put "$debugfs/close" "$(field id "$(tail -n 1 "$debugfs/channels")")"
		wait_for_io
	done
	finish_io
	expect_equal "$(wc -l <"$debugfs/channels") $round" '1 3' "the channels and the rounds"
}

# Up to 256 KiB stay with work requests that are not signalled.
holds_only_small_buffers() {
	(($(field buffer_bytes "$(<"$debugfs/memory")") <= 256 << 10))
}

# Nothing wakes the channel for the buffer of its last read, but housekeeping finds that.
test_last_buffer_comes_back() {
	start_with_interrupts
	put "/sys/module/$driver/parameters/initiator_timeout" 0
	login max_sect=2048
	allow_large_requests
	dd if="$disk" of=/dev/null bs=1M count=1 iflag=direct status=none
	wait_for holds_only_small_buffers
}

# rdma_dim() rounds to completions a millisecond, so this needs a fast machine, or --icount.
test_moderation() {
	use_adapter mlx5 roce
	start_target
	rdma dev set rxe0 adaptive-moderation off
	login
	verify_io --bs=4k --iodepth=2
	logout
	expect_file "$rig/moderations" 0

	rdma dev set rxe0 adaptive-moderation on
	login
	start_io --bs=4k --iodepth=2
	wait_for not holds "$rig/moderations" 0
	finish_io
}

run_cases "$@"
