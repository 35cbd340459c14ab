#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# dm-multipath over two ports keeps verified I/O going while either path is lost.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/multipath.sh"

test_failover() {
	local first_tpg first_host first_disk

	start_target
	login
	put "$rports/port-$host:1/reconnect_delay" 1
	first_tpg=$tpg first_host=$host first_disk=$disk
	add_link 1
	export_backstores rxe1 "$backstore"
	login from=rxe1

	add_multipath "$first_disk" "$disk"
	start_io --bsrange=4k-32k

	put "$first_tpg/enable" 0
	wait_for has_paths F A
	wait_for_io

	put "$first_tpg/enable" 1
	reinstate_path "$first_host" "$first_disk"

	remove_device rxe1
	wait_for has_paths A F
	wait_for_io
	finish_io
}

run_cases "$@"
