#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Verified I/O on 17 channels, while the target is disturbed in a seeded order.
#
#   SOAK_SECONDS  how long to go on; each disturbance happens at least once (default: 0)
#   SOAK_ONLY     the disturbances to choose from (default: see below)
#   SEED          the seed, which is printed (default: 1)

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blockage.sh"

disturbances=(visitor_loses_its_acl change_luns reset_lun close_channel toggle_enable toggle_srq
	flap_link freeze_lun suspend_lun time_out_beside)
# The shortest run leaves out those that are slow, or that are part of another.
if ((${SOAK_SECONDS:-0})); then
	disturbances+=(visitor_logs_out reset_host replug time_out_frozen time_out_suspended)
fi
[[ ! ${SOAK_ONLY-} ]] || read -ra disturbances <<<"$SOAK_ONLY"
sessions=8

# admit INITIATOR-EXT
# Sets $acl to a new ACL with only LUN 0.
admit() {
	initiator_name rxe6 "$1"
	acl=$tpg/acls/$initiator
	mkdir "$acl"
	map_lun 0
}

# Eight initiators with two channels each. They are on rxe6, and so outlive the target's device.
start_sessions() {
	local session cpu cpus jobs=()

	cpus=$(nproc)
	for ((session = 0; session < sessions; session++)); do
		admit "$session"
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

# One more initiator, with one channel, whose blocks are checked against their history. It shares
# LUN 0 with the others, and has three LUNs that can block. The last of those is idle.
start_historian() {
	local lun

	add_freezable_file busy
	add_lun 2 "$backstore"
	add_suspendable_disk mapped
	add_lun 3 "$backstore"
	add_freezable_file idle
	add_lun 4 "$backstore"
	initiator_name rxe6 ee
	add_acl "$initiator"
	try_login from=rxe6 initiator_ext=ee queue_size=8
	reconnect_quickly
	historian_host=$host historian_name=$initiator
	for lun in 0 2 3; do
		find_lun "$lun"
		histories[lun]=$disk
		set_timeout "$lun" $((patience / 4))
	done
	find_lun 4
	idle_sg=$sg
	rm -f "$tmp/stop"
	srp-initiator history-of 128 "$tmp/stop" "${histories[@]}" &
	historian=$!
}

# set_timeout LUN SECONDS
set_timeout() {
	put "/sys/class/scsi_device/$historian_host:0:0:$1/device/timeout" "$2"
}

has_progressed() {
	kill -0 "$historian" 2>/dev/null || fail "the check of the history has ended"
	has_written "$1"
}

# await_writes COUNT DISK...
# Waits until each disk has completed that many more writes.
await_writes() {
	local disk
	local -A marks

	for disk in "${@:2}"; do
		count_writes
		marks[$disk]=$((writes + $1))
	done
	for disk in "${@:2}"; do
		patience=$((2 * patience)) wait_for has_progressed "${marks[$disk]}"
	done
}

# Waits until every session is connected and has written again.
settle() {
	await_writes 9 "${disks[@]}"
	await_writes 1 "${histories[@]}"
	wait_for has_channels $((2 * sessions + 1))
}

# Yet another initiator, which reads while it is sent away.
start_visitor() {
	admit ff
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
	[[ $link != infiniband ]] || wait_for is_active 1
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
	[[ $link == infiniband ]] || replug
	set_reconnect_delays 1
}

# The channel's other LUNs go on meanwhile.
freeze_lun() {
	freeze "$tmp/busy"
	wait_for a_write_is_frozen
	await_writes 2 "${histories[0]}" "${histories[3]}"
	thaw "$tmp/busy"
}

suspend_lun() {
	suspend_map "$map"
	await_writes 2 "${histories[0]}" "${histories[2]}"
	resume_map "$map"
}

historian_has_reconnected() {
	(($(grep -c "initiator=$historian_name" "$debugfs/channels") > 1))
}

# set_deadline SECONDS|off
# With 0, a time-out leads to a new login at once. Otherwise an abort and a LUN reset fail first.
set_deadline() {
	put "/sys/class/scsi_host/host$historian_host/eh_deadline" "$1"
}

# Each unit attention that the LUN has collected ends one write before it reaches the file.
idle_write_is_stuck() {
	expect_failure sg_raw --timeout 1 --send 512 --infile /dev/zero "$idle_sg" 2a 0 0 0 0 0 0 0 1 0
	a_write_is_frozen
}

# A write to the idle LUN times out, and is not repeated. The other LUNs' commands are, and newer
# writes follow them before the old channel can end.
time_out_beside() {
	local lun

	set_deadline 0
	for lun in "${!histories[@]}"; do
		set_timeout "$lun" 2
	done
	freeze "$tmp/idle"
	wait_for idle_write_is_stuck
	for lun in "${!histories[@]}"; do
		set_timeout "$lun" $((patience / 4))
	done
	wait_for historian_has_reconnected
	await_writes 6 "${histories[@]}"
	thaw "$tmp/idle"
	set_deadline off
}

# time_out LUN BLOCK UNBLOCK NAME
# A command of that LUN times out, and is repeated on a new channel while the old one still has it.
time_out() {
	set_timeout "$1" 2
	# The next command has that time-out.
	await_writes 1 "${histories[$1]}"
	"$2" "$4"
	wait_for logged "host$historian_host: SRP abort called"
	set_timeout "$1" $((patience / 4))
	wait_for historian_has_reconnected
	await_writes 2 "${histories[0]}"
	"$3" "$4"
}

time_out_frozen() {
	time_out 2 freeze thaw "$tmp/busy"
}

time_out_suspended() {
	time_out 3 suspend_map resume_map "$map"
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
	local disks=() sgs=() histories=() order count=0 start disturbance

	add_link_pair
	load_driver srpt_srq_size=256
	listen
	add_ramdisk spare 1
	spare=$backstore
	add_slow_disk slow
	export_backstores rxe0 "$backstore"
	# On the test adapter, that was for the first session's initiator.
	remove_acl
	put "$tpg/attrib/srp_sq_size" 128
	echo "SEED=${SEED:=1}"
	RANDOM=$SEED
	start_historian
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
		[[ $disturbance =~ flap_link|replug|time_out ]] || expect_no_log 'SRP abort called'
	done
	finish_io
	touch "$tmp/stop"
	wait "$historian"
	echo "$count disturbances in $((SECONDS - start)) s"
}

run_cases "$@"
