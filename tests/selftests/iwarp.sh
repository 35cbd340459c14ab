#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# iWARP, on siw: reads need registered memory, and there are no MADs.

. "$(dirname "$0")/lib.sh"

setup() {
	start_target srpt_srq_size=64
	add_link 1 siw
	export_backstores siw1 "$backstore"
}

test_io() {
	login from=siw1 max_sect=4096
	allow_large_requests
	verify_io --name=mixed --bsrange=512-64k --size=512k \
		--name=large --stonewall --bsrange=2m-2m --size=2m
	round_trip
	cmp -n 64K "$image" "$tmp/sent"
	logout
}

test_ipv6() {
	login from=siw1 "dest=[${ipv6[1]}]:$cm_port"
	round_trip 16
	logout
	wait_for has_channels 0
}

test_beside_rxe() {
	local device

	for device in rxe0 siw1; do
		login "from=$device"
		round_trip
	done
	wait_for has_channels 2
	logout_all
}

# Few memory regions, and on siw no event to say that a queue pair has left the shared queue.
test_small_queues() {
	put "$tpg/attrib/srp_sq_size" 8
	put "$tpg/attrib/use_srq" 1
	login from=siw1
	verify_io --iodepth=16 --size=512k
	logout
	wait_for has_channels 0
	put "$tpg/attrib/use_srq" 0
	put "$tpg/attrib/srp_sq_size" 4096
}

test_device_removal_under_io() {
	login from=siw1
	start_doomed_io
	remove_device siw1
	abandon_io
	wait_for has_channels 0
	add_device 1 siw
}

run_cases "$@"
