#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# In a guest on which the driver is installed: the modprobe.d rules, and the README's steps.

. "$(dirname "$0")/../../selftests/lib.sh"

conf=/etc/modprobe.d/local.conf

# expect_parameter MODULE NAME VALUE
expect_parameter() {
	expect_file "/sys/module/$1/parameters/$2" "$3"
}

hide_the_module() {
	local file

	file=$(modinfo -n ib_srpt_rs)
	mv "$file" "$tmp/hidden"
	defer mv "$tmp/hidden" "$file"
}

test_options_apply_under_either_name() {
	local name

	defer rm "$conf"
	put "$conf" $'options ib_srpt srpt_service_guid=1234 srpt_srq_size=77 srp_max_req_size=2000
options ib_srpt_rs srpt_srq_size=88 max_channels=5'
	for name in ib_srpt ib_srpt_rs; do
		modprobe "$name" srp_max_req_size=4096
		[[ ! -e /sys/module/ib_srpt ]]
		expect_parameter ib_srpt_rs srpt_service_guid 0x0000000000001234
		expect_parameter ib_srpt_rs srpt_srq_size 88
		expect_parameter ib_srpt_rs srp_max_req_size 4096
		modprobe -r "$name"
		[[ ! -e /sys/module/ib_srpt_rs ]]
	done

	hide_the_module
	expect_failure modprobe ib_srpt_rs
	modprobe ib_srpt
	expect_parameter ib_srpt srpt_service_guid 0x0000000000001234
	expect_parameter ib_srpt srpt_srq_size 88
	modprobe -r ib_srpt
	[[ ! -e /sys/module/ib_srpt ]]
}

test_typed_options_under_the_c_driver() {
	defer rm "$conf"
	put "$conf" $'options ib_srpt srpt_service_guid=2:C903:0:1678 rdma_cm_port=5555\r'
	add_link 0
	hide_the_module
	modprobe ib_srpt
	expect_parameter ib_srpt srpt_service_guid 0x0002c90300001678
	expect_file "$srpt/discovery_auth/rdma_cm_port" 5555
	unload_driver

	put "$conf" 'options ib_srpt srp_max_req_size=8K'
	expect_failure modprobe ib_srpt
	expect_log "there is no SRP target, since neither driver loads with .*srp_max_req_size=8K"
}

test_the_log_names_an_untested_series() {
	local list=/usr/local/libexec/ib_srpt_rs/series.sh

	hide_the_module
	cp "$list" "$tmp/series.sh"
	defer cp "$tmp/series.sh" "$list"
	sed -i 's/^known_series=.*/known_series=(7.1)/' "$list"
	modprobe ib_srpt
	[[ -d /sys/module/ib_srpt ]]
	expect_log 'falling back to the C driver: .* not been tested on Linux .*allow-untested'
}

# All that a reboot would lose.
shut_down() {
	logout_all
	targetctl clear
	unload_driver
	remove_links
}

test_readme_survives_reboots() {
	local string

	add_link_pair
	sed -n '/^Then, as root/,/^On that host/p' README.md | sed '1,/^```/d; /^```/,$d' | bash -e
	port_gid rxe0
	string=$(head -n 1 "$srpt/0x$gid/tpgt_1/login_info")
	srptctl export /srv/disk0.img --to "0000000000000000${gid:16}" --port rxe0
	expect_equal "$(srptctl host-setup | grep -c "^${gid:16} $string .*any")" 1 "the paths in the script"
	shut_down

	targetctl restore
	add_link_pair
	add_target rxe6 "$string"
	find_lun 0
	round_trip
	expect_match "$(srptctl switch c --force 2>&1)" 'The c driver serves'
	shut_down

	hide_the_module
	add_link_pair
	remove_device rxe6
	targetctl restore
	expect_log 'cannot wait for the port of target ib.fe80000000000000000000fffe000007'
	[[ -s /etc/rtslib-fb-target/unserved/ib.fe80000000000000000000fffe000007 ]]
	expect_log 'falling back to the C driver'
	expect_log 'the C driver will not match ACL ib.00000000000000000000ffffc0000207'
	expect_equal "$(log_count 'will not match')" 1 "the number of ACLs named"
	add_target rxe0 "$string"
	find_lun 0
	cmp -n 64K "$disk" "$tmp/sent"
	expect_failure srptctl doctor
	expect_match "$output" 'ACL 192.0.2.7 of rxe0/1 never matches under the C driver'
}

run_cases "$@"
