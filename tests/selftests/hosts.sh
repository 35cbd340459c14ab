#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# srptctl limit, top, disconnect and resize, with the kernel's initiator. The cases from "accuracy" on
# measure, and need a machine that is not busy otherwise.
# shellcheck disable=SC2016 # A tag is only text.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/hosts.sh"
. "$selftests/lib/reserve.sh"
. "$selftests/lib/srptctl.sh"

# A saved target on two ports, with a file as LUN 0 for the initiators on both. $acl is on rxe0.
start_saved_target() {
	start_tools
	start_driver
	add_link 1
	initiator_name rxe1
	far_initiator=$initiator
	initiator_name rxe0
	image=$tmp/disk0.img
	srptctl export "$image" --size 16M --to "$initiator" "$far_initiator" >/dev/null
	port_gid rxe0
	tpg=$srpt/0x$gid/tpgt_1 acl=$srpt/0x$gid/tpgt_1/acls/$initiator
}

# read_for SECONDS DISKS [FIO-OPTION...]
# Leaves the report in $tmp/report.
read_for() {
	"${reads[@]}" --runtime="$1" --filename="$2" --output-format=json --output="$tmp/report" "${@:3}"
}

# report FILTER
report() {
	jq -e ".jobs[0] | select(.error == 0) | .read | $1 | round" "$tmp/report"
}

test_limits_are_kept() {
	start_saved_target
	login
	reconnect_quickly
	targetctl save
	expect_equal "$(jq -c '[.targets[].tpgs[].node_acls[] | keys] | unique' "$saved")" \
		'[["mapped_luns","node_wwn"]]' "what is saved of an ACL"
	expect_one_line "'web' is no ACL, tag or member" srptctl limit web --iops 1
	srptctl limit " IB.${initiator#0x} " --iops 0.02k --depth 4
	put "$acl/tag" 'web$(x)'
	expect_equal "$(srptctl limit 'WEB$(x)' --bandwidth '1.5 MiB/s')" \
		'web$(x) is limited to 20 IOPS, 1536K/s, depth 4.' "the answer"
	expect_file "$debugfs/limits" 'tag=web$(x) iops=20 bandwidth=1572864 depth=4'

	srptctl switch c
	expect_match "$(srptctl doctor || :)" 'The limits of web\$\(x\) are not in force: the C driver'
	srptctl switch rust
	expect_equal "$(cat "$srpt"/*/*/acls/"$initiator"/tag)" $'web$(x)\nweb$(x)' "the tag on each port"
	expect_match "$(srptctl limit)" $'\n''web\$\(x\) +20 +1536K +4$'

	logout
	targetctl clear
	unload_driver
	driver=ib_srpt load_driver
	expect_equal "$(targetctl restore 2>&1)" '' "what the C driver cannot restore"
	targetctl clear
	unload_driver
	load_driver
	listen
	strace -f -y -e trace=write -o "$tmp/writes" srptctl restore
	expect_match "$(grep -m 1 -E 'set_limit|tpgt_1/enable' "$tmp/writes")" set_limit "what comes first"
	login
	read_for 1 "$disk"
	expect_that "$(report .iops) <= 25"
	srptctl limit 'web$(x)' --clear
	expect_file "$debugfs/limits" ''
	[[ ! -e /etc/srptctl/limits.json ]]
}

test_bad_values() {
	local text

	start_target
	for text in '' 'acl=web iops=1' 'tag=a iops=0' 'tag=a depth=-1' 'tag=a iosp=1' \
		'tag=a bandwidth=99999999999999999999'; do
		expect_errno EINVAL put "$srpt/discovery_auth/set_limit" "$text"
	done
	expect_log 'bandwidth must be a number in 4096\.\.'
	expect_errno EINVAL put "$acl/tag" 'a b'
	expect_errno EINVAL put "$acl/tag" "$(printf '%064d' 0)"
	expect_one_line 'iops must be from 1 to 10000000' srptctl limit "$initiator" --iops 11m
	expect_one_line 'bandwidth must be from 4K to 1T' srptctl limit "$initiator" --bandwidth 200
	expect_errno ENOENT put "$srpt/discovery_auth/close_channel" 7
	for text in {1..4096}; do
		echo "tag=$text iops=1" >"$srpt/discovery_auth/set_limit"
	done
	expect_failure put "$srpt/discovery_auth/set_limit" 'tag=more iops=1'
	expect_log 'at most 4096 hosts can have a limit'
}

