#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: measure.sh DIRECTORY "RUN..." PART...
#
# The guest's half of scripts/bench. Each RUN is c-N, rust-N or nvmet-N, and leaves the raw results
# of each PART in DIRECTORY/PART/RUN/.

# shellcheck source=../selftests/lib.sh
. "$(dirname "$0")/../selftests/lib.sh"
# shellcheck source=../selftests/lib/blockage.sh
. "$selftests/lib/blockage.sh"

bench=$(realpath "$(dirname "$0")")
# shellcheck source=nvmet.sh
. "$bench/nvmet.sh"
# shellcheck source=count.sh
. "$bench/count.sh"

workloads=$bench/workloads.fio
small_io=(--section=read-4k --section=write-4k)

# Logins are timed in groups of this size.
group=8

# run_fio NAME RUNTIME [FIO-OPTION...]
run_fio() {
	DISK=$disk RUNTIME=$2 "${profiler[@]}" fio --eta=never --output-format=json \
		--output="$out/$1.json" "${@:3}" "$workloads"
}

export_null_blk() {
	add_null_blk null size=65536 max_sectors=2048
	export_backstores rxe0 "$backstore"
}

# tune_queue DIRECTORY
tune_queue() {
	put "$1/nomerges" 2
	# These two make the cost of a write swing by a third from one run to the next.
	put "$1/scheduler" none
	put "$1/wbt_lat_usec" 0
}

# Makes each request of fio one command.
tune_disk() {
	allow_large_requests
	tune_queue "/sys/block/${disk##*/}/queue"
}

# Logs in with the default queues of ib_srp.
log_in() {
	login queue_size=64 "ch_count=$(nproc)" max_sect=2048
	tune_disk
}

part_iops() {
	add_fileio file 16
	dd if=/dev/zero of="$image" bs=1M count=16 conv=notrunc status=none
	export_backstores rxe0 "$backstore"
	log_in
	run_fio fileio 200ms "${small_io[@]}"
	logout
	clear_target

	export_null_blk
	log_in
	run_fio null 300ms
	logout

	# This comes last, because ib_srpt cannot safely turn it off again.
	put "$tpg/attrib/use_srq" 1
	log_in
	run_fio srq 200ms "${small_io[@]}"
}

# Sets $busy to the nanoseconds for which any task has run, once deferred work is done.
read_busy_time() {
	local fields

	pause 0.2
	while read -ra fields; do
		[[ ${fields[0]} != cpu0 ]] || busy=${fields[7]}
	done </proc/schedstat
}

# Prints the free bytes, with those that the CPUs' page lists hold.
free_memory() {
	pause 10
	awk -v size="$(getconf PAGESIZE)" '$1 == "count:" || $1 $2 == "pagesfree" { pages += $NF }
		END { printf "%.0f\n", pages * size }' /proc/zoneinfo
}

# Adds channels, each from an initiator of its own, until there are COUNT.
grow_to() {
	local string="id_ext=$guid,ioc_guid=$guid,dest=${ipv4[0]}:$cm_port,ch_count=1,queue_size=4"

	while ((channels < $1)); do
		channels=$((channels + 1))
		put /sys/class/infiniband_srp/srp-rxe0-1/add_target "$string,initiator_ext=$channels"
	done
}

