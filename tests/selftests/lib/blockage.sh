# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh sets the rest.
#
# Backstores that can be made to block. A test sources this after lib.sh.

# Removes every session, target and backstore, so that what lies under the backstores can go.
release_backstores() {
	logout_all
	clear_target
	remove_backstores
}

thaw() {
	fsfreeze --unfreeze "$1"
}

# freeze DIRECTORY
# Holds up all writes to its file system until "thaw", or else until the clean-up.
freeze() {
	defer thaw_if_frozen "$1"
	fsfreeze --freeze "$1"
}

thaw_if_frozen() {
	thaw "$1" 2>/dev/null || :
}

remove_file_system() {
	release_backstores
	wait_for umount --quiet "$1"
	rm "$1.fs"
}

# add_freezable_file NAME
# A fileio backstore of 4 MiB, on a file system of its own at $tmp/NAME.
add_freezable_file() {
	need_modules loop target_core_file
	mkdir -p "$tmp/$1"
	mkfs.ext4 -q -O ^has_journal "$tmp/$1.fs" 8M >/dev/null
	mount -t ext4 -o loop "$tmp/$1.fs" "$tmp/$1"
	defer remove_file_system "$tmp/$1"
	truncate -s 4M "$tmp/$1/file"
	add_backstore fileio "$1" "fd_dev_name=$tmp/$1/file,fd_dev_size=$((4 << 20))"
}

resume_map() {
	dmsetup resume --noudevsync "$1"
}

# suspend_map MAP
# Holds up all I/O of a device-mapper disk until "resume_map", or else until the clean-up.
suspend_map() {
	defer resume_map "$1"
	dmsetup suspend --noudevsync "$1"
}

remove_map() {
	release_backstores
	dmsetup remove --noudevsync --retry "$1"
	losetup --detach "$2"
	rm "$tmp/$1.disk"
}

# add_suspendable_disk NAME
# An iblock backstore on a device-mapper disk of 64 MiB. Also sets $map to the name of that.
add_suspendable_disk() {
	local loop

	map=srpt_$1
	need_modules loop dm_mod
	truncate -s 64M "$tmp/$map.disk"
	loop=$(losetup --find --show "$tmp/$map.disk")
	dmsetup create --noudevsync "$map" --table "0 $((64 << 11)) linear $loop 0"
	defer remove_map "$map" "$loop"
	add_iblock "$1" "/dev/$(dmsetup info --columns --noheadings -o blkdevname "$map")"
}

# For a test that uses lib/protocol.sh: the LUN that srp-initiator suspends.
add_suspendable_lun() {
	add_suspendable_disk mapped
	add_lun 20 "$backstore"
	export SRP_MAP=$map
	# For a case that was interrupted. This has to come before any backstore is removed.
	defer resume_map "$map"
	defer thaw_if_frozen "$gate"
}

# Whether a write sleeps in a frozen file system.
a_write_is_frozen() {
	grep -qs percpu_rwsem_wait /proc/[0-9]*/wchan
}
