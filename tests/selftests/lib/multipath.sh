# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh sets the rest.
#
# dm-multipath over two paths. A test sources this after lib.sh.

map=srpt_selftest

# add_multipath DISK DISK
# Sets $disk to the result.
add_multipath() {
	need_modules dm_multipath dm_round_robin
	dmsetup create --noudevsync "$map" --table "0 $(blockdev --getsz "$1") multipath \
		1 queue_if_no_path 0 1 1 round-robin 0 2 1 $1 1 $2 1"
	defer dmsetup remove --noudevsync --force --retry "$map"
	# shellcheck disable=SC2034 # The caller uses it.
	disk=/dev/$(dmsetup info --columns --noheadings -o blkdevname "$map")
}

# has_paths STATE STATE
# A is an active path and F a failed one.
has_paths() {
	[[ $(dmsetup status "$map") =~ :[0-9]+\ $1\ .*:[0-9]+\ $2\  ]]
}

# reinstate_path HOST DISK
# Waits for the initiator to reconnect, and then does what multipathd would.
reinstate_path() {
	wait_for holds "$rports/port-$1:1/state" running
	wait_for holds "/sys/block/${2##*/}/device/state" running
	dmsetup message "$map" 0 "reinstate_path $2"
	wait_for_io
}
