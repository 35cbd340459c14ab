#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Device management, through umad. srp-initiator knows every byte of each reply.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"

port=/sys/class/infiniband/rxe0/ports/1

setup() {
	start_protocol_target
}

offers_device_management() {
	(($(<"$port/cap_mask") & 1 << 19))
}

test_attributes_and_errors() {
	srp-initiator mad 0 0 >/dev/null
}

test_replies_follow_the_settings() {
	put "$tpg/attrib/use_srq" 1
	put "$tpg/attrib/srp_max_rdma_size" $((1 << 24))
	put "$tpg/enable" 0
	srp-initiator mad 0 0 >/dev/null
	put "$tpg/attrib/use_srq" 0
	put "$tpg/attrib/srp_max_rdma_size" 65536
	put "$tpg/enable" 1
}

test_same_replies_as_the_c_driver() {
	local ours=$driver

	srp-initiator mad 0 0 >"$tmp/ours"
	switch_driver ib_srpt
	srp-initiator mad 0 0 | diff - "$tmp/ours"
	switch_driver "$ours"
}

test_port_capability() {
	offers_device_management
	clear_target
	unload_driver
	expect_failure offers_device_management
	serve_protocol_backstores
	offers_device_management
}

# find_gid LAST-GROUP
# Sets $index to the place of 2001:db8::LAST-GROUP in the GID table.
find_gid() {
	for index in {0..15}; do
		holds "$port/gids/$index" "2001:0db8:0000:0000:0000:0000:0000:$1" && return
	done
	return 1
}

add_address() {
	ip address add "2001:db8::$1/64" dev srpt0 nodad
	wait_for find_gid "$1"
}

remove_address() {
	ip address delete "2001:db8::$1/64" dev srpt0
	wait_for not find_gid "$1"
}

# A place in the GID table is given out again only when the last reference to its entry has gone.
place_is_free() {
	local found

	add_address bbbb
	found=$index
	remove_address bbbb
	((found == $1))
}

test_no_gid_reference_is_left() {
	local place

	add_address aaaa
	place=$index
	srp-initiator mad "$place" 1000 >/dev/null
	remove_address aaaa
	wait_for place_is_free "$place"
}

run_cases "$@"
