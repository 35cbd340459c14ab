#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the driver tells its admin: sessions, channels, login strings and tracepoints.

. "$(dirname "$0")/lib.sh"

tracing=/sys/kernel/tracing

setup() {
	start_target
}

channel() {
	field "$1" "$(<"$debugfs/channels")"
}

test_acl_info() {
	expect_match "$(<"$acl/info")" '^No active'
	login ch_count=2
	expect_match "$(<"$acl/info")" "^InitiatorName: $initiator"
	expect_equal "$(grep -c "Address ${ipv4[0]}" "$acl/info")" 2 "the number of connections"
	logout
	wait_for grep -q '^No active' "$acl/info"
}

test_channel_counters() {
	local name
	local -A before

	login
	expect_match "$(<"$debugfs/channels")" "^id=[0-9]+ port=rxe0/1 state=live transport=rdma_cm \
peer=${ipv4[0]} initiator=$initiator acl=$initiator credits=[0-9]+ vector=[0-9]+ "
	round_trip 4
	for name in commands read_bytes written_bytes errors; do
		before[$name]=$(channel $name)
	done
	round_trip 48
	expect_failure sg_raw "$sg" c9 0 0 0 0 0
	expect_equal $(($(channel commands) - before[commands])) 3 commands
	expect_equal $(($(channel read_bytes) - before[read_bytes])) 49152 read_bytes
	expect_equal $(($(channel written_bytes) - before[written_bytes])) 49152 written_bytes
	expect_equal $(($(channel errors) - before[errors])) 1 errors
	expect_equal "$(channel credits)" 128 credits
	logout
	wait_for has_channels 0
}

test_close_one_channel() {
	local id

	login_as 1
	id=$(channel id)
	put "$rports/port-$host:1/reconnect_delay" off
	login_as 2
	expect_errno EINVAL put "$debugfs/close" junk
	put "$debugfs/close" "$id"
	wait_for has_channels 1
	expect_equal "$(channel acl)" "$initiator" "the remaining channel's ACL"
	expect_errno ENOENT put "$debugfs/close" "$id"
	round_trip 4
	logout_all
	wait_for has_channels 0
}

test_login_info() {
	local lines line

	mapfile -t lines <"$tpg/login_info"
	expect_match "${lines[*]}" "dest=${ipv4[0]}:$cm_port"
	expect_match "${lines[*]}" "dest=\[${ipv6[0]}\]:$cm_port"
	for line in "${lines[@]}"; do
		add_target rxe0 "$line"
		find_lun 0
		logout
	done
	wait_for has_channels 0
	listen 0
	expect_file "$tpg/login_info" ''
	listen
}

test_tracepoints() {
	local instance=$tracing/instances/srpt event

	mkdir "$instance"
	defer rmdir "$instance"
	put "$instance/events/srpt/enable" 1
	expect_refusal 0x00010006 initiator_ext=bad
	login
	sg_reset --device --no-esc "$sg"
	logout
	wait_for has_channels 0
	put "$instance/events/srpt/enable" 0
	cp "$instance/trace" "$tmp/trace"
	for event in refusal login command response task_mgmt disconnect; do
		grep -q " srpt_$event: ." "$tmp/trace" || fail "no srpt_$event was traced"
	done
}

test_perf() {
	login
	round_trip 4
	perf stat -a -x, -o "$tmp/counts" -e srpt:srpt_command -e srpt:srpt_response -- \
		dd if="$disk" of=/dev/null bs=4K count=10 iflag=direct status=none
	expect_equal "$(grep -c '^10,,srpt:' "$tmp/counts")" 2 "the events counted ten times"
	logout
}

run_cases "$@"
