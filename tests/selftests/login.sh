#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Logins over RDMA/CM: refusals, the listener, and what a second login does to the first.

. "$(dirname "$0")/lib.sh"

setup() {
	start_target
}

# expect_counted REASON CODE [OPTION...]
# The login is refused with CODE, and the port counts and records it under REASON.
expect_counted() {
	local before

	before=$(field "$1" "$(refusals_of rxe0)")
	expect_refusal "${@:2}"
	expect_equal "$(field "$1" "$(refusals_of rxe0)")" $((before + 1)) "the count of $1"
	expect_match "$(tail -n 1 "$tpg/last_refusals")" "^reason=$1 peer=${ipv4[0]} initiator=0x"
	wait_for has_channels 0
}

test_no_acl() {
	expect_counted no_acl 0x00010006 initiator_ext=bad
}

test_disabled_port() {
	put "$tpg/enable" 0
	expect_counted disabled 0x00010001
	put "$tpg/enable" 1
	login
	logout
}

test_wrong_target() {
	expect_counted wrong_target 0x00010003 id_ext=1
	expect_counted wrong_target 0x00010003 ioc_guid=1
}

test_request_too_large() {
	load_initiator max_imm_data=16384
	expect_counted iu_length 0x00010002
	load_initiator
}

test_removing_a_tpg_disables_the_port() {
	mkdir "$srpt/0x$gid/tpgt_2"
	rmdir "$srpt/0x$gid/tpgt_2"
	expect_refusal 0x00010001
	put "$tpg/enable" 0
	put "$tpg/enable" 1
	login
	logout
}

test_channels_outlive_the_listener() {
	login
	listen 0
	round_trip 4
	logout
	expect_failure try_login

	listen 5556
	expect_failure try_login
	login "dest=${ipv4[0]}:5556"
	logout
	listen
}

test_busy_port_keeps_the_old_listener() {
	rping -s -p 5557 >/dev/null 2>&1 &
	wait_for rping_listens
	expect_errno EADDRNOTAVAIL listen 5557
	kill $!
	wait $! || :
	expect_file "$srpt/discovery_auth/rdma_cm_port" "$cm_port"
	login
	logout
}

rping_listens() {
	[[ $(rdma resource show cm_id) == *LISTEN*:5557* ]]
}

# ib_srp asks for a single channel on its first connection, which ends those left from before.
test_reconnect_replaces_channels() {
	local before

	login ch_count=2
	reconnect_quickly
	before=$(field id "$(tail -n 1 "$debugfs/channels")")
	sg_reset --host --no-esc "$sg"
	round_trip 4
	wait_for has_channels 2
	expect_that "$(field id "$(head -n 1 "$debugfs/channels")") > before"
	logout
}

test_clean_logout_is_silent() {
	login
	round_trip 4
	logout
	wait_for has_channels 0
	expect_no_log "\] $driver"
}

test_dynamic_debug() {
	put /sys/kernel/debug/dynamic_debug/control "module $driver +p"
	login
	expect_log "\] $driver.*${ipv4[0]}"
	put /sys/kernel/debug/dynamic_debug/control "module $driver -p"
	logout
}

run_cases "$@"
