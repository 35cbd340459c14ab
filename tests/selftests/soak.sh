#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Verified I/O on 16 channels, while the target is disturbed in a seeded order.
#
#   SOAK_SECONDS  how long to go on; each disturbance happens at least once (default: 0)
#   SEED          the seed, which is printed (default: 1)

. "$(dirname "$0")/lib.sh"

disturbances=(visitor_logs_out visitor_loses_its_acl change_luns reset_lun reset_host close_channel
	toggle_enable toggle_srq flap_link replug)
sessions=8

# Eight initiators with two channels each. They are on rxe6, and so outlive the target's device.
start_sessions() {
	local session cpu cpus jobs=()

	cpus=$(nproc)
	for ((session = 0; session < sessions; session++)); do
		initiator_name rxe6 "$session"
		add_acl "$initiator"
		login from=rxe6 "initiator_ext=$session" ch_count=2 queue_size=8
		reconnect_quickly
		disks+=("$disk") sgs+=("$sg")
		# Without a link the target cannot disconnect, and an initiator that only waits for
		# responses finds out by this time-out.
		put "/sys/block/${disk##*/}/device/timeout" $((patience / 4))
		# The submitting CPU chooses the channel.
		for cpu in 0 $((cpus - 1)); do
			jobs+=("--name=$session-$cpu" "--filename=$disk" "--cpus_allowed=$cpu"
				"--offset=$((${#jobs[@]} / 4 + 1))m")
		done
	done
	start_io --bsrange=512-24k --size=128k --iodepth=4 --thinktime=900ms --thinktime_blocks=4 \
		"${jobs[@]}"
}

# Waits until every session is connected and has written again.
settle() {
	local session marks=()

	for session in "${!disks[@]}"; do
		disk=${disks[session]} count_writes
		marks+=($((writes + 9)))
	done
	for session in "${!disks[@]}"; do
		disk=${disks[session]}
		patience=$((2 * patience)) wait_for has_written "${marks[session]}"
	done
	wait_for has_channels $((2 * sessions))
}

# A ninth initiator, which reads while it is sent away.
start_visitor() {
	initiator_name rxe6 ff
	add_acl "$initiator"
	login from=rxe6 initiator_ext=ff queue_size=8
	round_trip 16
	dd if="$disk" of=/dev/null bs=16K iflag=direct 2>/dev/null &
	reader=$!
}

end_visitor() {
	logout
	wait "$reader" || :
}

visitor_logs_out() {
	start_visitor
	end_visitor
	remove_acl
}

visitor_loses_its_acl() {
	start_visitor
	remove_acl
	end_visitor
}

change_luns() {
	add_lun 1 "$spare"
	for acl in "$tpg"/acls/*; do
		map_lun 1
	done
	remove_directories "$tpg"/acls/*/lun_1 "$tpg/lun/lun_1"
}

reset_lun() {
	sg_reset --device --no-esc "${sgs[RANDOM % sessions]}"
}

reset_host() {
	sg_reset --host --no-esc "${sgs[RANDOM % sessions]}"
}

close_channel() {
	local lines pick

	mapfile -t lines <"$debugfs/channels"
	pick=$((RANDOM % ${#lines[@]}))
	put "$debugfs/close" "$(field id "${lines[pick]}")"
}

toggle_enable() {
	put "$tpg/enable" 0
	put "$tpg/enable" 1
}

toggle_srq() {
	put "$tpg/attrib/use_srq" $((!$(<"$tpg/attrib/use_srq")))
}

replug() {
	remove_device rxe0
	add_device 0
}

set_reconnect_delays() {
	local path

	for path in "$rports"/*; do
		put "$path/reconnect_delay" "$1"
	done
}

# rxe does not recover from "down". ib_srp corrupts its own list of send buffers if it tries to
# reconnect while it cannot resolve the target's address, so it has to wait.
flap_link() {
	set_reconnect_delays off
	set_link 0 down
	set_link 0 up
	replug
	set_reconnect_delays 1
}

# Sets $order to the disturbances, shuffled.
shuffle() {
	local i pick

	order=()
	for i in "${!disturbances[@]}"; do
		pick=$((RANDOM % (i + 1)))
		order[i]=${order[pick]-}
		order[pick]=${disturbances[i]}
	done
}

test_soak() {
	local disks=() sgs=() order count=0 start disturbance

	add_link_pair
	load_driver srpt_srq_size=256
	listen
	add_ramdisk spare 1
	spare=$backstore
	add_slow_disk slow
	export_backstores rxe0 "$backstore"
	put "$tpg/attrib/srp_sq_size" 128
	echo "SEED=${SEED:=1}"
	RANDOM=$SEED
	start_sessions
	settle

	start=$SECONDS
	while ((count < ${#disturbances[@]} || SECONDS - start < ${SOAK_SECONDS:-0})); do
		((count % ${#disturbances[@]})) || shuffle
		disturbance=${order[count++ % ${#disturbances[@]}]}
		echo "$((SECONDS - start)) s: $disturbance"
		mark_log "$disturbance"
		"$disturbance"
		settle
		expect_no_log "$kernel_trouble"
		[[ $disturbance =~ flap_link|replug ]] || expect_no_log 'SRP abort called'
	done
	finish_io
	echo "$count disturbances in $((SECONDS - start)) s"
}

run_cases "$@"
