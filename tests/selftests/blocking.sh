#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# LUNs that block. "srp-initiator list" names the checks in each case.
#
# Boot with "mem=1G": one case takes half of the machine's memory.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"
. "$selftests/lib/blockage.sh"

# The LUN numbers are those of tests/initiator/src/blockage.rs.
setup() {
	local loop

	start_protocol_target srpt_srq_size=96
	loop=$(losetup --noheadings --output NAME --associated "$gate/block")
	export SRP_GATED_QUEUE=/sys/block/${loop##*/}/queue
	add_suspendable_lun
}

test_neighbours() {
	srp-initiator run neighbours::other_lun_is_{served,reset,served_beside_a_backlog} \
		neighbours::{finished_command_is_answered,abort_reaches_the_blocked_command}
}

test_hung_handler() {
	add_user_disk user
	add_lun 21 "$backstore"
	defer resume_handler "$handler"
	SRP_HANDLER=$handler srp-initiator run neighbours::hung_handler_stops_nothing
}

test_overlap() {
	srp-initiator run overlap::{read_passes_blocked_writes,threads_of_a_device}
}

test_threads_of_all_devices() {
	local lun

	for lun in {32..48}; do
		add_backstore fileio "small$lun" "fd_dev_name=$gate/small$lun,fd_dev_size=$((64 << 10))"
		add_lun "$lun" "$backstore"
	done
	srp-initiator run overlap::threads_of_all_devices
}

test_task_attributes() {
	srp-initiator run overlap::ordered_{waits_for_a_blocked_write,keeps_its_place_in_a_backlog} \
		overlap::{ordered_outlives_aborts,head_of_queue_passes_a_backlog}
}

test_task_management() {
	srp-initiator run overlap::{abort,reset}_of_waiting_commands \
		overlap::reset_{from_another_initiator,during_fetches}
}

test_cuts() {
	srp-initiator run cuts
}

test_new_login() {
	srp-initiator run relogin
}

test_full_channel() {
	srp-initiator run shortage::{other_lun_of,longest_transfer_on}_a_full_channel \
		shortage::full_channel_frees_what_returns
}

test_full_driver() {
	srp-initiator run shortage::other_channel_of_a_full_driver
}

test_idle_buffers() {
	srp-initiator run shortage::{closing_channel_frees_idle_buffers,one_buffer_serves_its_class}
}

test_full_send_queue() {
	srp-initiator run shortage::errors_count_once_on_a_full_send_queue
}

test_shared_receive_queue() {
	put "$tpg/attrib/use_srq" 1
	srp-initiator run {neighbours,shortage}::shared_queue_is_not_drained
	put "$tpg/attrib/use_srq" 0
}

test_stalled_disk() {
	need_modules rig_disk
	add_iblock stalled /dev/rig_disk
	add_lun 22 "$backstore"
	defer put /sys/module/rig_disk/parameters/stall N
	srp-initiator run neighbours::burst_passes_a_stalled_disk
}

run_cases "$@"
