#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver builds without a warning, and serves, on each kernel series and with the newest rustc.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

unset SRPT_TOOLS

# serves stock|rustc [TEST...]
serves() {
	scripts/build --kernel "$1" KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror
	expect 0 'checksums match.*Done' timeout 1800 scripts/demo --kernel "$1"
	# shellcheck disable=SC2016 # The guest expands these.
	scripts/vm --kernel "$1" --append nr_cpus=1 -- sh -ec \
		'for test; do tests/selftests/$test.sh; done' sh io login srq teardown "${@:2}"
}

check_each_series() {
	local series

	for series in "${known_series[@]}"; do
		SRPT_SERIES=$series serves stock groups
	done
}

check_newest_rustc() {
	serves rustc
}

run_checks "$@"
