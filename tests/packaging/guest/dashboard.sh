#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The guest's half of dashboard.sh. It leaves the metrics of two busy hosts in $SRPT_METRICS, twice.

# shellcheck source=../../selftests/lib.sh
. "$(dirname "$0")/../../selftests/lib.sh"
# shellcheck source=../../selftests/lib/hosts.sh
. "$selftests/lib/hosts.sh"

test_metrics() {
	start_two_hosts
	srptctl metrics >"$SRPT_METRICS/first"
	pause 3
	srptctl metrics >"$SRPT_METRICS/second"
	stop_jobs
	wait
}

run_cases "$@"
