#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the shell commands of the administrator's guide, as written and in order.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/srptctl.sh"

# A kernel tree has copies of the pages among the tests.
pages=$selftests
[[ -e $pages/admin-guide.rst ]] || pages=$selftests/../../Documentation
guide=$pages/admin-guide.rst

# The guide writes these too, and must not overwrite anyone's own.
written=(/srv/disk0.img /mnt/srp /etc/multipath/{bindings,wwids,conf.d})

# Puts each "sh" block in a file of its own. Two sections are sequences apart.
extract_blocks() {
	awk -v directory="$tmp" '
		/^==/ { sequence = "general" }
		/^==/ && previous == "On InfiniBand" { sequence = "infiniband" }
		/^==/ && previous ~ /^Two ports/ { sequence = "multipath" }
		{ previous = $0 }
		$0 == ".. code-block:: sh" { file = sprintf("%s/%s%02d", directory, sequence, ++n); next }
		/^[^ ]/ { file = "" }
		file { print substr($0, 4) >file }' "$guide" "$pages/operation.rst"
}

# ssh HOST COMMAND...
# The target is this machine.
ssh() {
	"${@:2}"
}

find_both_paths() {
	local port known=()

	for port in "$rports"/*; do
		find_host "${known[@]}"
		known+=("$rports/port-$host:1")
		find_lun 0
		put "$rports/port-$host:1/reconnect_delay" 1
	done
	udevadm settle
}

start_multipathd() {
	disk=/dev/$(dmsetup info --columns --noheadings -o blkdevname --select 'uuid=~^mpath')
	multipathd -d -s &>/dev/null &
	defer multipath -F
	start_io --bsrange=4k-16k --iodepth=4 --thinktime=40ms --thinktime_blocks=4 --verify_backlog=4
}

# has_good_paths COUNT
has_good_paths() {
	[[ $(dmsetup status --target multipath | grep -oE ':[0-9]+ A ' | wc -l) == "$1" ]]
}

# Does between two blocks what a reader would: waits for the result, and looks at it.
review() {
	# shellcheck disable=SC2016 # The text is the guide's.
	case $(<"$1") in
	*'--to "$GUID"'*)
		rediscover 1
		;;
	*'--to "$HOSTS"'*)
		find_both_paths
		expect_match "$(<"$tmp/shown")" 'wwn-0x[0-9a-f]* \(dm-'
		;;
	*host-setup*)
		systemd-analyze verify --man=no /etc/systemd/system/multi-user.target.wants/srpt-host@*
		;&
	*'srp_daemon -e -o'*)
		find_host
		find_lun 0
		;;
	*mkfs*)
		expect_equal "$(findmnt -no SOURCE /mnt/srp)" "$disk" "the mounted disk"
		;;
	*sessions*)
		expect_match "$(<"$tmp/shown")" 'disk0 \(LUN 0.*backstore: fileio/disk0'
		;;
	*umount*)
		wait_for has_channels 0
		;;
	*unexport*)
		expect_equal "$(debugfs -R 'cat greeting' /srv/disk0.img 2>/dev/null)" hello greeting
		# The next page goes on with a disk.
		# shellcheck disable=SC2153 # It is one of the page's variables.
		srptctl export /srv/disk0.img --to "$HOST" >/dev/null
		srptctl host-setup | sh >/dev/null
		find_host
		find_lun 1
		reconnect_quickly
		;;
	*'srptctl metrics'*)
		expect_match "$(<"$tmp/shown")" 'srpt_lun_commands_total\{'
		;;
	*'srptctl reload'* | *'srptctl switch'*)
		expect_match "$(<"$tmp/shown")" 'driver serves, after'
		round_trip 4
		;;
	*rescan*)
		wait_for grep -qx active/non-optimized /sys/class/scsi_device/*/device/access_state
		multipath -r
		expect_match "$(multipath -ll)" "hwhandler='1 alua'.*prio=50.*prio=10"
		start_multipathd
		;;
	*'srptctl drain'*)
		wait_for has_good_paths 1
		wait_for_io
		;;
	*'srptctl resume'*)
		wait_for has_good_paths 2
		wait_for_io
		finish_io
		;;
	*) return 0 ;;
	esac
	reviews=$((reviews + 1))
}

# follow SEQUENCE REVIEWS
follow() {
	local path block reviews=0

	for path in "${written[@]}"; do
		[[ ! -e $path ]] || fail "$path exists"
	done
	defer rm -rf "${written[@]}"
	defer eval '! mountpoint -q /mnt/srp || umount /mnt/srp'
	need_dbus
	# udev would load these.
	need_modules sd_mod sg
	start_tools
	start_host

	extract_blocks
	for block in "$tmp/$1"*; do
		# shellcheck source=/dev/null
		. "$block" >"$tmp/shown"
		review "$block"
	done
	expect_equal "$reviews" "$2" "the number of steps checked"
}

test_commands() {
	add_link 0
	remove_device rxe0
	NETDEV=srpt0 HOST=fe80::ff:fe00:1 TARGET=target follow general 9
}

test_infiniband() {
	use_adapter mlx5
	add_link 0
	GUID=$(ibstat -p rxe6 | head -n 1) HCA=rxe0 HOST_HCA=rxe6 follow infiniband 2
	round_trip
	cmp -n 64K /srv/disk0.img "$tmp/sent"
}

test_multipath() {
	add_link 0
	add_link 1
	need_programs multipathd udevadm
	/usr/lib/systemd/systemd-udevd --daemon 2>/dev/null
	defer udevadm control --exit
	HOSTS=${ipv4[0]},${ipv4[1]} follow multipath 4
}

test_troubleshooting_quotes_the_driver() {
	local quotes quote

	mapfile -t quotes < <(sed -n '/^Troubleshooting/,$s/^   \* - ``\(.*\)``$/\1/p' "$guide")
	((${#quotes[@]})) || fail "the guide quotes no log line"
	xzcat --force "$(modinfo -n "$driver")" >"$tmp/module"
	for quote in "${quotes[@]}"; do
		grep -qaF -- "$quote" "$tmp/module" || fail "the driver never says '$quote'"
	done
}

run_cases "$@"
