#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# IB/CM, which InfiniBand initiators use. srp_ibcm_test lets srp-initiator reach it on the test
# adapter.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"

setup() {
	need_modules srp_ibcm_test
	use_adapter mlx5
	start_protocol_target
	listen 0
	SRP_ADDRESS=
}

test_logins_and_rejects() {
	srp-initiator run login
}

test_verified_io() {
	srp-initiator run descriptors::{direct,indirect,external_table,immediate} \
		tasks::abort_in_the_backend
}

test_profiles() {
	srp-initiator run profiles::{ipxe,ipxe_hands_over,winof}
}

test_initiator_disconnects() {
	srp-initiator run disconnect::initiator_{disconnects,destroys_its_end,withdraws_its_request}
}

test_target_disconnects() {
	srp-initiator run disconnect::{admin_closes_the_channel,initiator_vanishes,both_ends_disconnect} \
		bounds::too_short_for_a_tag port::logins_race_with_the_admin
}

test_shared_receive_queue() {
	put "$tpg/attrib/use_srq" 1
	srp-initiator run login::commands_before_the_rtu descriptors::immediate
	put "$tpg/attrib/use_srq" 0
}

# Under a target that is named after the port's GUID, an ACL names the initiator's port GUID.
test_acl_by_port_guid() {
	local name=${gid:16:4}:${gid:20:4}:${gid:24:4}:${gid:28:4}

	expect_equal "$(srp-initiator stranger)" 'refused 0x10006'
	add_tpg "$name"
	add_acl "$name"
	expect_equal "$(srp-initiator stranger)" granted
	remove_acl
}

# The adapter's third device is a RoCE one.
test_no_listener_on_roce() {
	link=roce add_link 1
	export_backstores rxe1 "${stores[@]}"
	SRP_DEVICE=rxe1 SRP_TPG=$tpg expect_failure srp-initiator stranger
	# The CM's own reject: invalid service ID.
	expect_match "$output" 'Rejected \{ reason: 08,'
	remove_directories "$tpg"/{acls/*/lun_*,acls/*,lun/lun_*} "$tpg" "${tpg%/*}"
	remove_device rxe1
	ip link delete srpt1
}

run_cases "$@"
