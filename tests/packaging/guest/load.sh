#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: load.sh start|stop|check_files|paths_are_back|reserve KEY|lun_state
#
# The initiator's half of machines.sh. The history checker writes to LUN 0, and files.py to LUN 1.
set -euo pipefail

files=$(realpath "$(dirname "$0")/files.py")

# paths_of LUN
paths_of() {
	find /sys/class/scsi_device/*:0:0:"$1"/device/block -mindepth 1 -maxdepth 1 -printf '/dev/%f\n' | sort
}

start() {
	rm -f /run/{stop,history}
	systemd-run --quiet --unit history --property StandardOutput=file:/run/history \
		--property After=remote-fs.target /run/vm/srp-initiator history-of 0 /run/stop /etc/lun0
	systemd-run --quiet --unit files --property RequiresMountsFor=/mnt "$files" write /mnt /run/vm/synced
}

stop() {
	systemctl is-active history files | paste -s | grep -x $'active\tactive'
	touch /run/stop
	systemctl stop files
	until [[ -s /run/history ]]; do sleep 0.2; done
	cat /run/history
	grep -qE ' [1-9][0-9]* checks, 0 failed writes$' /run/history
	check_files
}

check_files() {
	umount /mnt
	e2fsck -fn /etc/lun1
	mount /mnt
	"$files" check /mnt /run/vm/synced
}

paths_are_back() {
	[[ -d /sys/class/infiniband/rxe1 ]] || return 0
	until [[ $(multipathd show paths raw format '%t %T' | grep -cE '^active +ready') == 4 ]]; do
		sleep 1
	done
}

# await_ready PATH
# It may have several unit attentions, or still be reset for a command that the target's end took.
await_ready() {
	until sg_turs "$1" &>/dev/null; do sleep 0.5; done
}

# With APTPL, and held by all registrants.
reserve() {
	local path

	for path in $(paths_of 0); do
		await_ready "$path"
		sg_persist -n --out --register-ignore --param-sark="$1" --param-aptpl "$path"
	done
	sg_persist -n --out --reserve --param-rk="$1" --prout-type=7 "$path"
}

lun_state() {
	local path

	for path in $(paths_of 0) $(paths_of 1); do
		await_ready "$path"
		sg_vpd --page=di_lu "$path"
		sg_persist -n --read-keys "$path"
		sg_persist -n --read-reservation "$path"
		sg_rtpg --decode "$path" | grep -E 'group id|access state'
	done | sed 's/generation=0x[0-9a-f]*//'
}

"$@"
