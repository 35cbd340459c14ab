#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# InfiniBand on the test adapter, with opensm, the stock initiator and its tools, and the driver's
# default parameters.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/multipath.sh"

# Both ports are configured before there is any subnet manager.
start_without_manager() {
	use_adapter mlx5
	add_devices_of_pair
	load_driver
	add_fileio disk0
	export_backstores rxe0 "$backstore"
}

start_subnet() {
	start_without_manager
	start_manager 1 "$@"
}

# discover PORT OPTION...
discover() {
	local path

	for path in /sys/class/infiniband_mad/umad*; do
		holds "$path/ibdev" rxe6 && holds "$path/port" "$1" && break
	done
	ibsrpdm -d "/dev/infiniband/${path##*/}" "${@:2}"
}

# expect_login_info_as_discovered PORT
# The driver is on the initiator's machine too, and so is found on its port as well.
expect_login_info_as_discovered() {
	expect_file "$tpg/login_info" "$(discover "$1" -c | grep "0002c9030000010$1,pkey=")"
}

# login_with STRING
login_with() {
	add_target rxe6 "$1,ch_count=1"
	find_lun 0
}

# Loads another driver, with the same target.
switch_driver() {
	clear_target
	unload_driver
	driver=$1
	load_driver
	export_backstores rxe0 "$backstore"
	rediscover 1
}

test_discovery() {
	start_subnet
	discover 1 >"$tmp/ours"
	expect_match "$(<"$tmp/ours")" 'Linux SRP target'
	expect_login_info_as_discovered 1

	load_initiator
	srp_daemon -e -o -i rxe6 -p 1
	find_host
	find_lun 0
	verify_io --bsrange=512-128k
	expect_match "$(<"$debugfs/channels")" 'peer=fe80::2:c903:0:701'
	logout

	switch_driver ib_srpt
	discover 1 | diff - "$tmp/ours"
}

# Exports $backstore on port 2 as well, under GUID names.
export_on_port_2() {
	add_tpg 0002:c903:0000:0102
	add_lun 0 "$backstore"
	add_acl 0002:c903:0000:0702
	put "$tpg/enable" 1
	start_manager 2
}

# pull_cable PORT SG-DEVICE
# The initiator notices only when its adapter gives up on something that it has sent since. The
# login must limit "tl_retry_count", because rxe takes the default of 7 to mean forever.
pull_cable() {
	set_cable "$1" down
	# The command may fail with its path.
	{ unit_is_ready "$2" || :; } &
}

test_multipath_with_a_cable_pulled() {
	local first_host first_disk first_sg port

	start_subnet
	login tl_retry_count=2
	put "$rports/port-$host:1/reconnect_delay" 1
	first_host=$host first_disk=$disk first_sg=$sg
	export_on_port_2
	expect_login_info_as_discovered 2
	login port=2 tl_retry_count=2
	for port in 1 2; do
		expect_match "$(<"$debugfs/channels")" "port=rxe0/$port "
	done

	add_multipath "$first_disk" "$disk"
	start_io --bsrange=4k-32k
	pull_cable 1 "$first_sg"
	wait_for has_paths F A
	wait_for_io

	set_cable 1 up
	reinstate_path "$first_host" "$first_disk"
	pull_cable 2 "$sg"
	wait_for has_paths A F
	wait_for_io
	finish_io
}

test_cable_pulled_under_io() {
	start_subnet
	login tl_retry_count=2
	reconnect_quickly
	start_io --bsrange=4k-32k
	pull_cable 1 "$sg"
	expect_log 'ib_srp: .*(failed|reconnect)'
	set_cable 1 up
	wait_for_io
	finish_io
	wait_for has_channels 1
}

test_manager_restarts() {
	local channel

	start_subnet
	login
	channel=$(field id "$(<"$debugfs/channels")")
	start_io --bsrange=4k-32k
	stop_manager 1
	wait_for_io
	start_manager 1
	wait_for_io
	finish_io
	expect_equal "$(field id "$(<"$debugfs/channels")")" "$channel" "the channel"
	expect_login_info_as_discovered 1
}

