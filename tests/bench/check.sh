#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The benchmark's own logic, and two of its counts against those that the manual has.

# shellcheck source=../../scripts/lab/checks.sh
. "$(dirname "$0")/../../scripts/lab/checks.sh"
# shellcheck source=counter.sh
. "$top/tests/bench/counter.sh"

check_attribution() {
	in_root --chdir "$top/tests/bench" python3 -B -m unittest
}

check_recorded_counts() {
	mkdir "$scratch/counts"
	SRPT_TOOLS=none with_counter "$scratch/counts" scripts/vm --icount --timeout 900 --share "$scratch" -- \
		tests/bench/measure.sh "$scratch" rust-1 recorded
	in_root python3 -B tests/bench/recorded.py "$scratch/recorded/rust-1" Documentation/performance.rst
}

need_root
run_checks "$@"
