#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What has been released stays: parameters, files, their keys, and tracepoints with their fields.
# Add what is new to data/released.txt, and take a line out only with an upgrade step in
# Documentation/changelog.rst.

. "$(dirname "$0")/lib.sh"

# keys PREFIX FILE
keys() {
	grep -oP '(^| )\K\w+(?==)' "$2" | sed "s|^|$1 |"
}

list_interface() {
	local path

	stat -c 'parameter %n %a' "/sys/module/$driver/parameters"/* | sed 's| /.*/| |'
	stat -c 'configfs %n %a' "$srpt"/{version,discovery_auth/*} "$acl"/{info,tag,auth/*} \
		"$tpg"/{enable,login_info,last_refusals,attrib/*} |
		sed "s|$acl|ACL|; s|$tpg|TPG|; s|$srpt/||"
	keys 'key last_refusals' "$tpg/last_refusals"
	for path in "$debugfs"/*; do
		echo "debugfs ${path##*/}"
		[[ $path == */close ]] || keys "key ${path##*/}" "$path"
	done
	for path in /sys/kernel/tracing/events/srpt/*/format; do
		awk -F '[:;] ?' '$1 == "name" { name = $2 }
			$1 ~ /field/ && $2 !~ /common_/ { print "tracepoint", name, $2 }' "$path"
	done
}

test_nothing_goes_away() {
	start_target
	login
	expect_refusal 0x00010006 initiator_ext=bad
	add_acl 0xffffffffffff00000000000000000000
	login initiator_ext=1
	put "$srpt/discovery_auth/set_limit" "acl=$initiator iops=1"
	list_interface | sort -u >"$tmp/now"
	grep -v '^#' "$selftests/data/released.txt" | sort >"$tmp/released"
	expect_equal "$(comm -13 "$tmp/now" "$tmp/released")" '' "what has gone away"
	expect_equal "$(comm -23 "$tmp/now" "$tmp/released")" '' "what data/released.txt lacks"
}

run_cases "$@"
