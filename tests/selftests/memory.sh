#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the target's memory gives away, and what it keeps.
#
# Boot with "init_on_alloc=0 slub_debug=FZU,kmalloc-*,srpt*".

. "$(dirname "$0")/lib.sh"

setup() {
	[[ $(</proc/cmdline) == *init_on_alloc=0*slub_debug=FZU* ]] || fail "boot arguments are missing"
	start_driver
	add_fileio disk0
	file=$image
	# This one reports success without touching the buffer.
	add_null_blk hollow
	export_backstores rxe0 "$lio"/core/{fileio_0/disk0,iblock_0/hollow}
	load_initiator cmd_sg_entries=255
}

# repeat TEXT SIZE FILE
repeat() {
	head -c "$2" <(yes "$1" || :) >"$3"
}

# Leaves recognisable text in free pages.
dirty_free_memory() {
	repeat kernel-secret 32M "$tmp/dirt"
	rm "$tmp/dirt"
}

test_short_reply_in_a_long_buffer() {
	login
	dirty_free_memory
	round_trip 256
	expect_equal "$(python3 "$selftests/lib/short_inquiry.py" "$disk")" \
		"failed=0 vendor=b'LIO-ORG' residual=65440 changed=0"
	logout
}

# Moves recognisable text through a channel, in both directions and with each size.
move_secrets() {
	local size

	repeat channel-secret 256K "$tmp/secret"
	for size in 4K 32K 256K; do
		dd if="$tmp/secret" of="$1" bs=$size count=4 oflag=direct conv=nocreat status=none
		dd if="$1" of=/dev/null bs=$size count=4 iflag=direct status=none
	done
	cmp -n 256K "$tmp/secret" "$file"
}

expect_no_secrets() {
	local size

	for size in 512 4K 32K 256K; do
		dd if="$disk" bs=$size count=4 iflag=direct status=none
	done >"$tmp/read"
	expect_equal "$(stat -c %s "$tmp/read")" $((4 * (512 + (292 << 10)))) "the length read"
	expect_equal "$(grep -aoE '(kernel|channel)-secret' "$tmp/read" | sort | uniq -c || :)" '' \
		"what was disclosed"
}

test_backend_that_fills_nothing() {
	local first_host first_disk

	login_as 1
	first_host=$host first_disk=$disk
	dirty_free_memory
	login_as 2
	find_lun 1
	expect_no_secrets

	move_secrets "$first_disk"
	expect_no_secrets

	# What a closed channel gives back may be what the next one gets.
	move_secrets "$first_disk"
	logout "$first_host"
	wait_for has_channels 1
	login_as 3
	find_lun 1
	expect_no_secrets
	logout_all
}

test_sense_with_the_smallest_response() {
	put "$tpg/attrib/srp_max_rsp_size" 40
	login
	expect_failure sg_raw "$sg" c9 0 0 0 0 0
	expect_match "$output" 'Illegal Request.*Invalid command operation code'
	logout
	# Red zones are checked when the buffers are freed.
	wait_for has_channels 0
	put "$tpg/attrib/srp_max_rsp_size" 256
}

memory() {
	field "$1" "$(<"$debugfs/memory")"
}

holds_less_than() {
	(($(memory buffer_bytes) < $1))
}

test_idle_buffers_are_freed() {
	login
	start_io --bsrange=256k-256k --size=2m
	not holds_less_than $((256 << 10))
	finish_io
	# Small buffers may wait for a completion that nobody has asked for yet.
	wait_for holds_less_than $((256 << 10))
	logout
	wait_for holds_less_than 1
}

# The buffers may be gone by themselves before the pressure comes, so this can take a few tries.
gives_way_to_pressure() {
	round_trip 256
	put /proc/sys/vm/drop_caches 2
	pause 0.5
	(($(memory reclaimed_bytes) > $1))
}

test_pressure_frees_buffers() {
	login
	wait_for gives_way_to_pressure "$(memory reclaimed_bytes)"
	round_trip 256
	logout
}

# Prints how many live kmalloc objects were allocated by or for the driver.
driver_objects() {
	cat /sys/kernel/debug/slab/kmalloc-*/alloc_traces | awk -v module="[$driver]" '
		$1 ~ /^[0-9]+$/ { objects = $1 }
		index($0, module) { total += objects; objects = 0 }
		END { print total + 0 }'
}

has_objects_at_most() {
	(($(driver_objects) <= $1))
}

test_refused_logins_leave_nothing() {
	local logins=${SRPT_LOGINS:-100} start=$SECONDS before i

	wait_for has_channels 0
	before=$(driver_objects)
	expect_that "before > 0"
	for ((i = 1; i <= logins; i++)); do
		expect_errno ECONNRESET try_login "initiator_ext=f$i" queue_size=4
	done
	expect_equal "$(field no_acl "$(refusals_of rxe0)")" "$logins" "the count of refusals"
	expect_equal "$(wc -l <"$tpg/last_refusals")" 16 "the number of recorded refusals"
	initiator_name rxe0 "f$logins"
	expect_match "$(tail -n 1 "$tpg/last_refusals")" "$initiator"
	# The kernel's usual limit is ten lines in five seconds, and one to say so.
	expect_that "$(log_count "\] $driver") <= 11 * ((SECONDS - start) / 5 + 2)"
	wait_for has_objects_at_most $((before + 8))
}

run_cases "$@"
