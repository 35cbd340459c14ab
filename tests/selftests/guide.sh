#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the shell commands of the administrator's guide, as written and in order.

. "$(dirname "$0")/lib.sh"

# A kernel tree has a copy of the guide among the tests.
guide=$selftests/admin-guide.rst
[[ -e $guide ]] || guide=$selftests/../../Documentation/admin-guide.rst

# The guide writes these, and must not overwrite anyone's own.
written=(/srv/disk0.img /mnt/srp /etc/modprobe.d/srp-port.conf
	/etc/{target,rtslib-fb-target}/saveconfig.json)

# Puts each "sh" block in a file of its own. Those for InfiniBand are a sequence apart.
extract_blocks() {
	awk -v directory="$tmp" '
		/^==/ { sequence = previous == "On InfiniBand" ? "infiniband" : "general" }
		{ previous = $0 }
		$0 == ".. code-block:: sh" { file = sprintf("%s/%s%02d", directory, sequence, ++n); next }
		/^[^ ]/ { file = "" }
		file { print substr($0, 4) >file }' "$guide"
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
	*'rmmod ib_srpt_rs'*)
		[[ ! -e $debugfs ]]
		driver=ib_srpt login
		logout
		;;
	*'rmmod ib_srpt'*)
		login
		has_channels 1
		logout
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
	NETDEV=srpt0 follow general 6
}

test_infiniband() {
	use_adapter mlx5
	add_link 0
	HCA=rxe0 HOST_HCA=rxe6 follow infiniband 3
	round_trip
	cmp -n 64K /srv/disk0.img "$tmp/sent"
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
