#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Initiators that go without a word, or only seem to.
#
# SRPT_TIMEOUT=60 runs this with the default time-out.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/reserve.sh"

timeout=${SRPT_TIMEOUT:-4}

# expect_noticed COMMAND...
# An initiator that is only idle stays. After COMMAND it is gone.
expect_noticed() {
	local before start quarters=5 longest

	# Housekeeping comes every two seconds, and takes four rounds.
	[[ $link != iwarp ]] || quarters=9
	longest=$((timeout * quarters / 4 + 8))
	start_target "initiator_timeout=$timeout"
	login
	put "$rports/port-$host:1/reconnect_delay" off
	round_trip 4
	before=$(cut -d ' ' -f 1-12 "$debugfs/channels")
	pause $((longest - 1))
	expect_equal "$(cut -d ' ' -f 1-12 "$debugfs/channels")" "$before" "the idle channel"
	round_trip

	"$@"
	start=$SECONDS
	wait_for has_channels 0
	echo "It was closed after $((SECONDS - start)) s."
	expect_log "closed: (the initiator's adapter does not answer|a work request failed)"
	# A busy machine is late.
	expect_that "$((SECONDS - start)) <= $longest + 20"
}

# The frames go to nobody, and neither end sees its link go down.
lose_frames() {
	ip neighbour replace "$peer_ipv4" lladdr 02:00:00:00:00:99 dev srpt0
}

test_roce() {
	use_adapter irdma_roce
	expect_noticed in_peer ip link set srpt6 down
}

test_iwarp() {
	use_adapter cxgb4
	expect_noticed lose_frames
}

test_infiniband() {
	use_adapter mlx5
	expect_noticed set_cable 1 down
}

# The target asks after a quiet initiator during the outage, which is longer than the retries of a
# queue pair take.
test_outage_costs_an_idle_host_nothing() {
	local before first

	add_link_pair
	load_driver initiator_timeout=20
	listen
	add_ramdisk ram 1
	initiator_device=rxe6
	export_backstores rxe0 "$backstore"
	login tl_retry_count=6
	clear_attentions "$sg"
	sg_raw "$sg" 16 0 0 0 0 0 2>/dev/null
	before=$(cut -d ' ' -f 1-12 "$debugfs/channels")

	lose_frames
	pause 17
	ip neighbour delete "$peer_ipv4" dev srpt0
	pause 8
	expect_equal "$(cut -d ' ' -f 1-12 "$debugfs/channels")" "$before" "the idle channel"
	first=$sg
	login_as 2
	clear_attentions "$sg"
	expect_write "$sg" "$conflict"
	expect_write "$first" 0
}

run_cases "$@"
