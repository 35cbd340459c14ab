#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ACLs for a subnet and for everyone.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/reserve.sh"
. "$selftests/lib/probe.sh"

everyone=0xffffffffffff00000000000000000000
# 192.0.2.4/30, 192.0.2.0/24 and 2001:db8::/64.
near=0xffffffffffff04c0000204000000001e
subnet=0xffffffffffff04c00002000000000018
subnet6=0xffffffffffff0620010db80000000040

setup() {
	add_link_pair
	load_driver
	listen
	add_ramdisk secret 1
	secret=$backstore
	add_ramdisk ram 1
	ram=$backstore
	port_gid rxe0
	target=0x$gid
}

# serve ACL...
serve() {
	local name

	logout_all
	clear_target
	add_tpg "$target"
	add_lun 0 "$ram"
	for name; do
		add_acl "$name"
	done
	put "$tpg/enable" 1
}

# expect_admitted ACL [OPTION...]
expect_admitted() {
	try_login "${@:2}"
	expect_equal "$(field acl "$(<"$debugfs/channels")")" "$1" "the ACL"
	logout
	wait_for has_channels 0
}

# attach [OPTION...]
attach() {
	login "$@"
	clear_attentions "$sg"
}

test_the_smallest_group_wins() {
	serve "$near"
	expect_log "ACL $near admits the subnet 192.0.2.4/30"
	expect_refusal 0x00010006
	add_acl "$everyone"
	add_acl "$subnet"
	expect_admitted "$near" from=rxe6
	expect_admitted "$subnet"
	expect_admitted "$everyone" from=rxe6 "dest=[${ipv6[0]}]:$cm_port"
	add_acl "$subnet6"
	expect_admitted "$subnet6" from=rxe6 "dest=[${ipv6[0]}]:$cm_port"
	add_acl "$peer_ipv4"
	expect_admitted "$peer_ipv4" from=rxe6
}

test_only_the_luns_of_the_acl() {
	serve "$everyone"
	attach
	add_lun 1 "$secret"
	expect_match "$(sg_luns "$sg")" 'list length = 8 '
	logout
	try_login
	find_lun 0
	[[ ! -e /sys/class/scsi_device/$host:0:0:1 ]]

	# Under another number, read-only, and added while the host is logged in.
	add_ramdisk late 1
	add_lun 3 "$backstore"
	mkdir "$acl/lun_1"
	ln -s "$tpg/lun/lun_3" "$acl/lun_1/lun"
	put "$acl/lun_1/write_protect" 1
	put "/sys/class/scsi_host/host$host/scan" '- - -'
	find_lun 1
	expect_match "$(sg_vpd --page=sn "$sg")" srpt-late
	clear_attentions "$sg"
	expect_write "$sg" "$write_protected"
	put "$acl/lun_1/write_protect" 0
	expect_write "$sg" 0
	sg_reset --device --no-esc "$sg"

	remove_directories "$acl/lun_1"
	expect_failure sg_raw -r 512 "$sg" 28 0 0 0 0 0 0 0 1 0
	expect_match "$output" 'Logical unit not supported'
}

