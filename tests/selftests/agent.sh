#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The resource agent, without Pacemaker.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blockage.sh"
. "$selftests/lib/reserve.sh"
. "$selftests/lib/srptctl.sh"

# sg3_utils' exit status for a port in standby.
standby=12
serial=0b7f2c1e-58d4-4c1a-9a53-6f0d3e2b7c44

# The disk is a file on a file system of its own. Two hosts share the initiator's port.
start_node() {
	local program

	start_tools
	need_programs srptctl
	agent=$(dirname "$(realpath "$(type -P srptctl)")")/resource-agent
	initiator_device=rxe6
	add_link 0
	add_freezable_file pair
	rmdir "$backstore"
	defer rm -f "$store/pr/aptpl_$serial"

	mkdir -p "$tmp/bin"
	for program in crm_attribute attrd_updater; do
		ln -sf /usr/bin/true "$tmp/bin/$program"
	done
	PATH=$tmp/bin:$PATH
	initiator_name rxe6 1
	export OCF_RESOURCE_INSTANCE=disk0:0 OCF_RESKEY_CRM_meta_on_node_uuid=1 OCF_RESKEY_lun=5 \
		OCF_RESKEY_path=$tmp/pair/file OCF_RESKEY_size=4M OCF_RESKEY_serial=$serial \
		OCF_RESKEY_ports=rxe0/1 OCF_RESKEY_hosts="$initiator, ${initiator:0:17}2${initiator:18}"
}

