#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# srptctl switch, reload and drain, under verified I/O.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blockage.sh"
. "$selftests/lib/multipath.sh"
. "$selftests/lib/reserve.sh"
. "$selftests/lib/srptctl.sh"

parameters=/sys/module/ib_srpt_rs/parameters

# Leaves an emulated machine time for srptctl.
start_light_io() {
	start_io --bsrange=4k-16k --iodepth=4 --thinktime=40ms --thinktime_blocks=4 --verify_backlog=4
}

# change ARGUMENT...
change() {
	srptctl "$@"
	wait_for_io
}

report_pause() {
	finish_io
	echo "The longest waits of a read and a write:" \
		"$(sed -nE 's/^ +lat (\(.sec\)).* max=([^,]*),.*/\2 \1/p' "$tmp/fio-${disk##*/}.log" | xargs)"
}

test_switch_and_reload() {
	local conf=/etc/modprobe.d/srpt-selftest.conf other

	start_tools
	start_target srpt_srq_size=77 max_channels=99
	put "$tpg/attrib/srp_sq_size" 512
	need_modules tcm_loop
	other=$lio/loopback/naa.5001405000000001
	mkdir -p "$other"
	defer rmdir "$other" "$lio/loopback"
	login
	clear_attentions "$sg"
	reserve "$sg" a1 --param-aptpl
	defer rm "$(<"$lio/dbroot")/pr/aptpl_srpt-disk0"
	reconnect_quickly
	start_light_io

	change switch C
	[[ ! -e $debugfs ]]
	expect_file /sys/module/ib_srpt/parameters/srpt_srq_size 77

	# A step that fails.
	put "$conf" 'options ib_srpt_rs initiator_timeout=soon'
	defer rm -f "$conf"
	expect_failure srptctl switch rust
	expect_match "$output" 'Invalid argument; rolled back, and the c driver serves$'
	rm "$conf"

	change switch rust
	change reload
	report_pause
	expect_file "$parameters/max_channels" 99
	expect_file "$tpg/attrib/srp_sq_size" 512
	expect_match "$(sg_persist -n --read-reservation "$sg")" 'Key=0xa1.*Write Exclusive'
	[[ -d $other ]]
}

test_warnings_come_first() {
	local id

	start_tools
	start_target
	add_acl 0x00000000000000000000ffff0a000507
	login
	clear_attentions "$sg"
	reserve "$sg" a1
	id=$(field id "$(<"$debugfs/channels")")
	expect_failure srptctl switch c
	expect_match "$output" 'disk0 would be lost: .*without APTPL.*not match ACL 0x0*ffff0a.*--force'
	expect_equal "$(field id "$(<"$debugfs/channels")")" "$id" "the channel"

	mkdir "$srpt/0xfe800000000000000000000000000001"
	expect_match "$(srptctl switch c --force 2>&1)" 'ib.fe80*1 is gone until'
	expect_match "$(<"$backstore/pr/res_holder")" '^No SPC'
	srptctl switch rust
	[[ -d $srpt/0xfe800000000000000000000000000001 ]]
}

# targetcli could save none of this: two backstores of one name, a second TPG number, an address.
test_configuration_made_by_hand() {
	local before

	start_tools
	start_target
	add_acl 10.0.5.7
	put "$tpg/attrib/srp_sq_size" 512
	mkdir -p "$lio/core/fileio_1/disk0"
	put "$lio/core/fileio_1/disk0/control" "fd_dev_name=$tmp/second.img,fd_dev_size=$((1 << 20))"
	put "$lio/core/fileio_1/disk0/enable" 1
	add_lun 1 "$lio/core/fileio_1/disk0"
	map_lun 1
	put "$acl/lun_1/write_protect" 1
	mkdir "$backstore/alua/second"
	put "$backstore/alua/second/tg_pt_gp_id" 2
	put "$tpg/lun/lun_0/alua_tg_pt_gp" second
	put "$tpg/lun/lun_1/alua_tg_pt_offline" 1
	add_tpg 0000:00ff:fe00:0001 tpgt_2
	add_lun 5 "$backstore"
	before=$(describe_targets)

	srptctl switch c --force
	diff <(echo "$before") <(describe_targets)
	srptctl switch rust
	diff <(echo "$before") <(describe_targets)

	# It is killed while no driver is loaded.
	mkdir "$tmp/bin"
	# shellcheck disable=SC2016 # The script expands it.
	printf '#!/bin/sh\n%s "$@"; kill -9 $PPID\n' "$(command -v rmmod)" >"$tmp/bin/rmmod"
	chmod +x "$tmp/bin/rmmod"
	PATH=$tmp/bin:$PATH expect_failure srptctl reload
	[[ ! -e $srpt ]]
	expect_failure srptctl restore
	expect_match "$output" "has not ended; run 'srptctl reload'"
	srptctl reload
	diff <(echo "$before") <(describe_targets)
	login
}

test_kill_at_each_step() {
	local before call number kills=0

	start_tools
	start_target
	need_programs strace
	before=$(describe_targets)
	export PYTHONDONTWRITEBYTECODE=1
	for call in rename unlink rmdir mkdir symlink; do
		for ((number = 1; ; number++)); do
			! strace -qq -o /dev/null -e "trace=$call" -e "inject=$call:signal=KILL:when=$number" \
				srptctl reload &>/dev/null || break
			srptctl reload >/dev/null
			diff <(echo "$before") <(describe_targets)
			expect_file "$srpt/discovery_auth/rdma_cm_port" "$cm_port"
			kills=$((kills + 1))
		done
	done
	expect_that "$kills >= 18"
}

test_refusals() {
	local id writer

	start_tools
	start_target
	add_freezable_file frozen
	add_lun 1 "$backstore"
	map_lun 1
	login
	id=$(field id "$(<"$debugfs/channels")")
	expect_failure flock /run/targetcli.lock srptctl reload
	expect_match "$output" 'targetcli or another srptctl is running'

	find_lun 1
	freeze "$tmp/frozen"
	dd if=/dev/zero of="$disk" bs=4K count=1 oflag=direct conv=nocreat status=none &
	writer=$!
	wait_for grep -q 'oldest_stage=backend$' "$debugfs/channels"
	expect_failure srptctl reload
	expect_match "$output" "LUN 1 of ${ipv4[0]} is stuck.*nothing was changed"
	thaw_if_frozen "$tmp/frozen"
	wait "$writer"
	expect_equal "$(field id "$(<"$debugfs/channels")")" "$id" "the channel"
}

test_refusals_under_c() {
	local driver=ib_srpt writer

	start_tools
	start_target
	add_freezable_file frozen
	add_lun 1 "$backstore"
	add_suspendable_disk suspended
	add_lun 2 "$backstore"
	map_lun 1
	map_lun 2
	login
	find_lun 1
	freeze "$tmp/frozen"
	dd if=/dev/zero of="$disk" bs=4K count=1 oflag=direct conv=nocreat status=none &
	writer=$!
	wait_for a_write_is_frozen
	suspend_map "$map"
	expect_failure timeout -s KILL 25 srptctl switch rust
	expect_match "$output" 'stuck in its backstore.*disk of suspended is stuck.*nothing was changed'
	thaw_if_frozen "$tmp/frozen"
	resume_map "$map"
	wait "$writer"
	logout
	srptctl switch rust
}

# The guide's test has ALUA groups and multipathd.
test_drain() {
	local first_tpg first_host first_disk

	start_tools
	start_target
	login
	put "$rports/port-$host:1/reconnect_delay" 1
	first_tpg=$tpg first_host=$host first_disk=$disk
	add_link 1
	export_backstores rxe1 "$backstore"
	expect_failure srptctl drain rxe0/1
	expect_match "$output" 'last path to disk0'
	login from=rxe1
	add_multipath "$first_disk" "$disk"
	start_light_io

	change drain ' RXE0:1 '
	expect_file "$first_tpg/enable" 0
	wait_for has_paths F A
	expect_failure srptctl drain "ib.$gid"
	expect_match "$output" 'rxe1/1 is the last path'

	srptctl resume rxe0
	reinstate_path "$first_host" "$first_disk"
	change drain rxe1
	wait_for has_paths A F
	wait_for_io
	report_pause
}

run_cases "$@"
