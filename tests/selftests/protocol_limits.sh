#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver's stated limits, each reached and then passed.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"

# With receive buffers of their own, so many channels would not fit into a small guest.
setup() {
	start_protocol_target
	put "$tpg/attrib/use_srq" 1
	ulimit -n 8192
}

test_longest_transfer() {
	srp-initiator run limits::longest_transfer
	expect_log 'bad request: .* limit of 64 MiB'
	expect_log 'bad request: .* limit of 4096'
}

test_data_in_flight() {
	srp-initiator run limits::data_in_flight
}

test_logins_in_progress() {
	srp-initiator run limits::logins_in_progress
	expect_log 'refused: .* limit of 128 logins'
	expect_log 'closed: the login timed out'
}

run_cases "$@"
