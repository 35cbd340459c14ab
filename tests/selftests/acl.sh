#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Which ACL a login gets. The initiator is in a namespace, with an address of its own.

. "$(dirname "$0")/lib.sh"

guid_name=0000:00ff:fe00:0001

setup() {
	add_link_pair
	load_driver
	listen
	add_ramdisk ram 1
	initiator_name rxe6
	port_gid rxe0
	ip6_dest="dest=[${ipv6[0]}]:$cm_port"
}

# target TARGET-NAME [ACL-NAME...]
# Replaces the configuration. The ACLs have no LUNs, which keeps logins quick.
target() {
	clear_target
	another_tpg "$1" tpgt_1 "${@:2}"
}

# another_tpg TARGET-NAME TPG-NAME [ACL-NAME...]
another_tpg() {
	local name

	add_tpg "$1" "$2"
	for name in "${@:3}"; do
		add_acl "$name"
	done
	put "$tpg/enable" 1
}

# expect_admitted ACL-NAME [OPTION...]
expect_admitted() {
	try_login from=rxe6 "${@:2}"
	expect_equal "$(field acl "$(<"$debugfs/channels")")" "$1" "the ACL"
	logout
	wait_for has_channels 0
}

# expect_each_admits TARGET-NAME OPTION ACL-NAME...
expect_each_admits() {
	local name

	for name in "${@:3}"; do
		target "$1" "$name"
		expect_admitted "$name" "$2"
	done
}

test_refusal_names_the_acl_to_create() {
	local line

	target "0x$gid"
	expect_refusal 0x00010006 from=rxe6
	line=$(kernel_log | grep 'login from')
	expect_match "$line" "login from $peer_ipv4 to rxe0/1 refused: .*create the ACL $initiator\$"
	expect_file "$tpg/last_refusals" "reason=no_acl peer=$peer_ipv4 initiator=$initiator"
	add_acl "${line##* }"
	expect_admitted "$initiator"
}

test_target_spellings() {
	local name

	for name in "0X${gid^^}" "$gid" "fe80:0000:0000:0000:$guid_name"; do
		target "$name" "$initiator"
		expect_admitted "$initiator"
	done
	target "${guid_name^^}" "$peer_ipv4"
	expect_admitted "$peer_ipv4"
}

test_port_id_spellings() {
	expect_each_admits "0x$gid" ch_count=1 "${initiator#0x}" "${initiator^^}" \
		0000:0000:0000:0000:0000:00ff:fe00:0007
}

test_initiator_gid() {
	local name=0xfe80000000000000${initiator: -16}

	target "0x$gid"
	expect_refusal 0x00010006 from=rxe6
	expect_match "$(<"$debugfs/next_login")" "peer=$peer_ipv4 initiator=$initiator acl=none"
	add_acl "$name"
	expect_match "$(<"$debugfs/next_login")" "peer=$peer_ipv4 initiator=$initiator acl=$name"
	expect_admitted "$name"
	expect_admitted "$name" initiator_ext=1234
	expect_refusal 0x00010006
}

test_sessions_that_do_not_fit_are_counted() {
	local number

	target "0x$gid" "$peer_ipv4"
	for number in {1..26}; do
		try_login from=rxe6 "initiator_ext=$number" queue_size=2
	done
	expect_equal "$(grep -c ^CID: "$acl/info")" 24 "the number listed"
	expect_match "$(<"$acl/info")" 'InitiatorAlias: 0x[0-9a-f]* \(and 2 channels that are not listed'
	logout_all
	wait_for has_channels 0
}

test_initiator_address() {
	local name

	for name in "0x$gid" "$guid_name"; do
		expect_each_admits "$name" ch_count=1 "$peer_ipv4"
		# The initiator on rxe0 reaches the same address, from another.
		expect_refusal 0x00010006
	done
}

test_ipv6_spellings() {
	expect_each_admits "0x$gid" "$ip6_dest" "$peer_ipv6" 2001:0DB8:0000:0000:0000:0000:0000:0007
	expect_refusal 0x00010006 from=rxe6
}

test_ipv6_as_digits() {
	expect_each_admits "0x$gid" "$ip6_dest" 0x20010db8000000000000000000000007
	expect_refusal 0x00010006 from=rxe6
	# As under the C driver, it is a port ID too.
	target "0x$gid" 0x20010db800000000000000fffe000007
	expect_admitted 0x20010db800000000000000fffe000007 initiator_ext=20010db800000000
}

# targetcli takes only 32 digits.
test_ipv4_mapped_name() {
	expect_each_admits "0x$gid" ch_count=1 "::ffff:$peer_ipv4" 0x00000000000000000000ffffc0000207
	expect_refusal 0x00010006

	# It is not the target's own address, either.
	target "0x$gid" 0x00000000000000000000ffffc0000201
	expect_refusal 0x00010006 from=rxe6
}

# An initiator chooses its port ID, so one that spells out an address must not pass for it.
test_port_id_cannot_pose_as_an_address() {
	target "0x$gid" 2001:db8::ff:fe00:7
	expect_refusal 0x00010006 from=rxe6 initiator_ext=20010db800000000
}

# The C driver admits everyone by these.
test_target_address() {
	target "$guid_name" "${ipv4[0]}" 2001:0db8:0000:0000:0000:0000:0000:0001
	expect_refusal 0x00010006 from=rxe6
	expect_refusal 0x00010006 from=rxe6 "$ip6_dest"
}

# A port ID as the C driver spells it comes first.
test_lookup_order() {
	target "0x$gid" "$peer_ipv4"
	another_tpg "0x$gid" tpgt_2 "${initiator#0x}"
	expect_admitted "${initiator#0x}"
	another_tpg "0x$gid" tpgt_3 "$initiator"
	expect_admitted "${initiator#0x}"
	another_tpg "$guid_name" tpgt_1 "$peer_ipv4" "${ipv4[0]}"
	expect_admitted "${initiator#0x}"
}

test_full_status_lists_an_address_acl() {
	target "0x$gid"
	add_lun 0 "$backstore"
	add_acl "$peer_ipv4"
	login from=rxe6
	sg_persist -n --out --register --param-sark=abc "$sg"
	expect_match "$(sg_persist -n --read-full-status "$sg")" 'Key=0xabc.*RDMA initiator port'
	sg_persist -n --out --register --param-rk=abc "$sg"
	logout
}

run_cases "$@"
