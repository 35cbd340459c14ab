#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# On the test adapter, with swiotlb=force: bounce buffers, verbs that fail, and fatal events.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blockage.sh"

# start_adapter PROFILE [MODULE-PARAMETER...]
start_adapter() {
	need_bouncing
	use_adapter "$1"
	start_target srpt_srq_size=64 "${@:2}"
}

verify_sizes() {
	allow_large_requests
	verify_io --name=small --bsrange=512-12k --size=256k \
		--name=large --stonewall --bsrange=1m-1m --size=2m
}

# Prints the least of two seconds, since each command of the host's scan maps a page for a moment.
bytes_of_queues() {
	for _ in {1..20}; do
		cat "$rig/mapped_bytes"
		pause 0.1
	done | sort -n | sed -n 1p
}

# The idle buffers that the I/O leaves in the channel's pool must not be mapped.
expect_only_queues_stay_mapped() {
	local queues

	login max_sect=2048
	queues=$(bytes_of_queues)
	verify_sizes
	wait_for holds "$rig/mapped_bytes" "$queues"
	logout
}

test_roce() {
	start_adapter bnxt_re
	expect_only_queues_stay_mapped
	load_initiator use_imm_data=0 never_register=1 cmd_sg_entries=255
	put "$tpg/attrib/use_srq" 1
	expect_only_queues_stay_mapped
}

test_iwarp() {
	start_adapter irdma
	expect_only_queues_stay_mapped
	expect_failure put "$tpg/attrib/use_srq" 1
	expect_log 'cannot set use_srq on rxe0/1: EOPNOTSUPP'
}

test_tiny() {
	start_adapter tiny
	expect_only_queues_stay_mapped
}

# Exports a disk that needs bounce buffers too, behind the device-mapper disk $map.
start_with_dma_disk() {
	need_bouncing
	use_adapter bnxt_re
	start_driver "$@"
	need_modules rig_disk dm_mod
	map=srpt_dma
	dmsetup create --noudevsync "$map" --table "0 $((64 << 11)) linear /dev/rig_disk 0"
	defer dmsetup remove --noudevsync --retry "$map"
	defer release_backstores
	add_iblock dma "/dev/$(dmsetup info --columns --noheadings -o blkdevname "$map")"
	export_backstores rxe0 "$backstore"
}

# has_commands COUNT
has_commands() {
	local count

	count=$(grep -oP ' commands=\K\d+' "$debugfs/channels" | paste -sd +)
	((${count:-0} >= $1))
}

# The reads together want more than the 64 MiB that there are.
test_waiting_commands_leave_the_disk_room() {
	local session jobs=() reader

	start_with_dma_disk
	for session in 1 2 3; do
		login_as "$session" queue_size=128 max_cmd_per_lun=128
		jobs+=("--name=$session" "--filename=$disk")
	done
	suspend_map "$map"
	fio --thread --direct=1 --ioengine=libaio --rw=randread --bs=256k --iodepth=100 \
		--number_ios=100 "${jobs[@]}" >"$tmp/fio.log" &
	reader=$!
	wait_for has_commands 300
	expect_that "$(<"$rig/mapped_bytes") < 16 << 20"
	resume_map "$map"
	wait "$reader"
	round_trip 256
}

is_refused() {
	! try_login "initiator_ext=$1" ch_count=8 2>/dev/null
}

test_queues_leave_the_disk_room() {
	local session first

	start_with_dma_disk srp_max_req_size=65536 srpt_srq_size=1024
	expect_failure put "$tpg/attrib/use_srq" 1
	expect_log 'cannot set use_srq on rxe0/1: ENOBUFS; .*swiotlb='
	login
	first=$disk
	for session in {1..4}; do
		initiator_name rxe6 "$session"
		add_acl "$initiator"
		is_refused "$session" && break
	done
	expect_log 'refused: out of bounce buffers.*swiotlb='
	expect_that "$(<"$rig/mapped_bytes") <= 60 << 20"
	disk=$first
	round_trip 1024
}

# The target never hears of the logout, as after a crash.
test_old_channels_give_way() {
	start_adapter mlx5
	login
	put "$wire/lose_cm" "$dreq"
	logout
	has_channels 1
	defer put "$rig/hog" 0
	put "$rig/hog" 99
	expect_failure try_login
	expect_log 'refused: out of bounce buffers'
	wait_for has_channels 0
}

test_bounce_buffers_run_out() {
	local tries=0

	start_adapter bnxt_re
	login max_sect=2048
	start_io --bsrange=4k-128k
	defer put "$rig/hog" 0
	until logged 'waiting for bounce buffers; .*swiotlb='; do
		((++tries < 100)) || fail "the driver never ran out"
		put "$rig/hog" 100
	done
	# Only single pages are left now.
	put "$rig/hog" 99
	wait_for_io
	finish_io
	expect_no_log 'answering BUSY|SRP abort called'
}

test_verbs_fail_for_a_new_device() {
	start_adapter bnxt_re
	remove_device rxe0
	[[ ! -d /sys/module/ib_srp ]] || rmmod ib_srp
	# The first domain is ib_mad's.
	fail_verb alloc_pd 1
	add_device 0
	expect_log 'cannot use rxe0: EIO'
	remove_device rxe0
	add_device 0
	login
	round_trip
}

# expect_refusals_for VERB[:SUCCESSES]...
expect_refusals_for() {
	local verb

	for verb; do
		fail_verb "${verb%:*}" "$([[ $verb != *:* ]] || echo "${verb#*:}")"
		expect_failure try_login
		verb_has_failed
		wait_for has_channels 0
	done
	login
	round_trip
}

test_verbs_fail_in_a_login() {
	local verb

	start_adapter bnxt_re
	for verb in create_srq post_srq_recv; do
		fail_verb "$verb"
		expect_failure put "$tpg/attrib/use_srq" 1
		verb_has_failed
	done
	expect_refusals_for create_cq:{0,1} create_qp modify_qp:{0,1,2} post_recv
}

# survive COMMAND...
# The command has to cost the initiator its channel, and nothing else.
survive() {
	local id

	id=$(field id "$(<"$debugfs/channels")")
	"$@"
	wait_for not grep -q "^id=$id " "$debugfs/channels"
	wait_for_io
}

start_io_that_survives() {
	login
	reconnect_quickly
	start_io --bsrange=4k-32k
}

test_verbs_fail_under_io() {
	local verb

	start_adapter bnxt_re
	start_io_that_survives
	for verb in post_send post_half post_recv poll_cq req_notify_cq; do
		survive fail_verb "$verb"
	done
	finish_io
}

test_memory_regions_fail() {
	start_adapter cxgb4
	expect_refusals_for alloc_mr alloc_mr:5
	reconnect_quickly
	start_io --bsrange=16k-32k
	survive fail_verb map_mr_sg
	finish_io
}

test_events() {
	local event

	start_adapter bnxt_re
	start_io_that_survives
	put "$rig/raise" comm_est
	wait_for_io
	expect_no_log 'closed: '
	for event in qp_fatal cq_error device_fatal; do
		survive put "$rig/raise" "$event"
	done
	finish_io
	expect_equal "$(log_count 'closed: the adapter reported a fatal')" 3 "the number of reports"
}

test_shared_queue_breaks() {
	start_adapter bnxt_re
	put "$tpg/attrib/use_srq" 1
	start_io_that_survives
	survive put "$rig/raise" srq_error
	finish_io
	expect_log 'closed: the adapter reported a fatal'
}

run_cases "$@"
