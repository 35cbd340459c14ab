#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Loading and unloading, and the module parameters.

. "$(dirname "$0")/lib.sh"

parameters=/sys/module/$driver/parameters

# expect_parameter NAME VALUE MODE
expect_parameter() {
	expect_file "$parameters/$1" "$2"
	expect_equal "$(stat -c %a "$parameters/$1")" "$3" "the mode of $1"
}

test_defaults() {
	load_driver
	expect_parameter srp_max_req_size 8276 444
	expect_parameter srpt_srq_size 4095 444
	expect_parameter srpt_service_guid 0x0000000000000000 444
	expect_parameter max_channels 16384 444
	expect_parameter rdma_cm_port 0 444
	expect_parameter initiator_timeout 60 644
	expect_match "$(<"/sys/module/$driver/version")" '^[0-9]+\.[0-9]+\.[0-9]+$'
	add_link 0
	expect_file "$parameters/srpt_service_guid" \
		"0x$(tr -d : </sys/class/infiniband/rxe0/node_guid)"
}

# expect_bad_parameter NAME=VALUE [REGEX-OF-THE-RANGE]
expect_bad_parameter() {
	mark_log
	expect_errno EINVAL modprobe "$driver" "$1"
	expect_log "${1%%=*} must be .*${2-}"
	[[ ! -e /sys/module/$driver ]]
}

test_bad_parameters() {
	expect_bad_parameter srp_max_req_size=-1 '996.*1048576'
	expect_bad_parameter srp_max_req_size=995 '996.*1048576'
	expect_bad_parameter srp_max_req_size=1048577 '996.*1048576'
	expect_bad_parameter srpt_srq_size=3 '4.*65535'
	expect_bad_parameter srpt_srq_size=65536 '4.*65535'
	expect_bad_parameter max_channels=0 '1.*1048576'
	expect_bad_parameter max_channels=1048577 '1.*1048576'
	expect_bad_parameter rdma_cm_port=65536 '0.*65535'
	expect_bad_parameter initiator_timeout=soon '60s or 2m'
	expect_bad_parameter srpt_service_guid=junk
	expect_bad_parameter srpt_service_guid=1:2:3
	expect_bad_parameter srpt_service_guid=0x12345678123456789
}

test_smallest_sizes() {
	start_target srp_max_req_size=996 srpt_srq_size=4 max_channels=1
	expect_file "$parameters/srp_max_req_size" 996
	put "$tpg/attrib/use_srq" 1
	login max_it_iu_size=996
	verify_io --size=256k
	wait_for holds "/sys/class/scsi_host/host$host/req_lim" 4
}

test_largest_sizes() {
	start_target srp_max_req_size=1048576 srpt_srq_size=65535 max_channels=1048576
	expect_file "$parameters/srpt_srq_size" 65535
	expect_file "$parameters/max_channels" 1048576
	login
	round_trip
}

test_timeout_with_a_unit() {
	local typed

	load_driver initiator_timeout=90s
	expect_file "$parameters/initiator_timeout" 90
	for typed in 120 2m '2 MIN' $'120s\r' 0x78; do
		put "$parameters/initiator_timeout" 0
		put "$parameters/initiator_timeout" "$typed"
		expect_file "$parameters/initiator_timeout" 120
	done
}

test_service_guid() {
	local spelling

	for spelling in 0x0002c90300a1b2c3 0X2C90300A1B2C3 0002:C903:a1:b2c3; do
		load_driver "srpt_service_guid=$spelling"
		expect_file "$parameters/srpt_service_guid" 0x0002c90300a1b2c3
		unload_driver
	done
	start_target srpt_service_guid=0002c90300a1b2c3
	expect_file "$parameters/srpt_service_guid" 0x0002c90300a1b2c3
	login
	expect_refusal 0x00010003 id_ext=000000fffe000001 ioc_guid=000000fffe000001
}

# A boot that has only modprobe.d and a saved configuration must end with a listener.
test_rdma_cm_port() {
	add_link 0
	load_driver "rdma_cm_port=$cm_port"
	expect_file "$srpt/discovery_auth/rdma_cm_port" "$cm_port"
	add_ramdisk ram 1
	export_backstores rxe0 "$backstore"
	expect_no_log 'nothing listens'
	login
}

test_twenty_load_cycles() {
	local cycle

	add_link 0
	add_ramdisk ram 1
	for cycle in {1..20}; do
		load_driver
		listen
		if ((cycle % 10 == 0)); then
			export_backstores rxe0 "$backstore"
			login
			round_trip 16
			logout
			clear_target
		fi
		unload_driver
		[[ ! -e /sys/module/$driver && ! -e $debugfs ]]
	done
}

test_busy_while_configured() {
	start_target
	expect_failure rmmod "$driver"
	expect_match "$output" 'in use'
	login
}

# expect_exclusion FIRST SECOND
# LIO would accept a second fabric called "srpt", and later unregister the wrong one.
expect_exclusion() {
	driver=$1
	start_target
	expect_errno EBUSY modprobe "$2"
	expect_log 'another SRP target driver is loaded'
	[[ ! -e /sys/module/$2 ]]
	login
	round_trip 4
}

test_refused_after_the_c_driver() {
	expect_exclusion ib_srpt ib_srpt_rs
}

test_refuses_the_c_driver() {
	expect_exclusion ib_srpt_rs ib_srpt
}

run_cases "$@"