test_new_prefix_and_lids() {
	local old=0xfe800000000000000002c90300000101 new=0xfec00000000000070002c90300000101

	start_subnet
	stop_manager 1
	mkdir "$tmp/cache"
	defer rm -r "$tmp/cache"
	put "$tmp/cache/guid2lid" $'0x0002c90300000101 0x0021 0x0021\n\n0x0002c90300000701 0x0022 0x0022\n'
	OSM_CACHE_DIR=$tmp/cache start_manager 1 --subnet_prefix 0xfec0000000000007
	expect_equal "$(port_attribute rxe0 1 lid)" 0x21 "the LID"
	expect_log "the GID of rxe0/1 has changed; target $old still serves.*create $new"

	expect_login_info_as_discovered 1
	login_with "$(<"$tpg/login_info")"
	round_trip
	logout

	expect_errno EINVAL mkdir "$srpt/$new"
	expect_log "the GID of rxe0/1 has changed, and it still has target $old"
	clear_target
	export_backstores rxe0 "$backstore"
	expect_equal "$tpg" "$srpt/$new/tpgt_1" "the target"
	login
	round_trip
}

# The target is a limited member of the default partition, and a full one of another.
test_partitions() {
	local strings string

	put "$tmp/partitions" 'Default=0x7fff: ALL=limited, SELF=full; storage=0x123: ALL=full;'
	start_subnet --Pconfig "$tmp/partitions"
	mapfile -t strings <"$tpg/login_info"
	expect_match "${strings[*]}" '^[^ ]*pkey=8123,[^ ]* [^ ]*pkey=ffff,[^ ]*$'
	for string in "${strings[@]}"; do
		login_with "$string"
		round_trip
		logout
	done
}

test_ipoib() {
	local strings string

	start_subnet
	listen
	need_ipoib
	mapfile -t strings < <(grep dest= "$tpg/login_info")
	expect_match "${strings[*]}" \
		"^[^ ]*dest=${ipv4[0]}:$cm_port [^ ]*dest=\\[${ipv6[0]}\\]:$cm_port\$"
	for string in "${strings[@]}"; do
		login_with "$string"
		round_trip
		logout
	done
	add_tpg 0002:c903:0000:0102
	expect_failure grep dest= "$tpg/login_info"
}

# At boot the port has the default prefix, and the other adapter may have been the first.
test_boot_before_the_manager() {
	local other

	use_adapter mlx5
	load_driver
	add_fileio disk0
	add_tpg 0xfec00000000000070002c90300000101
	add_lun 0 "$backstore"
	add_acl 0x00000000000000000002c90300000701
	put "$tpg/enable" 1
	add_devices_of_pair
	expect_no_log 'has found its port'
	start_manager 1 --subnet_prefix 0xfec0000000000007
	expect_log 'has found its port, rxe0/1'

	service_guid
	other=$(tr -d : </sys/class/infiniband/rxe6/node_guid)
	login_with "$(sed "s/$guid/$other/g" "$tpg/login_info")"
	expect_match "$(<"$debugfs/channels")" "transport=ib_cm .* service_guid=0x$other "
	round_trip
}

test_lost_rtu() {
	start_subnet
	put "$wire/lose_cm" "$rtu"
	login
	round_trip
	expect_that "$(<"$wire/lost") > 0"
	expect_match "$(<"$debugfs/channels")" 'state=live'
}

test_lost_dreq() {
	start_subnet
	login
	put "$wire/lose_cm" "$dreq"
	put "$tpg/enable" 0
	wait_for has_channels 0
	expect_that "$(<"$wire/lost") > 0"
	logout

	# The target is left with a channel, which the initiator's next login replaces.
	put "$tpg/enable" 1
	login
	logout
	login
	round_trip
	wait_for has_channels 1
}

# A virtual function may not change its port's capabilities.
test_virtual_function() {
	start_subnet
	clear_target
	unload_driver
	fail_verb modify_port
	load_driver
	expect_log 'srp_daemon will not find'
	export_backstores rxe0 "$backstore"
	login_with "$(<"$tpg/login_info")"
	round_trip
}

run_cases "$@"
