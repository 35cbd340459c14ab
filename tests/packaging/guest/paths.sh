#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: paths.sh prepare|reservation|await_paths|queueing|served_by NODE|never_served_by NODE
#
# The initiator's half of failover.sh, beside load.sh.
set -euo pipefail

prepare() {
	local lun wwid

	for lun in 0 1; do
		wwid=$(sort -u /sys/class/scsi_device/*:0:0:10$lun/device/wwid)
		ln -s "/dev/disk/by-id/wwn-0x${wwid#naa.}" /etc/lun$lun
	done
	udevadm settle
	mkfs.ext4 -q /etc/lun1
	echo '/etc/lun1 /mnt ext4 noauto' >>/etc/fstab
	mount /mnt
	# Write Exclusive: if the key went to another host or port, the history's writes would fail.
	reservation >/dev/null
	sg_persist -n --out --register --param-sark=abc1 --param-aptpl /etc/lun0
	sg_persist -n --out --reserve --param-rk=abc1 --prout-type=1 /etc/lun0
}

reservation() {
	until sg_turs /etc/lun0 &>/dev/null; do sleep 0.5; done
	sg_persist -n --read-keys /etc/lun0
	sg_persist -n --read-reservation /etc/lun0
}

await_paths() {
	local states=(/sys/class/scsi_device/*:0:0:10[01]/device/{,access_}state)

	until [[ $(cat "${states[@]}" | sort | xargs) =~ ^(active/optimized ){2}(running ){4}standby\ standby$ ]]; do
		sleep 1
	done
}

# Prints for each disk whether multipath holds its I/O for ever.
queueing() {
	until multipathd show daemon | grep -qE 'idle|running'; do sleep 0.5; done
	multipathd show maps raw format %Q | tr -d ' '
}

# served_by NODE
# Prints which of a read and a write succeed on the history's path through that node, past multipath.
served_by() {
	local -A ends=([alpha]=02 [beta]=03)
	local host path

	host=$(grep -l "${ends[$1]}\$" /sys/class/scsi_host/host*/ioc_guid | tr -dc 0-9)
	path=/dev/$(ls "/sys/class/scsi_device/$host:0:0:100/device/block")
	[[ -b $path ]]
	# Each attempt takes a unit attention.
	for _ in 1 2 3; do sg_raw "$path" 0 0 0 0 0 0 &>/dev/null && break; done
	! sg_raw -r 512 "$path" 28 0 0 0 8 0 0 0 1 0 &>/dev/null || echo read
	! sg_raw -s 512 -i /dev/zero "$path" 2a 0 0 0 8 0 0 0 1 0 &>/dev/null || echo write
}

# never_served_by NODE
# Tries until /run/vm/enough exists.
never_served_by() {
	local served attempts=0

	until [[ -e /run/vm/enough ]]; do
		served=$(served_by "$1")
		[[ ! $served ]] || { echo "$1 has served: $served" && exit 1; }
		attempts=$((attempts + 1))
		sleep 1
	done
	((attempts > 0))
}

"$@"