# expect_agent ACTION STATUS [REASON]
expect_agent() {
	local status=0

	"$agent" "$1" &>"$tmp/output" || status=$?
	expect_equal "$status" "$2" "the status of $1 ($(<"$tmp/output"))"
	(($# == 2)) || expect_match "$(<"$tmp/output")" "ocf-exit-reason:.*$3"
}

# log_in_as 1|2
# Sets $sg. A standby path cannot be opened as a disk.
log_in_as() {
	try_login "initiator_ext=$1"
	wait_for has_generic_node "$host:0:0:5"
	clear_attentions "$sg"
}

# The port gets another GID, and with that the target another name.
become_the_other_node() {
	logout_all
	clear_target
	remove_device rxe0
	ip link set srpt0 address 02:00:00:00:00:09
	in_peer ip neighbour flush all
	add_device 0
	OCF_RESKEY_CRM_meta_on_node_uuid=2
}

test_ocf_tester() {
	need_programs ocf-tester xmllint
	start_node
	ocf-tester -n disk0 -o lun=5 "$agent" >"$tmp/shown" || fail "$(<"$tmp/shown")"
	expect_match "$(<"$tmp/shown")" 'passed all tests'
	[[ $(<"$tmp/shown") != *promot* ]]
}

# A node that has no LUN of its own restores nothing at boot.
test_start_restores_limits() {
	start_node
	mkdir /etc/srptctl
	echo "{\"acl=$initiator\": {\"iops\": 500}}" >/etc/srptctl/limits.json
	expect_agent start 0
	expect_match "$(<"$debugfs/limits")" "^acl=$initiator iops=500 "
}

test_fenced_host_stays_fenced() {
	local fenced before group

	start_node
	expect_agent start 0
	expect_agent promote 0
	log_in_as 2
	fenced=$sg
	reserve "$fenced" 2 --param-aptpl
	log_in_as 1
	sg_persist -n --out --register --param-sark=1 --param-aptpl "$sg"
	sg_persist -n --out --preempt --param-rk=1 --param-sark=2 --prout-type=1 "$sg"
	before=$(sg_vpd --page=di_lu "$sg"; sg_readcap --long "$sg")
	group=$(cat "$lio"/core/*/disk0/alua/port_*/tg_pt_gp_id)
	expect_agent stop 0

	become_the_other_node
	# The same values, typed otherwise.
	OCF_RESKEY_serial=" {${serial^^}}" OCF_RESKEY_size='4 MiB' OCF_RESKEY_ports=RXE0 expect_agent start 0
	log_in_as 2
	fenced=$sg
	log_in_as 1
	diff <(echo "$before") <(sg_vpd --page=di_lu "$sg"; sg_readcap --long "$sg")
	expect_that "$(cat "$lio"/core/*/disk0/alua/port_*/tg_pt_gp_id) != $group"
	expect_write "$sg" $standby
	expect_failure sg_persist -n --out --register --param-sark=3 "$fenced"

	expect_agent promote 0
	clear_attentions "$fenced"
	clear_attentions "$sg"
	expect_write "$fenced" "$conflict"
	expect_write "$sg" 0
	expect_match "$(sg_persist -n --read-keys "$sg")" $'1 registered reservation key follows:\n *0x1$'

	# As after a power cut in the middle of a change.
	expect_agent demote 0
	: >"$tmp/pair/aptpl_$serial"
	expect_agent promote 1 'a node failed while it wrote'
	clear_attentions "$fenced"
	expect_write "$fenced" $standby
}

test_monitor_and_stop() {
	local writer

	start_node
	expect_agent start 0
	expect_agent promote 0
	log_in_as 1
	put "/sys/class/scsi_device/$host:0:0:5/device/timeout" "$patience"
	freeze "$tmp/pair"
	sg_raw --timeout "$patience" -s 512 -i /dev/urandom "$sg" 2a 0 0 0 0 0 0 0 1 0 &>/dev/null &
	writer=$!
	wait_for grep -qE 'oldest_ms=[0-9]{4}' "$debugfs/channels"
	export OCF_RESKEY_stuck_after=1s
	expect_agent monitor 9 'the disk has not answered'
	expect_agent stop 1 'the disk has not answered'
	thaw "$tmp/pair"
	wait $writer

	remove_directories "$srpt"/*/*/acls/"$initiator"/lun_5
	expect_agent monitor 9 'lacks LUN 5'
	OCF_RESKEY_size=none OCF_RESKEY_path='' expect_agent stop 0
	mount -o remount,ro "$tmp/pair"

	set_link 0 down
	expect_agent start 1 'the link of rxe0/1 is down'
	expect_agent monitor 1 'the link of rxe0/1 is down'
}

test_boot_restores_no_clustered_lun() {
	start_node
	srptctl export "$tmp/own.img" --size 1M --to "$peer_ipv4" --port rxe0 >/dev/null
	expect_agent start 0
	expect_agent promote 0
	expect_one_line 'belongs to the cluster' srptctl unexport "$OCF_RESKEY_path"
	expect_one_line 'belongs to the cluster' srptctl resize disk0 1G
	targetctl save
	grep -q "$serial" "$saved"
	clear_target
	rmdir "$lio"/core/*/*/alua/port_* "$lio"/core/*/{own,disk0}
	srptctl restore
	expect_equal "$(list_mappings | cut -d ' ' -f 2,3)" "0 $tmp/own.img"
}

test_wrong_parameters() {
	start_node
	OCF_RESKEY_lun=0 expect_agent start 6 "lun: '0' is not a number from 1"
	OCF_RESKEY_hosts=192.0.2.0/24 expect_agent validate-all 6 'hosts: name each host'
	OCF_RESKEY_path=/dev/drbd0 expect_agent validate-all 6 'directory is missing'
	OCF_RESKEY_ports=mlx5_0 expect_agent start 5 "ports: 'mlx5_0' is no RDMA port"
	expect_agent start 0
	OCF_RESKEY_size=8M expect_agent promote 6 'size: .* has the size 4M'
	OCF_RESKEY_path=$tmp/pair/typo expect_agent promote 6 'does not exist'
	OCF_RESKEY_directory=/etc expect_agent promote 5 'no replicated file system'
	OCF_RESOURCE_INSTANCE=other OCF_RESKEY_serial=${serial/0/1} expect_agent start 5 'lun: 5 is another disk'
	expect_one_line 'put this node in standby' srptctl reload
	expect_agent monitor 0
}

test_targetctl_restores_no_clustered_lun() {
	start_node
	expect_agent start 0
	expect_agent promote 0
	targetctl save
	targetctl clear
	rm -r /run/srptctl
	targetctl restore &>/dev/null || :
	expect_equal "$(echo "$lio"/core/*/disk0 "$srpt"/*/*/lun/*)" ''
}

test_one_of_two_ports_is_down() {
	start_node
	add_link 1
	OCF_RESKEY_ports='rxe0 rxe1'
	expect_agent start 0
	set_link 1 down
	expect_agent promote 0
	expect_agent monitor 191 'the link of rxe1/1 is down'
}

# The device gains a cache while it is served.
test_block_device() {
	local loop cache

	start_node
	truncate -s 4M "$tmp/a.img"
	loop=$(losetup --find --show "$tmp/a.img")
	defer losetup --detach "$loop"
	cache=/sys/block/${loop##*/}/queue/write_cache
	put "$cache" 'write through'
	export OCF_RESKEY_path=$loop OCF_RESKEY_directory=$tmp/pair
	expect_agent start 0
	expect_agent promote 0
	put "$cache" 'write back'
	expect_failure srptctl doctor
	expect_match "$output" 'disk0 belongs to the cluster.*disk0 is write-back'
	[[ $output != *saveconfig* ]]
	expect_agent demote 0
	expect_agent promote 0
	try_login initiator_ext=1
	find_lun 5
	expect_file "/sys/class/scsi_disk/$host:0:0:5/cache_type" 'write through'
	round_trip
	cmp -n 64K "$tmp/a.img" "$tmp/sent"
}

expect_roles_change() {
	expect_agent start 0
	try_login
	wait_for has_generic_node "$host:0:0:5"
	clear_attentions "$sg"
	expect_write "$sg" $standby
	expect_agent promote 0
	expect_agent monitor 8
	clear_attentions "$sg"
	reserve "$sg" 1 --param-aptpl
	expect_agent demote 0
	clear_attentions "$sg"
	expect_write "$sg" $standby
	expect_agent promote 0
	clear_attentions "$sg"
	expect_write "$sg" 0
	expect_match "$(sg_persist -n --read-reservation "$sg")" 'Key=0x1'
}

test_infiniband() {
	use_adapter mlx5
	start_node
	OCF_RESKEY_hosts=$(cut -c 21- /sys/class/infiniband/rxe6/ports/1/gids/0)
	expect_roles_change
}

test_iwarp() {
	use_adapter cxgb4
	start_node
	OCF_RESKEY_hosts=$peer_ipv4
	expect_roles_change
}

run_cases "$@"
