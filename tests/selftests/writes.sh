#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# No write is lost, late or misplaced, on disks that fail and stop. "srp-initiator list" names the
# checks in each case. history.sh looks for the faults that nobody has thought of.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"
. "$selftests/lib/media.sh"
. "$selftests/lib/probe.sh"

setup() {
	start_protocol_target
	need_media
	add_second_port
}

test_errors() {
	srp-initiator run errors
}

# The ORDERED commands here must not take LIO's list of delayed ones, whose lock Linux 7.2 takes both
# in and out of interrupts.
test_late() {
	add_probe target_do_delayed_work
	srp-initiator run late
	expect_equal "$(calls_of target_do_delayed_work)" 0 "the number of commands that LIO delayed"
}

test_mappings() {
	srp-initiator run mappings
}

run_cases "$@"
