# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# Devices that answer SCSI commands themselves: a target_core_user handler, and scsi_debug.

scsi_debug=/sys/bus/pseudo/drivers/scsi_debug

# add_user_disk NAME [MIB]
# A target_core_user backstore, served by user_disk.py. Also sets $image to its file, $handler to
# the handler's process, and $cdb_log to the file in which that lists the commands it gets.
add_user_disk() {
	local uio

	need_modules target_core_user
	need_programs python3
	image=$tmp/$1.img cdb_log=$tmp/$1.cdbs
	truncate -s "${2:-64}M" "$image"
	: >"$cdb_log"
	backstore=$lio/core/user_0/$1
	mkdir -p "$backstore"
	put "$backstore/control" "dev_size=$((${2:-64} << 20)),hw_max_sectors=2048,nl_reply_supported=-1"
	# LIO would fail the commands of a hung handler after 30 seconds.
	put "$backstore/attrib/cmd_time_out" 0
	put "$backstore/enable" 1
	uio=$(grep -lx "tcm-user/0/$1" /sys/class/uio/*/name)
	uio=${uio%/name}
	# It is no job of the case, since it has to answer until the clean-up removes the backstore.
	handler=$(
		python3 -IS "$selftests/lib/user_disk.py" "${uio##*/}" "$image" "$cdb_log" &>/dev/kmsg &
		echo $!
	)
}

# hang_handler [PROCESS]
# Leaves the commands of a user disk unanswered, until resume_handler or the clean-up.
hang_handler() {
	local process=${1:-$handler}

	defer resume_handler "$process"
	kill -STOP "$process"
	wait_for grep -q '^State:.T' "/proc/$process/status"
}

# resume_handler [PROCESS]
resume_handler() {
	kill -CONT "${1:-$handler}"
}

# load_scsi_debug [PARAMETER...]
# It has no device yet. The clean-up unloads it.
load_scsi_debug() {
	need_modules sd_mod sg
	[[ ! -d /sys/module/scsi_debug ]] || skip "scsi_debug is in use, or built in"
	load_module scsi_debug add_host=0 dev_size_mb=8 delay=0 "$@"
	: >"$tmp/scsi_debug"
}

unload_scsi_debug() {
	[[ -e $tmp/scsi_debug ]] || return 0
	# LIO lets go of a device some time after its backstore is gone.
	wait_for holds /sys/module/scsi_debug/refcnt 0
	rmmod scsi_debug
	rm "$tmp/scsi_debug"
}

has_generic_node() {
	local nodes=("/sys/class/scsi_device/$1/device/scsi_generic"/*)

	((${#nodes[@]})) && sg=/dev/${nodes[0]##*/} && [[ -c $sg ]]
}

# unit_is_ready SG-DEVICE
# The sg_turs of sg3_utils 1.48 sends no command, and reports success.
unit_is_ready() {
	sg_raw "$1" 0 0 0 0 0 0 &>/dev/null
}

# find_generic HOST LUN
# Sets $sg like find_lun, for a device of any type, and takes its unit attentions.
find_generic() {
	wait_for has_generic_node "$1:0:0:$2"
	wait_for unit_is_ready "$sg"
}

# add_scsi_device TYPE
# A scsi_debug device: 0 is a disk, 1 a tape, 5 an optical drive. Sets $local_host and $local_sg.
# shellcheck disable=SC2034 # The tests use $local_sg.
add_scsi_device() {
	local adapters sg

	put "$scsi_debug/ptype" "$1"
	put "$scsi_debug/add_host" 1
	adapters=(/sys/bus/pseudo/devices/adapter*/host*)
	local_host=${adapters[-1]##*host}
	find_generic "$local_host" 0
	local_sg=$sg
}

# add_pscsi NAME TYPE
# A pSCSI backstore on a new scsi_debug device.
add_pscsi() {
	local host disk=/dev/null sg

	need_modules target_core_pscsi
	add_scsi_device "$2"
	host=$local_host
	(($2 != 0)) || find_lun 0
	# LIO allows one SCSI host to each of its HBAs.
	backstore=$lio/core/pscsi_$host/$1
	mkdir -p "$backstore"
	put "$backstore/control" "scsi_host_id=$host,scsi_channel_id=0,scsi_target_id=0,scsi_lun_id=0"
	put "$backstore/udev_path" "$disk"
	put "$backstore/enable" 1
}
