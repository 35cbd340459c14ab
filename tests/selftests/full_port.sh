#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A port that is out of channels, or of memory for them. A host can still replace its own.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"
. "$selftests/lib/blockage.sh"

test_channel_limit() {
	start_protocol_target max_channels=5
	add_suspendable_lun
	put "$tpg/attrib/use_srq" 1
	srp-initiator run full_port::{channel_limit,stuck_channels}
	expect_log 'refused: the port is at its limit of 5 channels \(max_channels\)'
}

test_receive_buffers() {
	start_protocol_target srp_max_req_size=1000000
	srp-initiator run full_port::receive_buffers
	expect_log "refused: .*channels take a quarter of the machine's memory"
}

run_cases "$@"
