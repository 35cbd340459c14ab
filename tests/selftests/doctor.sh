#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# srptctl doctor finds what is wrong, and each fix that it prints ends its finding and does no harm.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blockage.sh"
. "$selftests/lib/srptctl.sh"

# expect_cured REGEX...
# Expects just these findings, in this order, and runs their fixes.
expect_cured() {
	local findings fixes index

	expect_failure srptctl doctor
	mapfile -t findings < <(grep -v '^  fix: \|^The C driver is loaded' <<<"$output")
	mapfile -t fixes < <(sed -n 's/^  fix: //p' <<<"$output")
	expect_equal "${#findings[@]} ${#fixes[@]}" "$# $#" "the counts in '$output'"
	for index in "${!findings[@]}"; do
		expect_match "${findings[index]}" "${*:index + 1:1}"
		bash -c "${fixes[index]}" >/dev/null || :
	done
}

# disks_of [LOGIN-OPTION...]
# Logs in, and prints the number, the WWN, the write protection and the sizes of each disk.
disks_of() {
	local lun

	try_login "$@"
	for lun in "/sys/class/scsi_device/$host:"*; do
		find_lun "${lun##*:}"
		echo "${lun##*:} $(<"$lun/device/wwid") $(blockdev --getro --getss --getsize64 "$disk" | xargs)"
	done
	logout
	wait_for has_channels 0
}

# expect_disks DISKS [LOGIN-OPTION...]
# Expects a host to reach these, now and after a restore.
expect_disks() {
	expect_nothing_wrong
	expect_equal "$(disks_of "${@:2}")" "$1" "the disks"
	reboot_target
	expect_equal "$(disks_of "${@:2}")" "$1" "the disks after a restore"
}

keep_port() {
	put "$conf" "options ib_srpt_rs rdma_cm_port=$cm_port"
}

test_names_and_options() {
	local disks

	start_tools
	need_dbus
	start_target srpt_service_guid=1234
	disks=$(disks_of)
	listen 0
	add_acl 10.0.5.7
	put "$acl/lun_0/write_protect" 1
	add_acl 0x1234
	add_tpg 0xfe800000000000000000000000000001
	expect_cured 'waits for its adapter' 'Nothing listens on rxe0/1' '0x1234 .* never matches' \
		'spelling of ACL 10.0.5.7' 'service GUID .* would not survive'
	expect_file "$srpt/0x$gid/tpgt_1/acls/0x00000000000000000000ffff0a000507/lun_0/write_protect" 1

	expect_refusal 0x00010006 initiator_ext=1
	expect_cured "has refused ${ipv4[0]}, with the port ID 0x0000000000000001.*no_acl" \
		'port 5555 would not survive' 'changes that .* lacks'
	expect_disks "$disks"
}

# srp_daemon -n sets initiator_ext, so only the source matches an ACL for a GUID or a GID.
test_spellings_on_infiniband() {
	local disks host_gid

	start_tools
	need_dbus
	use_adapter mlx5
	start_driver
	listen 0
	add_fileio disk0
	host_gid=$(</sys/class/infiniband/rxe6/ports/1/gids/0)
	add_tpg "$(cut -c 21- /sys/class/infiniband/rxe0/ports/1/gids/0)" tpgt_02
	add_lun 0 "$backstore"
	add_acl "${host_gid:20}"
	put "$tpg/enable" 1
	disks=$(disks_of initiator_ext=77)
	expect_cured 'spelling of ACL' 'cannot save tpgt_02' 'spelling of target'
	expect_equal "$(disks_of initiator_ext=77)" "$disks" "the disks"

	port_gid rxe0
	tpg=$srpt/0x$gid/tpgt_1
	remove_acl "$tpg/acls/0x${host_gid//:/}"
	add_acl "$host_gid"
	expect_cured 'spelling of ACL fe80:'
	expect_cured 'changes that .* lacks'
	expect_disks "$disks" initiator_ext=77
}

