#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Hosts take turns, keep to their limits, and hear of new capacities. "srp-initiator list" names the
# checks in each case. hosts.sh has the same through srptctl and the kernel's initiator.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"
. "$selftests/lib/media.sh"

setup() {
	start_protocol_target
	need_media
	add_second_port
}

test_threads() {
	srp-initiator run hosts::quiet_host_gets_the_next_thread
}

test_rates() {
	srp-initiator run hosts::{rate_covers_all_channels_and_ports,tag_makes_one_host} \
		hosts::{members_have_a_limit_each,checks_and_others_are_not_held}
}

test_held_commands() {
	srp-initiator run hosts::held_write_{is_aborted_or_cut,is_no_ghost,stays_with_its_disk} \
		hosts::overtaken_write_is_held_only_once \
		hosts::{deep_queue_stays_on_the_host,depth_covers_all_channels_but_stalls_no_other_lun}
}

test_capacity() {
	srp-initiator run hosts::each_host_hears_of_a_new_capacity_once
}

run_cases "$@"
