#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Several devices, port events, and devices that come and go.

. "$(dirname "$0")/lib.sh"

test_two_devices() {
	local device

	start_target
	add_link 1
	add_fileio disk1
	export_backstores rxe1 "$backstore"
	for device in rxe0 rxe1; do
		login "from=$device" ch_count=4
		start_io --bsrange=4k-16k --iodepth=4
	done
	expect_equal "$(grep -c ' port=rxe0/1 ' "$debugfs/channels")" 4 "rxe0's channel count"
	expect_equal "$(grep -c ' port=rxe1/1 ' "$debugfs/channels")" 4 "rxe1's channel count"
	finish_io

	remove_device rxe0
	wait_for has_channels 4
	round_trip
}

test_carrier_loss() {
	start_target
	login
	reconnect_quickly
	start_io --bsrange=4k-16k
	ip link set srpt0 carrier off
	wait_for holds /sys/class/infiniband/rxe0/ports/1/state '1: DOWN'
	ip link set srpt0 carrier on
	wait_for holds /sys/class/infiniband/rxe0/ports/1/state '4: ACTIVE'
	wait_for_io
	finish_io
}

# No disconnect request can get through, so the target must notice by itself.
test_link_down_reaps_channels() {
	start_target
	login
	set_link 0 down
	wait_for has_channels 0
}

# The port's names come from its first GID, which follows the MAC address.
test_gid_change() {
	start_driver
	port_gid rxe0
	ip link set srpt0 address 02:00:00:00:00:42
	wait_for grep -q gid=0xfe80000000000000000000fffe000042 "$debugfs/ports"
	mkdir "$srpt/0x$gid"
	expect_log "target 0x$gid waits for its port"
	add_ramdisk ram 1
	export_backstores rxe0 "$backstore"
	login
}

test_gid_change_under_a_target() {
	local old new=0xfe80000000000000000000fffe000042

	start_target
	old=0x$gid
	ip link set srpt0 address 02:00:00:00:00:42
	expect_log "the GID of rxe0/1 has changed; target $old still serves.*create $new"
	expect_errno EINVAL mkdir "$srpt/$new"
	expect_log "the GID of rxe0/1 has changed, and it still has target $old"
	clear_target
	mkdir "$srpt/$new"
}

test_replug() {
	start_target srpt_srq_size=64
	put "$tpg/attrib/srp_sq_size" 128
	put "$tpg/attrib/use_srq" 1
	login
	round_trip
	remove_device rxe0
	logout

	add_device 0
	expect_file "$tpg/enable" 1
	expect_file "$tpg/attrib/srp_sq_size" 128
	login
	cmp -n 64K "$disk" "$tmp/sent"
	expect_match "$(rdma resource show rxe0)" ' srq 1'
}

test_replug_while_the_link_flaps() {
	local flapper

	start_target
	while [[ ! -e $tmp/stop ]]; do
		ip -batch - <<<$'link set srpt0 down\nlink set srpt0 up'
	done &
	flapper=$!
	defer rm -f "$tmp/stop"
	for _ in {1..8}; do
		remove_device rxe0
		add_device 0
	done
	: >"$tmp/stop"
	wait "$flapper"
	remove_device rxe0
	add_device 0
	login
	round_trip
}

# Runs the target on rxe6, in the peer's namespace, and the initiator outside it.
test_listener_in_a_namespace() {
	add_link_pair
	load_driver
	in_peer tee "$srpt/discovery_auth/rdma_cm_port" <<<"$cm_port" >/dev/null
	add_ramdisk ram 1
	export_backstores rxe0 "$backstore"
	expect_failure try_login

	export_backstores rxe6 "$backstore"
	initiator_name rxe0
	add_acl "$initiator"
	login "dest=$peer_ipv4:$cm_port"
	round_trip
}

# The veth pair disappears only once nothing holds the namespace.
test_listener_goes_with_its_namespace() {
	start_target
	ip netns add "$peer_netns"
	ip link add srpt1 type veth peer name srpt6 netns "$peer_netns"
	in_peer tee "$srpt/discovery_auth/rdma_cm_port" <<<5556 >/dev/null
	ip netns delete "$peer_netns"
	wait_for test ! -e /sys/class/net/srpt1
	wait_for holds "$srpt/discovery_auth/rdma_cm_port" 0
	listen
	login
}

run_cases "$@"
