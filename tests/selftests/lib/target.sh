# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# The target's side: the driver, LIO's backstores, and the configfs tree. A function that creates
# something leaves its path in a variable, and later ones work on that.

driver=${SRPT_DRIVER:-ib_srpt_rs}
lio=/sys/kernel/config/target
srpt=$lio/srpt
cm_port=5555
debugfs=/sys/kernel/debug/ib_srpt_rs

# load_driver [PARAMETER...]
load_driver() {
	load_module "$driver" "$@"
	mkdir "$srpt"
}

# Unloads whichever SRP target driver is there, unless it is built in.
unload_driver() {
	local module

	[[ ! -d $srpt ]] || rmdir "$srpt"
	for module in ib_srpt_rs ib_srpt; do
		[[ ! -e /sys/module/$module/initstate ]] || rmmod "$module"
	done
}

# listen [PORT]
listen() {
	put "$srpt/discovery_auth/rdma_cm_port" "${1:-$cm_port}"
}

# Sets $guid to the service GUID, as 16 digits.
service_guid() {
	guid=$(<"/sys/module/$driver/parameters/srpt_service_guid")
	guid=${guid#0x}
}

# add_backstore PLUGIN NAME CONTROL
# Sets $backstore.
add_backstore() {
	backstore=$lio/core/$1_0/$2
	mkdir -p "$backstore"
	put "$backstore/control" "$3"
	put "$backstore/wwn/vpd_unit_serial" "srpt-$2"
	put "$backstore/enable" 1
}

# add_fileio NAME [MIB]
# Also sets $image to the backing file, which is kept if it exists.
add_fileio() {
	image=$tmp/$1.img
	need_modules target_core_file
	add_backstore fileio "$1" "fd_dev_name=$image,fd_dev_size=$((${2:-64} << 20))"
	truncate -s "${2:-64}M" "$image"
}

# add_ramdisk NAME [MIB]
add_ramdisk() {
	local page_kib

	page_kib=$(awk '/^KernelPageSize:/ { print $2; exit }' /proc/self/smaps)
	add_backstore rd_mcp "$1" "rd_pages=$(((${2:-16} << 10) / page_kib))"
}

# add_iblock NAME DEVICE
add_iblock() {
	need_modules target_core_iblock
	add_backstore iblock "$1" "udev_path=$2"
}

# add_null_blk NAME [ATTRIBUTE=VALUE...]
# An iblock backstore on a 64 MiB null_blk disk. Also sets $image to that disk.
add_null_blk() {
	local config=/sys/kernel/config/nullb/srpt_$1 setting

	[[ -d /sys/module/null_blk ]] || load_module null_blk nr_devices=0
	mkdir "$config"
	for setting in size=64 "${@:2}" power=1; do
		put "$config/${setting%%=*}" "${setting#*=}"
	done
	image=/dev/srpt_$1
	add_iblock "$1" "$image"
}

# add_slow_disk NAME
# A null_blk backstore that keeps its data and takes 20 ms a command, so some are always in it.
add_slow_disk() {
	add_null_blk "$1" memory_backed=1 irqmode=2 completion_nsec=20000000
}

# remove_all COMMAND [PATH...]
remove_all() {
	(($# == 1)) || "$@"
}

remove_backstores() {
	local path stores=() groups=()

	for path in "$lio"/core/*_*/*/alua/*/; do
		[[ $path == */default_tg_pt_gp/ ]] || groups+=("$path")
	done
	for path in "$lio"/core/*_*/*/enable; do
		stores+=("${path%/*}")
	done
	remove_all rmdir "${groups[@]}" "${stores[@]}" "$lio"/core/*_*/ /sys/kernel/config/nullb/srpt_*
	remove_all rm "$tmp"/*.img
}

# add_tpg TARGET-NAME [TPG-NAME]
# Sets $tpg.
add_tpg() {
	tpg=$srpt/$1/${2:-tpgt_1}
	mkdir -p "$tpg"
}

# add_lun NUMBER BACKSTORE
add_lun() {
	mkdir "$tpg/lun/lun_$1"
	ln -s "$2" "$tpg/lun/lun_$1/backstore"
}

# map_lun NUMBER
map_lun() {
	mkdir "$acl/lun_$1"
	ln -s "$tpg/lun/lun_$1" "$acl/lun_$1/lun"
}

# add_acl NAME
# Sets $acl, and maps every LUN of $tpg.
add_acl() {
	local lun

	acl=$tpg/acls/$1
	mkdir "$acl"
	for lun in "$tpg"/lun/lun_*; do
		map_lun "${lun##*_}"
	done
}

# remove_directories [DIRECTORY...]
# Removes configfs directories, and first the links in them.
remove_directories() {
	local directory path links=()

	for directory; do
		for path in "$directory"/*; do
			[[ ! -L $path ]] || links+=("$path")
		done
	done
	remove_all rm "${links[@]}"
	remove_all rmdir "$@"
}

# remove_acl [PATH]
remove_acl() {
	remove_directories "${1:-$acl}"/lun_* "${1:-$acl}"
}

# initiator_name DEVICE [INITIATOR-EXT]
# Sets $initiator to the port ID with which ib_srp logs in from DEVICE: "0x" and 32 digits.
initiator_name() {
	port_gid "$1"
	printf -v initiator '0x%016x%s' "0x${2:-0}" "${gid:16}"
}

# export_backstores DEVICE BACKSTORE...
# Enables a target on DEVICE, with LUNs from 0 up and an ACL for the initiator on its link.
export_backstores() {
	local store lun=0

	initiator_name "${1/rxe0/$initiator_device}"
	port_gid "$1"
	add_tpg "0x$gid"
	for store in "${@:2}"; do
		add_lun $((lun++)) "$store"
	done
	add_acl "$initiator"
	put "$tpg/enable" 1
}

# Removes every target.
clear_target() {
	local path tpgs=() targets=()

	for path in "$srpt"/*/*/enable; do
		tpgs+=("${path%/*}")
	done
	for path in "$srpt"/*/fabric_statistics; do
		targets+=("${path%/*}")
	done
	remove_directories "$srpt"/*/*/{acls/*/lun_*,acls/*,lun/lun_*} "${tpgs[@]}" "${targets[@]}"
}

# has_channels COUNT
# Whether the Rust driver has that many channels, in any state.
has_channels() {
	local lines

	mapfile -t lines <"$debugfs/channels"
	((${#lines[@]} == $1))
}

# refusals_of DEVICE
# Prints the Rust driver's line of refusal counts for the device's first port.
refusals_of() {
	grep "^port=$1/1 " "$debugfs/refusals"
}

# field NAME LINE
# Prints the value of NAME=VALUE in one of the driver's status lines.
field() {
	expect_match " $2" " $1=([^[:space:]]*)"
	echo "${BASH_REMATCH[1]}"
}
