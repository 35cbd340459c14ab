#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Gives the C driver and this one the same input. Only data/differences.txt may differ.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"

survey_parameters() {
	local path setting

	modprobe "$driver"
	for path in "/sys/module/$driver/parameters"/*; do
		echo "parameter ${path##*/}: $(stat -c %a "$path") $(<"$path")"
	done
	unload_driver
	for setting in srp_max_req_size={995,996,1048577,-1} srpt_srq_size={3,4,65535,65536} \
		srpt_service_guid={0XaB,12,1:2}; do
		if modprobe "$driver" "$setting" 2>"$tmp/error"; then
			echo "$setting: reads $(<"/sys/module/$driver/parameters/${setting%=*}")"
			unload_driver
		else
			echo "$setting: $(sed 's/.*: //' "$tmp/error")"
		fi
	done
}

survey_target() {
	serve_protocol_backstores
	srp-initiator survey
	clear_target
	srp-initiator target-names "$srpt" "$gid"
	unload_driver
}

# compare FUNCTION
# Prints the lines in which the output of FUNCTION differs between the drivers.
compare() {
	driver=ib_srpt "$1" >"$tmp/c"
	"$1" >"$tmp/rust"
	echo "compared $(wc -l <"$tmp/c") lines of $1" >&2
	diff --unchanged-line-format= --old-line-format='C:    %L' --new-line-format='Rust: %L' \
		"$tmp/c" "$tmp/rust" || (($? == 1))
}

test_only_intended_differences() {
	add_link 0
	add_protocol_backstores
	{
		compare survey_parameters
		compare survey_target
	} >"$tmp/found"
	grep -v -e '^#' -e '^$' "$selftests/data/differences.txt" | sort >"$tmp/intended"
	sort "$tmp/found" | diff -U0 "$tmp/intended" -
}

run_cases "$@"