test_top_metrics_and_disconnect() {
	local figures=' +[0-9.]+ +[0-9.]+K +0 +[0-9.]+[mu]?s +[0-9.]+[mu]?s +[0-9]+'

	start_tools
	start_two_hosts
	srptctl top --interval 3 --sort name | tee "$tmp/top"
	grep -qE "^we\"b$figures +[0-9.]+m?s  20 IOPS\$" "$tmp/top"
	grep -qE "^${ipv4[0]}$figures +-\$" "$tmp/top"
	grep -qE "^disk0$figures " "$tmp/top"

	srptctl metrics >"$tmp/metrics"
	stop_jobs
	wait
	promtool check metrics <"$tmp/metrics"
	grep -qE "^srpt_host_commands_total\\{host=\"${ipv4[0]}\",.*acl=\"$everyone\"} [1-9]" "$tmp/metrics"
	grep -qE '^srpt_host_held_seconds_total\{host="we\\"b",.*} [0-9.]*[1-9]' "$tmp/metrics"
	expect_equal "$(grep -c '^srpt_host_.*host="we' "$tmp/metrics")" 30 "the number of series"
	python3 "$selftests/lib/dashboard.py" "$dashboard" "$tmp/metrics"

	put "$rports/port-$host:1/reconnect_delay" 600
	expect_match "$(srptctl disconnect 'we"b')" \
		"^Closed 1 channel of we\"b.*can log in again, through ACL 0x.* on rxe0/1"
	grep -q "acl=$everyone" "$debugfs/channels"
	put "$tpg/enable" 0
	expect_match "$(srptctl disconnect "${ipv4[0]}")" 'It cannot log in again'
}

# expect_new_capacity SG MIB
expect_new_capacity() {
	expect_match "$(sg_raw "$1" 0 0 0 0 0 0 2>&1 || :)" 'Capacity data has changed'
	expect_match "$(sg_readcap --brief "$1")" "^$(printf '%#x' $(($2 << 11))) "
}

test_resize() {
	local other wwn loop

	start_saved_target
	login from=rxe1
	other=$sg
	login
	clear_attentions "$other"
	clear_attentions "$sg"
	reserve "$sg" a1
	wwn=$(sg_vpd --page=di_lu "$sg")
	start_io --iodepth=2 --thinktime=40ms

	expect_one_line 'would shrink it' srptctl resize disk0 8M
	expect_equal "$(srptctl resize "$image" 24m)" 'disk0 has 24M.' "the answer"
	expect_new_capacity "$other" 24
	wait_for_io
	finish_io
	expect_equal "$(log_count 'Capacity data has changed')" 2 "the number of paths that were told"
	expect_equal "$(jq '.storage_objects[0].size' "$saved")" $((24 << 20)) "the saved size"
	expect_equal "$(sg_vpd --page=di_lu "$sg")" "$wwn" "the WWN"
	expect_write "$other" "$conflict"
	put "/sys/block/${disk##*/}/device/rescan" 1
	verify_io --offset=23m
	logout_all

	need_modules loop
	truncate -s 4M "$tmp/loop"
	loop=$(losetup --find --show "$tmp/loop")
	defer losetup --detach "$loop"
	add_iblock device "$loop"
	add_lun 1 "$backstore"
	map_lun 1
	login
	find_lun 1
	clear_attentions "$sg"
	truncate -s 6M "$tmp/loop"
	losetup --set-capacity "$loop"
	expect_match "$(srptctl resize device 2>&1)" 'device has 6M'
	expect_new_capacity "$sg" 6
}

test_resize_of_other_kinds() {
	start_tools
	start_driver
	add_ramdisk ram
	expect_one_line 'only fileio and block can grow' srptctl resize ram 1G
	add_fileio disk0 4
	put "$backstore/attrib/pi_prot_type" 1
	put "$backstore/attrib/pi_prot_format" 1
	export_backstores rxe0 "$backstore"
	expect_one_line 'multiple of the block size' srptctl resize disk0 5000001
	expect_one_line "'disk1' is no backstore; there are: disk0, ram" srptctl resize disk1
	truncate -s 6M "$image"
	expect_match "$(srptctl resize fileio/disk0 2>&1)" 'is not saved.*disk0 has 6M'
	login
	cmp -n 6M "$disk" /dev/zero
	mv "$image" "$tmp/moved.img"
	touch "$image"
	expect_one_line 'no longer the file' srptctl resize disk0 8M
}

# expect_near VALUE GOAL
expect_near() {
	echo "$1, for $2"
	expect_that "$1 * 100 >= $2 * 95 && $1 * 100 <= $2 * 105"
}

