#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Every way to end a channel, with I/O in flight. No acknowledged write may be lost.

. "$(dirname "$0")/lib.sh"

record=$((12 << 10))
first_record=256

writer_has_begun() {
	local position

	read -r _ position <"/proc/$writer/fdinfo/1"
	((position >= (first_record + 2) * record))
}

# Logs in, and starts fio and beside it a writer that tells how many writes were acknowledged.
start_busy_session() {
	start_slow_target
	[[ -e $tmp/pattern ]] || head -c 24M /dev/urandom >"$tmp/pattern"
	login ch_count=2
	start_doomed_io
	dd if="$tmp/pattern" of="$disk" bs=$record seek=$first_record oflag=direct conv=nocreat \
		>/dev/null 2>"$tmp/writer" &
	writer=$!
	wait_for writer_has_begun
}

expect_no_lost_write() {
	local records

	abandon_io
	wait "$writer" && fail "the writer finished before it was interrupted"
	expect_match "$(<"$tmp/writer")" '([0-9]+)\+0 records out'
	records=${BASH_REMATCH[1]}
	dd if="$image" bs=$((records * record)) skip=$((first_record * record)) count=1 \
		iflag=direct,skip_bytes status=none | cmp -n $((records * record)) - "$tmp/pattern"
}

expect_service() {
	login
	round_trip 16
}

test_logout() {
	start_busy_session
	logout
	wait_for has_channels 0
	expect_no_lost_write
	expect_service
}

test_acl_removal() {
	start_busy_session
	remove_acl
	expect_no_lost_write
	wait_for has_channels 0
	expect_refusal 0x00010006
	add_acl "$initiator"
	expect_service
}

test_disable() {
	start_busy_session
	put "$tpg/enable" 0
	wait_for has_channels 0
	expect_no_lost_write
	put "$tpg/enable" 1
	expect_service
}

test_device_removal() {
	spare_the_initiator
	start_busy_session
	remove_device rxe0
	wait_for has_channels 0
	expect_no_lost_write

	# These may be refused, but must not touch the device that has gone.
	for setting in attrib/use_srq={1,0} enable={0,1,0}; do
		put "$tpg/${setting%=*}" "${setting#*=}" 2>"$tmp/error" ||
			expect_match "$(<"$tmp/error")" "${strerror[ENODEV]}"
	done
	cat "$tpg"/{attrib/*,login_info,last_refusals} "$acl/info" >/dev/null
}

test_unload() {
	start_busy_session
	clear_target
	unload_driver
	expect_no_lost_write
}

test_clear_with_the_link_down() {
	start_target
	login
	set_link 0 down
	clear_target
	unload_driver
}

test_provider_unload() {
	start_target
	login
	logout
	remove_device rxe0
	rmmod "$provider"
}

run_cases "$@"
