#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Queues at their extremes, descriptor tables that must be fetched, and resets under load.

. "$(dirname "$0")/lib.sh"

setup() {
	start_driver
	add_fileio disk0
	add_slow_disk slow
	export_backstores rxe0 "$lio"/core/{fileio_0/disk0,iblock_0/slow}
}

# The initiator only aborts a command that the target has left unanswered.
expect_all_answered() {
	expect_no_log 'SRP abort called|Null scmnd'
	wait_for holds "/sys/class/scsi_host/host$host/req_lim" "$credits"
	logout
	wait_for has_channels 0
	put "$tpg/attrib/srp_sq_size" 4096
}

# login_with_queue SEND-QUEUE-SIZE [OPTION...]
login_with_queue() {
	put "$tpg/attrib/srp_sq_size" "$1"
	expect_file "$tpg/attrib/srp_sq_size" "$1"
	login "${@:2}"
	allow_large_requests
	credits=128
	[[ $adapter != tiny ]] || credits=16
}

# Huge pages would need too few descriptors.
scatter_pages() {
	local file=/sys/kernel/mm/transparent_hugepage/enabled

	[[ -e $file && $(<"$file") =~ \[(.*)\] ]] || return 0
	defer put "$file" "${BASH_REMATCH[1]}"
	put "$file" never
}

test_external_descriptor_table() {
	scatter_pages
	load_initiator never_register=1 allow_ext_sg=1 cmd_sg_entries=1 indirect_sg_entries=2048
	login_with_queue 4096 max_sect=2048
	round_trip 1024
	cmp -n 1M "$tmp/disk0.img" "$tmp/sent"
	verify_io --bsrange=4k-256k
	expect_all_answered
}

test_largest_send_queue() {
	load_initiator
	login_with_queue 65535
	round_trip
	expect_all_answered
}

test_small_send_queue() {
	load_initiator cmd_sg_entries=255 indirect_sg_entries=2048
	login_with_queue 16 max_sect=8192 queue_size=128 max_cmd_per_lun=64
	verify_io --iodepth=64 --name=small --bsrange=4k-16k \
		--name=large --bsrange=4k-4m --offset=1m --size=8m
	expect_all_answered
}

# One command alone needs many times the work requests that the queue holds.
test_smallest_send_queue() {
	scatter_pages
	load_initiator never_register=1 cmd_sg_entries=255
	login_with_queue 4 max_sect=1024 queue_size=128
	verify_io --iodepth=64 --name=small --bsrange=512-16k --size=512k \
		--name=large --bsrange=512k-512k --offset=1m
	expect_that "$(field stalls "$(<"$debugfs/channels")") > 0"
	expect_all_answered
}

# ib_srp does not finish the commands that its own LUN RESET ends, so the target must answer them.
test_lun_resets_under_io() {
	load_initiator
	login_with_queue 4096 queue_size=64
	find_lun 1
	start_io --bsrange=4k-16k --iodepth=32
	for _ in {1..10}; do
		sg_reset --device --no-esc "$sg"
		wait_for_io
	done
	finish_io
	expect_all_answered
}

test_lun_reset_by_another_initiator() {
	local other

	load_initiator
	login_as 2
	find_lun 1
	other=$sg
	login_with_queue 4096
	find_lun 1
	start_io --bsrange=4k-16k --iodepth=16
	for _ in 1 2 3; do
		sg_reset --device --no-esc "$other"
		wait_for_io
	done
	finish_io
	expect_no_log 'SRP abort called'
	logout_all
}

run_cases "$@"