# Two channels on each of two ports.
test_accuracy() {
	local disks depth

	start_saved_target
	put "$acl/tag" both
	put "$tpg/acls/$far_initiator/tag" both
	login from=rxe1 ch_count=2 queue_size=128
	disks=$disk
	login ch_count=2 queue_size=128
	for depth in 1 64; do
		srptctl limit "$initiator" --iops 200 --bandwidth 1G >/dev/null
		read_for 5 "$disks:$disk" --iodepth=$depth
		expect_near "$(report .iops)" 200
		srptctl limit "$initiator" --iops 1m --bandwidth 4M >/dev/null
		read_for 5 "$disks:$disk" --iodepth=$depth --bs=16k --rw=read
		expect_near "$(report .bw)" 4096
	done
}

# Left to wait at the target, these would take four times the time-out. Sent back for ever, they would
# fail after three minutes.
test_deep_queue_under_a_low_limit() {
	local before start longest=0 deadline=$((SECONDS + 200))

	start_target
	login ch_count=2 queue_size=130
	put "/sys/block/${disk##*/}/device/timeout" 30
	put "$srpt/discovery_auth/set_limit" "acl=$initiator iops=1"
	read_for 200 "$disk" --iodepth=110 --numjobs=2 --group_reporting --cpus_allowed=0,1 \
		--cpus_allowed_policy=split &
	pause 5
	before=$(field read_bytes "$(<"$debugfs/luns")") start=$SECONDS
	while ((SECONDS < deadline)); do
		output=${EPOCHREALTIME/./}
		sg_raw "$sg" 0 0 0 0 0 0 2>/dev/null
		output=$(((${EPOCHREALTIME/./} - output) / 1000))
		((output < longest)) || longest=$output
		pause 3
	done
	expect_near $((($(field read_bytes "$(<"$debugfs/luns")") - before) / 4096)) $((SECONDS - start))
	echo "The longest path check took $longest ms"
	put "$srpt/discovery_auth/set_limit" "acl=$initiator"
	wait $!
	expect_that "$(report '.clat_ns.max / 1e9') > 180"
	expect_that "$longest < 30000"
	expect_no_log 'abort|timing out|reset|I/O error'
	expect_match "$(<"$debugfs/channels")" ' credits=128 .* credits=128 '
}

# has_credits ACL TEST
# Whether the credits and commands of the ACL's channels add up to a number that passes.
has_credits() {
	awk -F '[ =]' -v acl="$1" "\$14 == acl { sum += \$16 + gensub(/.* inflight=| .*/, \"\", \"g\") }
		END { exit !(sum $2) }" "$debugfs/channels"
}

test_shared_receive_queue() {
	local greedy disks=() number

	start_driver srpt_srq_size=256
	add_null_blk null
	export_backstores rxe0 "$backstore"
	put "$tpg/attrib/use_srq" 1
	greedy=$everyone
	add_acl $greedy
	for number in 1 2 3 4; do
		login initiator_ext=$number queue_size=130
		disks+=(--name="busy$number" --filename="$disk")
	done
	login
	fio --thread --allow_file_create=0 --direct=1 --ioengine=libaio --rw=randread --iodepth=120 \
		--time_based --runtime=25 --output=/dev/null "${disks[@]}" &
	wait_for has_credits $greedy '<= 200'
	read_for 8 "$disk" --iodepth=1
	echo "The quiet host's longest read took $(report '.lat_ns.max / 1e6') ms"
	# A request that finds no buffer is sent again after 655 ms.
	expect_that "$(report '.lat_ns.max / 1e6') < 600"
	wait $!
}

test_two_hundred_hosts() {
	local number start scan_type=/sys/module/scsi_mod/parameters/scan

	start_tools
	start_target
	load_initiator
	printf manual >$scan_type
	defer sh -c "printf async >$scan_type"
	# Logging out one by one would take minutes.
	defer rmmod ib_srp
	service_guid
	for number in {1..200}; do
		initiator_name rxe0 "$number"
		mkdir "$tpg/acls/$initiator"
		put /sys/class/infiniband_srp/srp-rxe0-1/add_target \
			"id_ext=$guid,ioc_guid=$guid,dest=${ipv4[0]}:$cm_port,ch_count=1,queue_size=4,initiator_ext=$number"
	done
	start=${EPOCHREALTIME/./}
	srptctl top --interval 0.1 --count 5 --by host >"$tmp/top"
	echo "Five tables took $(((${EPOCHREALTIME/./} - start) / 1000)) ms"
	expect_equal "$(grep -c ^0x "$tmp/top")" 1000 "the number of rows"
	TERM=vt100 script -qec 'stty rows 24 cols 80; srptctl top --interval 1 --count 1' /dev/null \
		<>"$tmp/silence" >"$tmp/screen"
	expect_match "$(<"$tmp/screen")" 'HOST .* HELD.*~.*\(0 more above, 18[0-9] below\).*LUN .*disk0'
}

run_cases "$@"
