#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# srptctl's reports, and its answers to bad input. "usage" covers a stuck LUN.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/srptctl.sh"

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
	add_acl "0x$(srptctl acl ' 192.0.2.0/24 ' | cut -c 4-)"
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
		"waiting.*ib.$gid +enabled.*dest=${ipv4[0]}:$cm_port.*${ipv4[0]} +$initiator +2 +0 +0 +- +disk0 \\(LUN 0"
	srptctl status --json >"$tmp/status"
	expect_equal "$(jq -c '.ports[-1] | [.port, (.initiators[] | .initiator, .luns[].written_bytes)]' \
		"$tmp/status")" "[\"r\\\"x\\\\e/1\",\"$initiator\",65536]" "the JSON"

	srptctl metrics >"$tmp/metrics"
	promtool check metrics <"$tmp/metrics"
	expect_equal "$(grep -v '^#' "$tmp/metrics" | cut -d ' ' -f 1 | sort | uniq -d)" '' "the repeats"
	grep -qx 'srpt_lun_written_bytes_total{port="r\\"x\\\\e/1",.*,lun="0"} 65536' "$tmp/metrics"
	grep -qx 'srpt_lun_info{.*,lun="0",backstore="disk0"} 1' "$tmp/metrics"
	grep -qx 'srpt_up 1' "$tmp/metrics"
	grep -qx 'srpt_refused_logins_total{.*,reason="no_acl"} 1' "$tmp/metrics"
}

test_metrics_without_the_driver() {
	expect_match "$(srptctl metrics)" $'\nsrpt_up 0\n.*\nsrpt_c_driver_loaded 0$'
	modprobe ib_srpt
	srptctl metrics --output "$tmp/metrics"
	expect_match "$(<"$tmp/metrics")" $'\nsrpt_up 0\n.*\nsrpt_c_driver_loaded 1$'
	promtool check metrics <"$tmp/metrics"
}

# milliseconds_of COMMAND...
milliseconds_of() {
	local start=${EPOCHREALTIME/./}

	"$@" >"$tmp/output" || :
	echo $(((${EPOCHREALTIME/./} - start) / 1000))
}

# fill_target ACLS LUNS
fill_target() {
	start_driver
	python3 "$selftests/lib/many_luns.py" fill "$(tr -d : </sys/class/infiniband/rxe0/ports/1/gids/0)" "$@"
	defer python3 "$selftests/lib/many_luns.py" empty
}

test_many_luns() {
	local walk status doctor metrics

	start_tools
	fill_target 40 100
	put "$conf" "options ib_srpt_rs rdma_cm_port=$cm_port"
	try_login
	srptctl doctor >/dev/null || :
	walk=$(milliseconds_of python3 "$selftests/lib/many_luns.py" walk)
	status=$(milliseconds_of srptctl status)
	expect_match "$(<"$tmp/output")" 'LUNs: 0 \(ram0\), .* and 94 more.*and 36 more.*and 98 more'
	doctor=$(milliseconds_of srptctl doctor)
	expect_match "$(<"$tmp/output")" '^There are changes'
	metrics=$(milliseconds_of srptctl metrics)
	echo "In ms: a walk $walk, status $status, doctor $doctor, metrics $metrics"
	expect_that "$status <= 4 * $walk && $doctor <= 8 * $walk"
	logout
}

test_pause_of_a_reload() {
	local acls pauses=()

	start_tools
	for acls in 8 80; do
		fill_target "$acls" 32
		expect_match "$(srptctl reload)" 'pause of ([0-9]+)\.([0-9]) s'
		pauses+=($((10#${BASH_REMATCH[1]}${BASH_REMATCH[2]})))
		clean_up
	done
	echo "In tenths of a second: ${pauses[*]}"
	expect_that "${pauses[0]} <= 30 && ${pauses[1]} <= 10 * ${pauses[0]}"
}

run_cases "$@"
