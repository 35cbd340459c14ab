#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The test adapter refuses to destroy what it made. The driver must leave it the memory, and go on.
# Neither can be unloaded afterwards, so this has to be the last test of its guest.

. "$(dirname "$0")/lib.sh"

setup() {
	use_adapter cxgb4
	start_target srpt_srq_size=64
}

clean_up() {
	logout_all
	clear_target
	remove_backstores
}

# refuse_at_logout VERB
refuse_at_logout() {
	login
	verify_io --size=256k
	fail_verb "$1"
	logout
	wait_for has_channels 0
	verb_has_failed
}

# The adapter warns if memory that it still has is unmapped.
test_queue_pair() {
	local before

	before=$(<"$rig/mapped_bytes")
	refuse_at_logout destroy_qp
	expect_log 'rxe0: cannot destroy a queue pair: EIO; the module has to stay loaded'
	expect_that "$(<"$rig/mapped_bytes") > $before + (1 << 20)"
}

test_completion_queue() {
	refuse_at_logout destroy_cq
}

test_memory_region() {
	refuse_at_logout dereg_mr
}

test_shared_receive_queue() {
	put "$tpg/attrib/use_srq" 1
	fail_verb destroy_srq
	put "$tpg/attrib/use_srq" 0
	verb_has_failed
}

test_serves_and_stays_loaded() {
	login
	round_trip
	clean_up
	rmdir "$srpt"
	expect_failure rmmod "$driver"
	expect_match "$output" 'in use'
}

run_cases "$@"
