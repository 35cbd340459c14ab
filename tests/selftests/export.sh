#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# srptctl export, unexport and host-setup.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blockage.sh"
. "$selftests/lib/srptctl.sh"

seven=0x00000000000000000000ffffc0000207
subnet=0xffffffffffff04c00002000000000018

describe_all() {
	[[ ! -d $srpt ]] || describe_targets
	find "$lio/core" -maxdepth 4 -path '*/core/*_*' -type d ! -path '*/statistics/*' | sort
	cat "$saved" "$conf" "$srpt/discovery_auth/rdma_cm_port" 2>/dev/null || :
	find "$tmp" -name '*.img'
}

test_two_commands() {
	local file="$tmp/my disk.img" before

	start_tools
	start_host
	add_link_pair
	expect_match "$(srptctl export "$file" --size 64M --to "$peer_ipv4" --dry-run)" \
		'would load the driver.*would create .*64M.*would give 192.0.2.7 the disk as LUN 0 on rxe0/1'
	[[ ! -e $file && ! -e $saved && ! -e /sys/module/$driver ]]

	srptctl export "$file" --size '64 MiB' --to " $peer_ipv4" --port rxe0 >"$tmp/printed"
	# The target is this machine.
	# shellcheck disable=SC2016 # The peer's shell expands them.
	in_peer bash -ec 'ssh() { eval "${*:2}"; }; sudo() { "$@"; }; '"$(tail -n 1 "$tmp/printed")" \
		>"$tmp/shown"
	find_host
	find_lun 0
	expect_match "$(<"$tmp/shown")" "wwn-0x6001405[0-9a-f]* \\(${disk##*/}\\)"
	expect_file "/sys/class/scsi_disk/$host:0:0:0/cache_type" 'write through'
	expect_match "$(cat "$lio"/core/*/my_disk/info)" 'Mode: O_DSYNC'
	expect_match "$(sg_inq "$sg")" 'TPGS=1'
	round_trip
	blkdiscard "$disk"
	expect_equal "$(du -k "$file" | cut -f 1)" 0 "the space in use"
	round_trip
	expect_refusal 0x00010006
	before=$(describe_all)
	expect_match "$(srptctl export "$file" --to "::FFFF:$peer_ipv4" --port RXE0:1)" 'exported so already'
	diff <(echo "$before") <(describe_all)

	expect_one_line "in use by $peer_ipv4" srptctl unexport "$file"
	expect_failure srpt-host undo "$(ls /etc/srpt-host)" 3<"$disk"
	expect_match "$output" 'mounted or in use'
	in_peer srpt-host undo "$(ls /etc/srpt-host)"
	wait_for has_channels 0
	[[ ! -e /usr/local/sbin/srpt-host && ! -e /etc/srpt-host ]]
	srptctl unexport my_disk
	expect_equal "$(echo "$srpt"/0x* "$lio"/core/*_*)$(jq -c '.targets + .storage_objects' "$saved")" '[]'
	cmp -n 64K "$file" "$tmp/sent"
}