test_groups() {
	local disks

	start_tools
	add_link_pair
	srptctl export "$tmp/a.img" --size 1M --port rxe0 --to everyone
	disks=$(disks_of from=rxe6)
	login from=rxe6
	expect_cured 'admits everyone'
	logout
	expect_disks "$disks" from=rxe6
	expect_refusal 0x00010006

	# A host of a subnet is shut out by an ACL of its own, without LUNs.
	srptctl export "$tmp/a.img" --port rxe0 --to 192.0.2.0/24
	login
	port_gid rxe0
	mkdir "$srpt/0x$gid/tpgt_1/acls/0x00000000000000000000ffffc0000201"
	expect_failure srptctl doctor
	expect_match "$output" $'192.0.2.1 still has the LUNs of ACL 192.0.2.0/24[^\n]*\n  fix: ([^\n]*)'
	bash -c "${BASH_REMATCH[1]}"
	wait_for not grep -q "acl=0xffff" "$debugfs/channels"
}

test_own_address() {
	start_tools
	add_link_pair
	load_driver
	listen
	add_ramdisk ram 1
	add_tpg 0000:00ff:fe00:0001
	add_lun 0 "$backstore"
	add_acl "${ipv4[0]}"
	put "$tpg/enable" 1
	keep_port
	expect_cured 'own address.*admits 192.0.2.0/24' 'target 0000:00ff:fe00:0001 breaks'
	login from=rxe6
}

test_write_back() {
	local disks loop file

	start_tools
	start_driver
	keep_port
	need_modules loop target_core_file
	truncate -s 1M "$tmp"/{a,b}.img
	add_backstore fileio file "fd_dev_name=$tmp/a.img,fd_dev_size=$((1 << 20)),fd_buffered_io=1"
	file=$backstore
	loop=$(losetup --find --show "$tmp/b.img")
	defer losetup --detach "$loop"
	add_iblock block "$loop"
	put "$backstore/udev_path" "$loop"
	put "$backstore/attrib/block_size" 4096
	export_backstores rxe0 "$file" "$backstore"
	disks=$(disks_of)
	login
	round_trip
	expect_one_line 'in use by' srptctl repair write-through file
	logout
	wait_for has_channels 0
	expect_cured 'file, block are write-back' 'changes that .* lacks'
	expect_equal "$(cat "$lio"/core/*/*/info | grep -c 'Mode: O_DSYNC')" 2 "the write-through LUNs"
	expect_disks "$disks"
	cmp -n 64K "$tmp/a.img" "$tmp/sent"
}

test_missing_file() {
	local disks

	start_tools
	need_dbus
	add_link 0
	srptctl export "$tmp/a.img" --size 1M --to "${ipv4[0]}"
	srptctl export "$tmp/late.img" --size 1M --to "${ipv4[0]}"
	disks=$(disks_of)
	mv "$tmp"/{late,away}.img
	expect_cured 'file that late serves is no longer'
	expect_match "$(reboot_target 2>&1)" "late is left out: $tmp/late.img is missing"
	[[ ! -e $tmp/late.img ]]
	expect_cured 'fileio/late .* is saved, but not served'

	# The admin leaves targetcli.
	targetctl save
	mv "$tmp"/{away,late}.img
	expect_cured 'fileio.late could not be restored, and then got dropped'
	expect_disks "$disks"
}

# As "targetctl restore" does before the mount.
test_blank_disk() {
	local disks

	start_tools
	add_link 0
	add_freezable_file late
	rmdir "$backstore"
	srptctl export "$tmp/late/file" --to "${ipv4[0]}"
	disks=$(disks_of)
	login
	round_trip
	logout
	targetctl clear
	umount "$tmp/late"
	targetctl restore
	mount -o loop "$tmp/late.fs" "$tmp/late"
	expect_cured 'Hosts get a blank disk as file'
	expect_nothing_wrong
	expect_equal "$(disks_of)" "$disks" "the disks"
	login
	cmp -n 64K "$disk" "$tmp/sent"
}

