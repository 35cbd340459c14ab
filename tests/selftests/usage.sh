#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What shows that something is slow or failing: commands in flight, and the counts of each LUN.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blockage.sh"

setup() {
	start_driver
	add_slow_disk slow
	slow=$backstore
	add_freezable_file frozen
	export_backstores rxe0 "$slow" "$backstore"
}

channel() {
	field "$1" "$(<"$debugfs/channels")"
}

# lun NUMBER KEY
lun() {
	field "$2" "$(grep " acl=$initiator lun=$1 " "$debugfs/luns")"
}

test_a_healthy_login_has_no_failure() {
	login
	find_lun 1
	round_trip 4
	expect_that "$(channel errors) > 0"
	expect_equal "$(channel failures) $(lun 0 failures) $(lun 1 failures)" '0 0 0' failures
	expect_match "$(<"$debugfs/channels")" ' inflight=0 oldest_ms=0 oldest_lun=none oldest_stage=none$'

	# Beyond the end.
	expect_failure sg_raw -r 512 "$sg" 28 0 7f 0 0 0 0 0 1 0
	expect_equal "$(channel failures) $(lun 0 failures) $(lun 1 failures)" '1 0 1' failures
	logout
}

test_counts_outlive_their_channels() {
	local key before after
	local -A old

	login ch_count=2
	round_trip 4
	for key in commands read_bytes written_bytes total_us latency; do
		old[$key]=$(lun 0 $key)
	done
	round_trip 48
	logout
	wait_for has_channels 0

	expect_equal $(($(lun 0 commands) - old[commands])) 2 commands
	expect_equal $(($(lun 0 read_bytes) - old[read_bytes])) 49152 read_bytes
	expect_equal $(($(lun 0 written_bytes) - old[written_bytes])) 49152 written_bytes
	# The disk takes 20 ms, and the first six buckets end at 16.
	expect_that "$(lun 0 total_us) - ${old[total_us]} >= 40000"
	IFS=, read -ra before <<<"${old[latency]}"
	IFS=, read -ra after <<<"$(lun 0 latency)"
	expect_equal "${#after[@]}: ${after[*]:0:6}" "12: ${before[*]:0:6}" "the fast buckets"
}

test_a_new_acl_starts_from_nothing() {
	login
	logout
	remove_acl
	expect_file "$debugfs/luns" ''
	add_acl "$initiator"
	expect_file "$debugfs/luns" ''
}

test_stuck_lun() {
	local writers=() block fix

	login
	find_lun 1
	freeze "$tmp/frozen"
	for block in 0 8; do
		dd if=/dev/zero of="$disk" bs=4K seek=$block count=1 oflag=direct conv=nocreat status=none &
		writers+=($!)
	done
	wait_for grep -q ' inflight=2 .* oldest_lun=1 oldest_stage=backend$' "$debugfs/channels"
	expect_no_log stuck

	expect_failure srptctl drain --force --timeout 1 rxe0
	expect_match "$output" "LUN 1 of ${ipv4[0]} still has a command"
	expect_file "$tpg/enable" 1
	srptctl resume rxe0 >/dev/null
	expect_match "$(srptctl status)" ' 2 +[0-9]+ ms, LUN 1, backend '

	expect_log "a command for LUN 1 of ACL $initiator has been stuck for 30 seconds, in stage backend"
	expect_that "$(channel oldest_ms) >= 30000"
	expect_failure srptctl doctor
	fix=$(grep -A 1 "^LUN 1 (frozen) of ${ipv4[0]} on rxe0/1 is stuck" <<<"$output")
	eval "${fix#*fix: }"
	wait "${writers[@]}"
	expect_equal "$(log_count stuck)" 1 "the number of lines"
	expect_equal "$(channel inflight)" 0 inflight
	expect_equal "$(srptctl status --json | jq '.ports[0].initiators[0].luns[0].backstore')" \
		'"frozen"' "the slowest LUN"
	logout
}

# Lockdown lasts until a reboot and keeps modules out, so this has to be the last of its machine.
test_lockdown() {
	[[ ${SRPT_LOCKDOWN-} ]] || skip "SRPT_LOCKDOWN=1 allows locking this machine down"
	login
	mount -t securityfs none /sys/kernel/security
	put /sys/kernel/security/lockdown confidentiality
	expect_failure put "$debugfs/close" 0
	expect_match "$output" 'not permitted'
	expect_that "$(lun 0 commands) > 0"
	expect_match "$(srptctl metrics)" 'srpt_lun_commands_total\{.*srpt_lun_latency_seconds_bucket'
	expect_match "$(srptctl status)" "$initiator"
	expect_match "$(srptctl top --interval 0.1)" "$initiator"
	expect_match "$(srptctl disconnect "$initiator")" '^Closed 1 channel'
	wait_for has_channels 0
}

run_cases "$@"
