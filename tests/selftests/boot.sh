#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Adapters that come after the configuration, or in another order.

. "$(dirname "$0")/lib.sh"

first_gid=0xfe80000000000000000000fffe000001

test_restore_before_the_adapter() {
	load_driver "rdma_cm_port=$cm_port"
	sed "s|/srv/srp/|$tmp/|" "$selftests/data/saveconfig-c.json" >"$tmp/c.json"
	expect_equal "$(targetctl restore "$tmp/c.json" 2>&1)" '' "what the restore says"
	expect_log "target $first_gid waits for its port"
	expect_match "$(<"$debugfs/ports")" "^port=waiting/1 enabled=1 .* targets=$first_gid "

	add_link 0
	expect_log "target $first_gid has found its port, rxe0/1"
	expect_match "$(<"$debugfs/ports")" '^port=rxe0/1 enabled=1 [^/]*$'
	login
	round_trip
}

test_settings_and_both_names_wait() {
	load_driver "rdma_cm_port=$cm_port" srpt_srq_size=16
	add_ramdisk ram 1
	add_tpg "$first_gid"
	put "$tpg/attrib/srp_sq_size" 128
	put "$tpg/attrib/use_srq" 1
	expect_errno EINVAL mkdir "$srpt/fe80::ff:fe00:1"
	add_tpg 0000:00ff:fe00:0001
	add_lun 0 "$backstore"
	add_acl "${ipv4[0]}"
	put "$tpg/enable" 1
	expect_file "$tpg/login_info" ''
	mkdir "$srpt/${first_gid%?}9"

	add_link 0
	expect_file "$tpg/attrib/srp_sq_size" 128
	expect_match "$(rdma resource show rxe0)" ' srq 1'
	login
	round_trip
	expect_equal "$(grep -c waiting "$debugfs/ports")" 1 "the number of ports that wait"
	rmdir "$srpt/${first_gid%?}9"
	expect_failure grep waiting "$debugfs/ports"
}

# A port whose MAC address is set only after its adapter has appeared.
test_name_that_comes_later() {
	start_driver
	add_ramdisk ram 1
	add_tpg "${first_gid%??}42"
	add_lun 0 "$backstore"
	add_acl "${ipv4[0]}"
	put "$tpg/enable" 1
	ip link set srpt0 address 02:00:00:00:00:42
	expect_log 'has found its port, rxe0/1'
	login
}

test_adapters_in_the_other_order() {
	local yesterday ids

	start_target
	add_link 1
	yesterday=$(head -n 1 "$tpg/login_info")
	clear_target
	unload_driver
	remove_device rxe0

	load_driver "rdma_cm_port=$cm_port"
	add_device 0
	export_backstores rxe0 "$backstore"
	[[ $(head -n 1 "$tpg/login_info") != "$yesterday" ]]
	add_target rxe0 "$yesterday,ch_count=1"
	find_lun 0
	round_trip

	# srp_daemon would add today's string. Neither may replace the other.
	login
	ids=$(grep -o ' service_guid=\S*' "$debugfs/channels" | sort -u | wc -l)
	expect_equal "$ids $(grep -c state=live "$debugfs/channels")" '2 2' "the GUIDs and channels"
	expect_refusal 0x00010003 id_ext=000000fffe000009 ioc_guid=000000fffe000009
}

run_cases "$@"
