#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Random commands of several hosts, while disks fail and the admin interferes, checked against the
# model in tests/initiator/src/history/model.rs.
#
#   SEED          the seed of the first round; each has the next (default: 1)
#   ROUNDS        how many rounds there are at least (default: 8)
#   SOAK_SECONDS  how long to go on at least (default: 0)

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/media.sh"

test_rounds() {
	start_two_ports
	srp-initiator history "${SEED:-1}" "${ROUNDS:-8}" "${SOAK_SECONDS:-0}"
	expect_no_log 'overran its credits'
}

run_cases "$@"
