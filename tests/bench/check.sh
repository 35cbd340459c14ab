#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Tests of the benchmark's own logic. They need no guest.

# shellcheck source=../../scripts/lab/checks.sh
. "$(dirname "$0")/../../scripts/lab/checks.sh"

check_attribution() {
	in_root --chdir "$top/tests/bench" python3 -B -m unittest
}

run_checks "$@"