test_two_disks_of_one_name() {
	start_tools
	start_target
	keep_port
	mkdir -p "$lio/core/fileio_1/disk0"
	put "$lio/core/fileio_1/disk0/control" "fd_dev_name=$tmp/second.img,fd_dev_size=$((1 << 20))"
	put "$lio/core/fileio_1/disk0/enable" 1
	add_lun 1 "$lio/core/fileio_1/disk0"
	expect_cured 'second.img is empty' 'Several disks are /backstores/fileio/disk0'
	targetctl save
	clear_target
	remove_all rmdir "$lio"/core/*/disk0
	expect_match "$(srptctl restore 2>&1)" 'disk0 is left out: .* several disks of that name'
	expect_equal "$(echo "$srpt"/*/*/lun/*)" '' "the LUNs"
}

test_reservations_and_links() {
	start_tools
	add_link 0
	srptctl export "$tmp/a.img" --size 1M --to "${ipv4[0]}"
	rm -r "$store/pr"
	set_link 0 down
	expect_match "$(srptctl status)" 'rxe0/1 .* enabled, link down'
	expect_match "$(srptctl metrics)" 'srpt_port_link_up\{port="rxe0/1",[^}]*\} 0'
	expect_cured 'link of rxe0/1 is down' 'Reservations with APTPL fail'
	expect_nothing_wrong
}

# expect_synced BACKSTORE
expect_synced() {
	local serial

	serial=$(cat "$lio"/core/*/"$1"/wwn/vpd_unit_serial)
	expect_match "$(lsattr "$store/pr/aptpl_${serial##* }")" '^-*S' "the flags of the file of $1"
}

test_reservations_on_btrfs() {
	local disks file text

	start_tools
	need_dbus
	add_link 0
	need_modules btrfs loop
	truncate -s 128M "$tmp/btrfs"
	mkfs.btrfs -q "$tmp/btrfs"
	mount --mkdir -o loop "$tmp/btrfs" "$store/pr"
	defer umount "$store/pr"
	srptctl export "$tmp/a.img" --size 1M --to "${ipv4[0]}"
	expect_synced a
	targetcli /backstores/fileio create b "$tmp/b.img" 1M write_back=false
	targetcli "/srpt/$(jq -r '.targets[0].wwn' "$saved")/luns" create /backstores/fileio/b
	targetcli saveconfig
	expect_cured 'first reservation with APTPL'
	expect_synced b
	expect_nothing_wrong

	disks=$(list_mappings)
	file=$store/pr/aptpl_$(jq -r '.storage_objects[] | select(.name == "b").wwn' "$saved")
	: >"$file"
	expect_match "$(reboot_target 2>&1)" 'fileio/b is left out: its keys were lost .* remove .*/pr/aptpl_'
	for text in 'PR_REG_START: 0\ninitiator_fab' '\0\0\0\0'; do
		printf %b "$text" >"$file"
		expect_match "$(srptctl restore 2>&1)" 'fileio/b is left out: its keys were lost'
	done
	expect_equal "$(list_mappings)" "$(grep a.img <<<"$disks")" "the mappings"
	rm "$file"
	srptctl restore
	expect_equal "$(list_mappings)" "$disks" "the mappings"
}

test_target_that_c_has_skipped() {
	local disks

	start_tools
	add_link 0
	srptctl export "$tmp/a.img" --size 1M --to "$(</sys/class/infiniband/rxe0/ports/1/gids/0)"
	disks=$(disks_of)
	targetctl clear
	unload_driver
	remove_links
	modprobe ib_srpt
	srptctl restore
	targetctl save

	unload_driver
	add_link 0
	modprobe "$driver"
	expect_cured 'ib.fe80.* could not be restored, and then got dropped'
	expect_disks "$disks"
}

run_cases "$@"