has_disks() {
	disks=(/sys/class/scsi_disk/*/device/block/*)
	((${#disks[@]} == channels))
}

# Finds each channel's LUN, and reads from all of them in turn.
measure_commands() {
	local path disks IFS=:

	for path in /sys/class/scsi_host/host*; do
		put "$path/scan" '0 0 0'
	done
	wait_for has_disks
	disks=("${disks[@]/#*\//\/dev\/}")
	pause 1
	disk=${disks[*]} run_fio "$channels" 400ms --section=read-4k-depth-1
}

# Exports a LUN to 160 initiators.
export_to_many() {
	local count acls=() scan_type=/sys/module/scsi_mod/parameters/scan

	export_null_blk
	for count in {1..160}; do
		initiator_name rxe0 "$count"
		acls+=("$tpg/acls/$initiator")
	done
	mkdir "${acls[@]}" "${acls[@]/%//lun_0}"
	# One process, where ln would take one for each link.
	perl -e '$lun = shift; symlink $lun, "$_/lun_0/lun" or die "$_: $!" for @ARGV' \
		"$tpg/lun/lun_0" "${acls[@]}"
	service_guid
	load_initiator
	# A login is timed without the search for LUNs that would follow it.
	printf manual >$scan_type
	defer sh -c "printf async >$scan_type"
}

part_channels() {
	local channels=0 count start

	export_to_many
	grow_to 1
	measure_commands
	for count in 16 160; do
		grow_to $((count - group))
		read_busy_time
		start=$busy
		grow_to "$count"
		read_busy_time
		put "$out/$count.login" $(((busy - start) / group))
		measure_commands
		free_memory >"$out/$count.free"
	done
}

part_latency() {
	local channels=0

	export_null_blk
	log_in
	workloads=$bench/latency.fio run_fio alone '' --section=single
	workloads=$bench/latency.fio run_fio deep '' --section=single --section=deep
	logout
	clear_target
	remove_backstores

	export_to_many
	grow_to 160
	measure_commands
	workloads=$bench/latency.fio run_fio idle '' --section=paced
}

part_fragmented() {
	local profiler=(python3 -IS "$bench/fragment.py" "$tmp/ramfs")

	export_null_blk
	log_in
	mount --mkdir -t ramfs none "$tmp/ramfs"
	defer umount "$tmp/ramfs"
	run_fio null 500ms --section=write-128k --section=write-1m
}

# add_slow_file [MILLISECONDS READ-AHEAD-KIB]
# A file of 256 MiB as a fileio backstore, on ext4 on a disk that takes 4 ms for each request.
add_slow_file() {
	local config=/sys/kernel/config/nullb/slow setting

	[[ -d /sys/module/null_blk ]] || modprobe null_blk nr_devices=0
	mkdir "$config" "$tmp/slow"
	for setting in size=512 memory_backed=1 irqmode=2 "completion_nsec=${1:-4}000000" \
		hw_queue_depth=128 power=1; do
		put "$config/${setting%=*}" "${setting#*=}"
	done
	defer rmdir "$config" "$tmp/slow"
	# Nothing is left for the file system to do in the background.
	mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 -N 64 /dev/slow
	mount /dev/slow "$tmp/slow"
	defer wait_for umount --quiet "$tmp/slow"
	defer release_backstores
	# Reading a hole would not reach the disk.
	dd if=/dev/zero of="$tmp/slow/file" bs=8M count=32 oflag=direct conv=fsync status=none
	(($# < 2)) || put /sys/block/slow/queue/read_ahead_kb "$2"
	need_modules target_core_file
	add_backstore fileio slow "fd_dev_name=$tmp/slow/file,fd_dev_size=$((256 << 20))"
}

# run_cold WORKLOAD
run_cold() {
	dd if="$tmp/slow/file" iflag=nocache count=0 status=none
	run_fio "$1" '' "--section=$1"
}

# Leaves no result if the reads wait for the thaw.
read_beside_a_frozen_lun() {
	local frozen_sg=$sg writer reader second

	find_lun 1
	tune_disk
	run_fio alone '' --section=single-reads
	freeze "$tmp/slow"
	sg_raw --timeout "$patience" --send 512 --infile /dev/zero "$frozen_sg" \
		2a 0 0 0 0 0 0 0 1 0 2>/dev/null &
	writer=$!
	wait_for a_write_is_frozen
	run_fio beside '' --section=single-reads &
	reader=$!
	for ((second = 0; second < 10; second++)); do
		pause 1
		kill -0 "$reader" 2>/dev/null || break
	done
	thaw "$tmp/slow"
	wait "$writer"
	wait "$reader"
	((second < 10)) || rm "$out/beside.json"
}

part_slow() {
	local workloads=$bench/slow.fio name file

	add_slow_file
	file=$backstore
	add_null_blk null
	export_backstores rxe0 "$file" "$backstore"
	log_in
	for name in {random,sequential}-{read,write}; do
		run_cold "$name"
	done
	for name in local-random-{read,write}; do
		disk=$tmp/slow/file run_cold "$name"
	done
	read_beside_a_frozen_lun
}

# The disk is slower here, so that the one CPU is not what the hosts wait for. Without
# read-ahead, each read reaches it.
part_fair() {
	local workloads=$bench/fair.fio number name
	local -A sections=([alone]=quiet [one]=busy-1 [four]='busy-1 busy-2 busy-3 busy-4')

	add_slow_file 20 0
	export_backstores rxe0 "$backstore"
	for number in 1 2 3 4 5; do
		login_as "$number" queue_size=130
		tune_disk
		export "BUSY$number=$disk"
	done
	sections[beside]="quiet ${sections[four]}"
	for name in "${!sections[@]}"; do
		dd if="$tmp/slow/file" iflag=nocache count=0 status=none
		# shellcheck disable=SC2046,SC2086 # Each is one word.
		run_fio "$name" '' $(printf ' --section=%s' ${sections[$name]})
	done
}

part_wall() {
	export_null_blk
	log_in
	run_fio null 1s "${small_io[@]}" --section=read-128k --section=write-128k
}

directory=$1 runs=$2 out=$tmp/out profiler=()
strict
prepare_machine
for part in "${@:3}"; do
	for run in $runs; do
		[[ $run != nvmet-* || $part =~ ^(fabric|nvme)$ ]] || continue
		echo "    $part: $run"
		[[ $run == rust-* ]] && driver=${SRPT_DRIVER:-ib_srpt_rs} || driver=ib_srpt
		mkdir -p "$out" "$directory/$part/$run"
		start_driver
		"part_$part"
		clean_up
		# The shared directory is slow.
		cp "$out"/* "$directory/$part/$run"
		rm -r "$out"
	done
done
touch "$directory/finished"