test_targetcli_has_the_same() {
	local before ours

	start_tools
	add_link 0
	add_link 1
	srptctl export "$tmp/a.img" --size 1M --to "$peer_ipv4,0002:c903:0000:1678" --read-only
	expect_equal "$(list_mappings | uniq -c | xargs)" \
		"2 $seven 0 $tmp/a.img 1 2 0xfe800000000000000002c90300001678 0 $tmp/a.img 1"
	expect_nothing_wrong
	before=$(list_mappings; cat "$srpt"/*/*/lun/*/alua_tg_pt_gp)
	targetctl clear
	unload_driver
	modprobe "$driver"
	targetctl restore
	expect_file "$srpt/discovery_auth/rdma_cm_port" 5555
	diff <(echo "$before") <(list_mappings; cat "$srpt"/*/*/lun/*/alua_tg_pt_gp)
	targetctl save "$tmp/theirs.json"
	ours='del(.. | (.alias, .parameters)?) | walk(if type == "array" then sort else . end)'
	diff <(jq -S "$ours" "$saved") <(jq -S "$ours" "$tmp/theirs.json")
}

test_data_is_never_overwritten() {
	local loop

	start_tools
	add_link 0
	add_freezable_file mounted
	loop=$(findmnt -no SOURCE "$tmp/mounted")
	echo data >"$tmp/a.img"
	truncate -s 1M "$tmp/a.img"
	expect_one_line 'has the size 1M' srptctl export "$tmp/a.img" --size 2M --to "$peer_ipv4"
	expect_one_line 'mounted or in use' srptctl export "$loop" --to "$peer_ipv4"
	expect_one_line 'mounted or in use' srptctl export "$tmp/mounted.fs" --to "$peer_ipv4"
	expect_one_line 'not a directory that' srptctl export /dev/sdzz --size 1M --to "$peer_ipv4"
	expect_one_line 'comma' srptctl export "$tmp/a,fd_buffered_io=1" --size 1M --to "$peer_ipv4"
	[[ ! -e $saved && $(head -n 1 "$tmp/a.img") == data ]]
}

test_block_devices() {
	local loop

	start_tools
	add_link 0
	add_null_blk plain discard=1 memory_backed=1
	rmdir "$backstore"
	srptctl export "$image" --to "${ipv4[0]}"
	expect_file "$lio"/core/iblock_*/srpt_plain/attrib/emulate_tpu 1

	# This one has a volatile cache.
	need_modules loop
	truncate -s 4M "$tmp/a.img"
	loop=$(losetup --find --show "$tmp/a.img")
	defer losetup --detach "$loop"
	srptctl export "$loop" --to "${ipv4[0]}"
	login
	find_lun 1
	expect_file "/sys/class/scsi_disk/$host:0:0:1/cache_type" 'write through'
	round_trip
	cmp -n 64K "$tmp/a.img" "$tmp/sent"
	expect_nothing_wrong
}

test_other_hosts_and_disks() {
	start_tools
	add_link 0
	srptctl export "$tmp/late.img" --size 1M --to 192.0.2.0/24
	srptctl export "$tmp/group.img" --size 1M --to 192.0.2.0/255.255.255.0 --read-only
	mv "$tmp/late.img" "$tmp/away.img"
	reboot_target
	expect_one_line 'saved, but not served' srptctl export "$tmp/late.img" --size 1M --to "$peer_ipv4"

	# The host keeps what it had as one of the subnet, and the others get nothing.
	srptctl export "$tmp/own.img" --size 1M --to "$peer_ipv4"
	expect_equal "$(list_mappings | xargs)" \
		"$seven 1 $tmp/group.img 1 $seven 2 $tmp/own.img 0 $subnet 1 $tmp/group.img 1"
	mv "$tmp/away.img" "$tmp/late.img"
	srptctl restore
	expect_match "$(list_mappings)" "$seven 0 $tmp/late.img 0.*$subnet 0 $tmp/late.img 0"

	# A host that has missed the end of a LUN must not find another disk there.
	srptctl unexport "$tmp/own.img"
	srptctl export "$tmp/next.img" --size 1M --to "$peer_ipv4"
	expect_match "$(list_mappings)" "$seven 3 $tmp/next.img 0"
	srptctl unexport "$tmp/group.img" --from "$peer_ipv4"
	expect_equal "$(list_mappings | grep group)" "$subnet 1 $tmp/group.img 1"
	srptctl unexport "$tmp/late.img" --from 192.0.2.0/24
	expect_equal "$(list_mappings | sed -n /late/p)" '' "the hosts that keep it"
	expect_nothing_wrong
}

# The host's port ID has an ACL, which goes before one for its address.
test_host_under_another_name() {
	local before

	start_tools
	start_target
	login
	before=$(describe_all)
	expect_one_line "logs in under the ACL $initiator" \
		srptctl export "$tmp/a.img" --size 1M --to "${ipv4[0]}"
	expect_one_line "logs in under the ACL $initiator" \
		srptctl export "$image" --read-only --to "${initiator:18}"
	diff <(echo "$before") <(describe_all)
}

# interrupt FAULT CALL NUMBER
# Fails if export has ended before that call.
interrupt() {
	! strace -qq -o "$tmp/trace" -e "trace=$2" -e "inject=$2:$1:when=$3" \
		srptctl export "$tmp/a.img" --size 1M --to "$peer_ipv4" &>"$tmp/shown" &&
		grep -qE 'INJECTED|killed' "$tmp/trace"
}

start_interrupting() {
	start_tools
	start_driver
	listen 0
	need_programs strace
	need_modules target_core_file
	export PYTHONDONTWRITEBYTECODE=1
	srptctl export "$tmp/a.img" --to "$peer_ipv4" --size 1M --dry-run >/dev/null
	before=$(describe_all)
}

# expect_nothing_made CALL NUMBER
expect_nothing_made() {
	interrupt error=ENOMEM "$@" || return
	diff <(echo "$before") <(describe_all) || fail "a failure of $* left that"
}

# expect_next_run_ends CALL NUMBER
expect_next_run_ends() {
	interrupt signal=KILL "$@" || return
	srptctl export "$tmp/a.img" --size 1M --to "$peer_ipv4" >/dev/null || fail "after a kill at $*"
	expect_equal "$(list_mappings | cut -d ' ' -f 1,3,4)" "$seven $tmp/a.img 0" "after a kill at $*"
	expect_nothing_wrong
	clear_target
	remove_backstores
	rm "$saved"
}

test_a_step_fails() {
	local before

	start_interrupting
	expect_nothing_made symlink 2
	expect_nothing_made rename 2
	expect_next_run_ends symlink 2
}

# The host of a group must not lose the group's LUNs, or get them writable.
test_kill_beside_a_group() {
	local before

	start_interrupting
	srptctl export "$tmp/group.img" --size 1M --to 192.0.2.0/24 --read-only
	interrupt signal=KILL symlink 2
	srptctl export "$tmp/a.img" --size 1M --to "$peer_ipv4"
	expect_equal "$(list_mappings | grep "^$seven" | xargs)" "$seven 0 $tmp/group.img 1 $seven 1 $tmp/a.img 0"
	expect_nothing_wrong
}

test_each_step_fails() {
	local before call number count=0

	start_interrupting
	for call in symlink rename ftruncate mkdir; do
		for number in {1..14}; do
			expect_nothing_made "$call" "$number" && count=$((count + 1)) && continue
			[[ ! -e $saved ]] || { clear_target && remove_backstores && rm "$saved" "$conf" && listen 0; }
			[[ $call == mkdir ]] || break
		done
	done
	for call in symlink:{1,2} mkdir:{6..13} rename:1; do
		! expect_next_run_ends "${call%:*}" "${call#*:}" || count=$((count + 1))
		clear_target
		remove_backstores
		rm -f "$saved"
	done
	expect_that "$count >= 20"
}

# expect_host_logs_in PORT HOST...
expect_host_logs_in() {
	start_tools
	start_host
	srptctl export "$tmp/a.img" --size 1M --port "$1" --to "${@:2}"
	srptctl host-setup | in_peer sh
	find_host
	find_lun 0
	round_trip
	expect_nothing_wrong
}

test_iwarp() {
	use_adapter cxgb4
	add_link 0
	# All iWARP hosts have the same low half of a port ID, so this host could pass for that one.
	expect_host_logs_in rxe0 "$peer_ipv4" 0007:4330:aabb::
	expect_equal "$(field acl "$(head -n 1 "$debugfs/channels")")" "$seven" "the ACL"
}

test_infiniband() {
	use_adapter mlx5
	add_link 0
	expect_host_logs_in rxe0/1 "$(cut -c 21- /sys/class/infiniband/rxe6/ports/1/gids/0)"
	[[ ! -e $conf ]]
}

run_cases "$@"