test_hosts_have_their_own_reservations() {
	local first second option

	serve "$subnet"
	attach initiator_ext=1
	first=$sg
	attach initiator_ext=2 ch_count=2
	second=$sg
	for option in --param-{aptpl,alltgpt}; do
		expect_failure sg_persist -n --out --register --param-sark=a1 "$option" "$first"
		expect_match "$output" 'Illegal request|bad field'
	done
	expect_failure sg_raw -s 16 -i /dev/zero "$first" 83 0 0 0 0 0 0 0 0 0 0 0 0 10 0 0
	expect_match "$output" 'Invalid command operation code'

	# Write Exclusive, Registrants Only.
	sg_persist -n --out --register --param-sark=a1 "$first"
	sg_persist -n --out --reserve --param-rk=a1 --prout-type=5 "$first"
	expect_write "$second" "$conflict"
	sg_persist -n --out --register --param-sark=b2 "$second"
	expect_write "$second" 0
	expect_match "$(sg_persist -n --read-full-status "$second" | tr -s ' \n' ' ')" \
		'Key=0xb2 .* 00 00 00 00 00 00 00 02 00 00 00 ff fe 00 00 01'

	# A key outlives its host's channels.
	logout
	wait_for has_channels 1
	attach initiator_ext=3
	expect_write "$sg" "$conflict"
	attach initiator_ext=2
	expect_write "$sg" 0
	sg_persist -n --out --preempt --param-rk=b2 --param-sark=a1 --prout-type=5 "$sg"
	clear_attentions "$first"
	expect_write "$first" "$conflict"

	# The next login frees the ACL of a host that has lost its key while it was away.
	logout
	wait_for has_channels 2
	sg_persist -n --out --register --param-sark=a1 "$first"
	sg_persist -n --out --clear --param-rk=a1 "$first"
	attach initiator_ext=4
	expect_write "$sg" 0
}

# The time of a login must not grow with the LUNs of others.
test_login_takes_only_its_luns() {
	local lun

	serve "$everyone"
	for lun in {1..32}; do
		add_lun "$lun" "$secret"
	done
	add_probe core_enable_device_list_for_node
	attach
	expect_that "$(calls_of core_enable_device_list_for_node) <= 1"
}

# expect_no_entries_for FUNCTION COMMAND...
# These functions of LIO read each entry after they have passed it to call_rcu(). So COMMAND has to
# remove the entries before it calls FUNCTION.
expect_no_entries_for() {
	serve "$everyone"
	attach
	add_probe "$1"
	add_probe core_disable_device_list_for_node
	"${@:2}"
	wait_for grep -q ": $1: " "$tracing/trace"
	logout
	wait_for has_channels 0
	expect_match "$(grep -oP " \K(core_disable\w+|$1)(?=: )" "$tracing/trace" | xargs)" \
		"^(core_disable_device_list_for_node )+$1\$"
}

test_logout_leaves_lio_no_entries() {
	expect_no_entries_for core_free_device_list_for_node logout
}

test_lun_removal_leaves_lio_no_entries() {
	expect_no_entries_for core_clear_lun_from_tpg rm "$srpt/$target/tpgt_1/lun/lun_0/backstore"
}

test_removal_under_io() {
	serve "$everyone"
	login ch_count=2
	start_doomed_io
	remove_acl
	wait_for has_channels 0
	abandon_io
}

# From here on, the cases do not keep the set-up.
test_saved_and_closed_under_c() {
	serve "$everyone" "$subnet"
	targetctl save "$tmp/saved.json"
	clear_target
	remove_backstores
	targetctl restore "$tmp/saved.json"
	expect_admitted "$subnet"
	targetctl clear
	unload_driver
	driver=ib_srpt
	load_driver
	listen
	expect_equal "$(targetctl restore "$tmp/saved.json" 2>&1)" '' "what the restore says"
	[[ -d $tpg/acls/$everyone ]]
	expect_refusal 0x00010006
	expect_refusal 0x00010006 from=rxe6
}

# On iWARP, Linux gives every host the same port ID. Here the first host never says goodbye.
test_one_port_id_at_two_addresses() {
	clean_up
	use_adapter mlx5
	start_driver
	add_ramdisk ram 1
	port_gid rxe0
	target=0x$gid ram=$backstore
	serve "$everyone"
	attach
	sg_raw "$sg" 16 0 0 0 0 0 2>/dev/null
	put "$wire/lose_cm" "$dreq"
	logout
	attach "dest=${ipv4[0]}:$cm_port"
	expect_equal "$(grep -c state=live "$debugfs/channels")" 2 "the number of channels"
	expect_write "$sg" "$conflict"
}

run_cases "$@"
