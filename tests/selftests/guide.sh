#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the shell commands of the administrator's guide, as written and in order.

. "$(dirname "$0")/lib.sh"

# A kernel tree has copies of the pages among the tests.
pages=$selftests
[[ -e $pages/admin-guide.rst ]] || pages=$selftests/../../Documentation
guide=$pages/admin-guide.rst

unit=/etc/systemd/system/srp-login.service
# The guide writes these, and must not overwrite anyone's own.
written=(/srv/disk0.img /mnt/srp /etc/modprobe.d/srp-port.conf /run/srptctl
	/etc/multipath/{bindings,wwids}
	/etc/{target,rtslib-fb-target}/saveconfig.json /var/lib/prometheus/node-exporter/srpt.prom
	"$unit" "${unit%/*}/multi-user.target.wants/${unit##*/}")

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

# The guests have no systemd, so this runs the unit's commands in its place.
boot_the_initiator() {
	systemd-analyze verify --man=no "$unit"
	[[ -L ${written[-1]} ]]
	rmmod ib_srp
	bash -ec "$(sed -n 's/^ExecStart=//p' "$unit")"
	find_host
	find_lun 0
	reconnect_quickly
}

find_both_paths() {
	local port known=()

	for port in "$rports"/*; do
		find_host "${known[@]}"
		known+=("$rports/port-$host:1")
		find_lun 0
		put "$rports/port-$host:1/reconnect_delay" 1
	done
	wait_for grep -qx active/non-optimized /sys/class/scsi_device/*/device/access_state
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
	case $(<"$1") in
	*'TPG='*'/luns" create'*)
		rediscover 1
		;;
	*'srp_daemon -o -c'*)
		expect_match "$(<"$tmp/shown")" "dgid=$GID,"
		;;
	*systemctl*)
		boot_the_initiator
		;;
	*scsi_dh_alua*)
		find_both_paths
		;;
	*add_target* | *'srp_daemon -e -o'*)
		find_host
		find_lun 0
		;;
	*mkfs*)
		expect_equal "$(findmnt -no SOURCE /mnt/srp)" "$disk" "the mounted disk"
		;;
	*sessions*)
		expect_match "$(<"$tmp/shown")" 'backstore: fileio/disk0.*state=live'
		;;
	*umount*)
		wait_for test ! -e "/sys/class/scsi_host/host$host"
		expect_equal "$(debugfs -R 'cat greeting' /srv/disk0.img 2>/dev/null)" hello greeting
		;;
	*'srptctl metrics'*)
		expect_match "$(</var/lib/prometheus/node-exporter/srpt.prom)" 'srpt_lun_commands_total\{'
		;;
	*'srptctl reload'* | *'srptctl switch'*)
		expect_match "$(<"$tmp/shown")" 'driver serves, after'
		round_trip 4
		;;
	*'multipath -ll'*)
		expect_match "$(<"$tmp/shown")" "hwhandler='1 alua'.*prio=50.*prio=10"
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
	export TARGETCLI_HOME=$tmp/targetcli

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
	NETDEV=srpt0 follow general 9
}

test_infiniband() {
	use_adapter mlx5
	add_link 0
	HCA=rxe0 HOST_HCA=rxe6 follow infiniband 3
	round_trip
	cmp -n 64K /srv/disk0.img "$tmp/sent"
}

test_multipath() {
	add_link 0
	add_link 1
	need_programs multipathd udevadm
	/usr/lib/systemd/systemd-udevd --daemon 2>/dev/null
	defer udevadm control --exit
	follow multipath 4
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
