#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What ib_srp cannot send, over RDMA/CM. "srp-initiator list" names the checks in each case.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"

setup() {
	start_protocol_target
}

test_login() {
	srp-initiator run login
}

test_descriptors() {
	srp-initiator run descriptors
}

test_profiles() {
	srp-initiator run profiles
}

test_commands() {
	srp-initiator run commands
}

test_task_management() {
	srp-initiator run tasks
}

test_bounds() {
	srp-initiator run bounds
}

test_secrecy() {
	srp-initiator run secrecy
}

test_isolation() {
	srp-initiator run isolation
}

test_disconnect() {
	srp-initiator run disconnect
}

test_port() {
	srp-initiator run port
}

# All that depends on where requests are received.
test_shared_receive_queue() {
	put "$tpg/attrib/use_srq" 1
	srp-initiator run login::{immediate_data_grant,commands_before_the_rtu,all_credits_at_once} \
		descriptors::{immediate,partial_table} tasks::abort_in_the_backend \
		bounds::{truncated_commands,immediate_lengths,too_long_for_the_buffer,credit_overrun} \
		isolation disconnect::{initiator_destroys_its_end,abandoned_requests_free_their_buffers}
	put "$tpg/attrib/use_srq" 0
}

run_cases "$@"
