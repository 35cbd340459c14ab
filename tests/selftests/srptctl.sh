#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# srptctl's reports, and its answers to bad input. "usage" covers a stuck LUN.

. "$(dirname "$0")/lib.sh"

saved=/etc/rtslib-fb-target/saveconfig.json
conf=/etc/modprobe.d/zz-srptctl.conf

# expect_one_line REGEX COMMAND...
expect_one_line() {
	expect_failure "${@:2}"
	expect_match "$output" "^srptctl: [^"$'\n'"]*$1[^"$'\n'"]*\$"
}

test_bad_input() {
	expect_one_line 'invalid choice' srptctl stats
	expect_one_line 'invalid seconds' srptctl drain --timeout soon rxe0
	expect_one_line 'no SRP target driver is loaded' srptctl status
	# The checkout may be in a directory that only its owner can read.
	expect_one_line 'as root' setpriv --reuid=65534 --{inh,ambient}-caps=+dac_read_search \
		srptctl doctor
	expect_one_line 'not an IP address' srptctl acl host.example
	start_target
	expect_one_line "'mlx5_0/1' is no port .*: rxe0/1" srptctl drain mlx5_0/1
}

test_acl_names() {
	start_target
	add_acl "0x$(srptctl acl ' 192.0.2.7/24 ' | cut -c 4-)"
	expect_log 'admits the subnet 192.0.2.0/24'
	add_acl "0x$(srptctl acl 2001:DB8:0:7::/64 | cut -c 4-)"
	expect_log 'admits the subnet 2001:db8:0:7::/64'
	add_acl "0x$(srptctl acl Everyone | cut -c 4-)"
	expect_log 'admits everyone'
	expect_equal "$(srptctl acl 10.0.5.7)" ib.00000000000000000000ffff0a000507
}

test_status_and_metrics() {
	start_target
	login ch_count=2
	round_trip
	expect_refusal 0x00010006 initiator_ext=bad
	mkdir "$srpt"/0xfe8000000000000000000000000000{01,02}
	rdma dev set rxe0 name 'r"x\e'
	defer rdma dev set 'r"x\e' name rxe0

	expect_match "$(srptctl status)" \
		"waiting.*ib.$gid +enabled.*dest=${ipv4[0]}:$cm_port.*$initiator +${ipv4[0]} +2 +0 +0 +- +0 \\("
	srptctl status --json >"$tmp/status"
	expect_equal "$(jq -c '.ports[-1] | [.port, (.initiators[] | .initiator, .luns[].written_bytes)]' \
		"$tmp/status")" "[\"r\\\"x\\\\e/1\",\"$initiator\",65536]" "the JSON"

	srptctl metrics >"$tmp/metrics"
	promtool check metrics <"$tmp/metrics"
	expect_equal "$(grep -v '^#' "$tmp/metrics" | cut -d ' ' -f 1 | sort | uniq -d)" '' "the repeats"
	grep -qx 'srpt_lun_written_bytes_total{port="r\\"x\\\\e/1",.*,lun="0"} 65536' "$tmp/metrics"
	grep -qx 'srpt_refused_logins_total{.*,reason="no_acl"} 1' "$tmp/metrics"
}

# expect_cured REGEX...
# Expects just these findings, in this order, and runs their fixes.
expect_cured() {
	local findings fixes index

	expect_failure srptctl doctor
	mapfile -t findings < <(grep -v '^  fix: ' <<<"$output")
	mapfile -t fixes < <(sed -n 's/^  fix: //p' <<<"$output")
	expect_equal "${#findings[@]} ${#fixes[@]}" "$# $#" "the counts in '$output'"
	for index in "${!findings[@]}"; do
		expect_match "${findings[index]}" "${*:index + 1:1}"
		bash -c "${fixes[index]}" >/dev/null || :
	done
}

test_doctor() {
	[[ ! -e $saved && ! -e $conf ]] || fail "$saved or $conf exists"
	defer rm -f "$saved" "$conf"
	need_dbus
	export TARGETCLI_HOME=$tmp/targetcli
	start_target srpt_service_guid=1234
	listen 0
	add_acl 10.0.5.7
	put "$acl/lun_0/write_protect" 1
	add_acl 0x1234
	add_acl 0xffffffffffff00000000000000000000
	add_tpg 0xfe800000000000000000000000000001
	expect_cured 'waits for its adapter' 'Nothing listens on rxe0/1' '0x1234 .* never matches' \
		'admits everyone' 'spelling of ACL 10.0.5.7' 'service GUID .* would not survive'
	expect_file "$srpt/0x$gid/tpgt_1/acls/0x00000000000000000000ffff0a000507/lun_0/write_protect" 1

	expect_refusal 0x00010006 initiator_ext=1
	expect_cured 'has refused 0x0000000000000001.*no_acl' 'port 5555 would not survive' \
		'changes that .* lacks'
	expect_equal "$(srptctl doctor)" 'Nothing is wrong.'
	login initiator_ext=1
}

test_missing_file() {
	local file

	[[ ! -e $saved && ! -e $conf ]] || fail "$saved or $conf exists"
	defer rm -rf "$saved" "$conf" /run/srptctl
	start_driver
	need_modules target_core_file
	add_ramdisk ram 16
	export_backstores rxe0 "$backstore"
	put "$conf" "options ib_srpt_rs rdma_cm_port=$cm_port"
	file=$tmp/late.img
	add_backstore fileio late "fd_dev_name=$file,fd_dev_size=$((1 << 20)),fd_buffered_io=1"
	put "$backstore/udev_path" "$file"
	add_lun 1 "$backstore"
	map_lun 1
	expect_failure srptctl doctor
	expect_match "$output" $'late is write-back[^\n]*\n  fix: ([^\n]*)'
	bash -c "${BASH_REMATCH[1]}"
	targetctl save

	targetctl clear
	mv "$file" "$file.away"
	expect_match "$(srptctl restore 2>&1)" "late is left out: $file is missing"
	[[ ! -e $file ]]
	login
	round_trip
	mv "$file.away" "$file"
	expect_cured 'fileio/late .* is saved, but not served'
	expect_match "$(cat "$acl"/lun_1/*/*/info)" "File: $file .*Mode: O_DSYNC"
	expect_file "$tpg/lun/lun_1/alua_tg_pt_offline" 0
	expect_equal "$(srptctl doctor)" 'Nothing is wrong.'
}

test_doctor_on_the_own_address() {
	add_link_pair
	load_driver
	listen
	add_ramdisk ram 1
	add_tpg 0000:00ff:fe00:0001
	add_lun 0 "$backstore"
	add_acl "${ipv4[0]}"
	put "$tpg/enable" 1
	expect_refusal 0x00010006 from=rxe6

	expect_failure srptctl doctor
	expect_match "$output" "target 0000:00ff:fe00:0001 breaks"
	expect_match "$output" "own address.*admits 192.0.2.0/24.[[:space:]]+fix: ([^"$'\n'"]*)"
	bash -c "${BASH_REMATCH[1]}"
	login from=rxe6
}

run_cases "$@"
