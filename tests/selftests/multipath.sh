#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# dm-multipath over two ports keeps verified I/O going while either path is lost.

. "$(dirname "$0")/lib.sh"

map=srpt_selftest

# has_paths STATE STATE
# A is an active path and F a failed one.
has_paths() {
	[[ $(dmsetup status "$map") =~ :[0-9]+\ $1\ .*:[0-9]+\ $2\  ]]
}

test_failover() {
	local first_tpg first_host first_disk

	need_modules dm_multipath dm_round_robin
	start_target
	login
	put "$rports/port-$host:1/reconnect_delay" 1
	first_tpg=$tpg first_host=$host first_disk=$disk
	add_link 1
	export_backstores rxe1 "$backstore"
	login from=rxe1

	dmsetup create --noudevsync "$map" --table "0 $(blockdev --getsz "$disk") multipath \
		1 queue_if_no_path 0 1 1 round-robin 0 2 1 $first_disk 1 $disk 1"
	defer dmsetup remove --noudevsync --force --retry "$map"
	disk=/dev/$(dmsetup info --columns --noheadings -o blkdevname "$map")
	start_io --bsrange=4k-32k

	put "$first_tpg/enable" 0
	wait_for has_paths F A
	wait_for_io

	put "$first_tpg/enable" 1
	wait_for holds "$rports/port-$first_host:1/state" running
	wait_for holds "/sys/block/${first_disk##*/}/device/state" running
	dmsetup message "$map" 0 "reinstate_path $first_disk"
	wait_for_io

	remove_device rxe1
	wait_for has_paths A F
	wait_for_io
	finish_io
}

run_cases "$@"
