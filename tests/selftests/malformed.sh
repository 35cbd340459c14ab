#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Seeded malformed requests: SRPT_MALFORMED of them in each case, from the seed SRPT_SEED.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"

count=${SRPT_MALFORMED:-1000}
seed=${SRPT_SEED:-1}

setup() {
	start_protocol_target
}

# However many there are, they must not flood the log.
send_malformed() {
	local start=$SECONDS

	srp-initiator malformed "$count" "$1"
	# The kernel's usual rate limit is ten lines in five seconds.
	expect_that "$(log_count 'bad request') <= 10 * ((SECONDS - start) / 5 + 2)"
}

test_own_receive_queues() {
	send_malformed "$seed"
	expect_log 'channel [0-9]+ from [0-9.]+: bad request: '
}

test_shared_receive_queue() {
	put "$tpg/attrib/use_srq" 1
	send_malformed $((seed + 1))
	put "$tpg/attrib/use_srq" 0
}

run_cases "$@"
