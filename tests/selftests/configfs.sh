#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The configfs tree: defaults, ranges, names, and what bad input leaves behind.

. "$(dirname "$0")/lib.sh"

cm_port_file=$srpt/discovery_auth/rdma_cm_port

setup() {
	add_link 0
	load_driver
	port_gid rxe0
	add_tpg "0x$gid"
}

# expect_attribute FILE VALUE MODE
expect_attribute() {
	expect_file "$1" "$2"
	expect_equal "$(stat -c %a "$1")" "$3" "the mode of $1"
}

test_defaults() {
	expect_attribute "$srpt/version" '' 444
	expect_attribute "$cm_port_file" 0 644
	expect_attribute "$tpg/enable" 0 644
	expect_attribute "$tpg/attrib/srp_max_rdma_size" 65536 644
	expect_attribute "$tpg/attrib/srp_max_rsp_size" 256 644
	expect_attribute "$tpg/attrib/srp_sq_size" 4096 644
	expect_attribute "$tpg/attrib/use_srq" 0 644
	expect_errno ENOSYS mkdir "$tpg/np/portal"
}

# expect_range FILE LOWEST HIGHEST
expect_range() {
	local before value

	before=$(<"$1")
	for value in "$3" "$2"; do
		put "$1" "$value"
		expect_file "$1" "$value"
	done
	mark_log
	for value in $(($2 - 1)) $(($3 + 1)) '' 1k junk "$2 $2" $(((1 << 32) + $2)) \
		99999999999999999999999; do
		expect_failure put "$1" "$value"
		expect_match "$output" "${strerror[EINVAL]}|${strerror[ERANGE]}"
		expect_file "$1" "$2"
	done
	expect_errno EINVAL put "$1" junk
	expect_log "${1##*/} must be .*$2.*$3"
	put "$1" "$before"
}

test_ranges() {
	expect_range "$tpg/attrib/srp_max_rdma_size" 65536 16777216
	expect_range "$tpg/attrib/srp_max_rsp_size" 40 1024
	expect_range "$tpg/attrib/srp_sq_size" 4 65535
	expect_range "$tpg/attrib/use_srq" 0 1
	expect_range "$cm_port_file" 0 65535
	expect_errno EINVAL put "$tpg/attrib/srp_sq_size" 3
	expect_errno EINVAL put "$tpg/attrib/srp_sq_size" 65536
	expect_errno EINVAL put "$tpg/enable" junk
	expect_file "$tpg/enable" 0
}

test_number_spellings() {
	local file value

	for file in "$tpg/attrib/srp_sq_size" "$cm_port_file"; do
		for value in 0x400 0X400 02000 +1024 ' 1024 ' $'1024\r' $'\t1024'; do
			put "$file" 4096
			put "$file" "$value"
			expect_file "$file" 1024
		done
	done
	put "$tpg/attrib/use_srq" $'0 \r'
	put "$tpg/attrib/srp_sq_size" 4096
	listen 0
}

test_attributes_belong_to_the_port() {
	local first=$tpg

	add_tpg 0000:00ff:fe00:0001 other
	put "$tpg/attrib/srp_max_rsp_size" 512
	expect_file "$first/attrib/srp_max_rsp_size" 512
	clear_target
	add_tpg "0x$gid"
	expect_file "$tpg/attrib/srp_max_rsp_size" 512
	put "$tpg/attrib/srp_max_rsp_size" 256
}

test_bad_target_names() {
	local name

	for name in junk 0x "0x${gid%?}" "0x${gid}00" "${ipv4[0]}"; do
		expect_errno EINVAL mkdir "$srpt/$name"
		[[ ! -e $srpt/$name ]]
	done
	expect_log 'must be'
}

test_bad_acl_names() {
	local name

	for name in junk 0x123 '*' "[${ipv6[0]}]" host.example; do
		expect_errno EINVAL mkdir "$tpg/acls/$name"
		[[ ! -e $tpg/acls/$name ]]
	done
	expect_log 'must be'
}

test_second_spelling_of_a_target() {
	local name

	for name in "$gid" "0X${gid^^}" fe80:0000:0000:0000:0000:00ff:fe00:0001; do
		expect_errno EINVAL mkdir "$srpt/$name"
	done
}

# expect_one_acl NAME OTHER-SPELLING...
expect_one_acl() {
	local name

	add_acl "$1"
	for name in "${@:2}"; do
		expect_errno EEXIST mkdir "$tpg/acls/$name"
	done
	remove_acl
	add_acl "$2"
	remove_acl
}

test_second_spelling_of_an_acl() {
	expect_one_acl 0x0000000000000000000000fffe00000a 0X0000000000000000000000FFFE00000A \
		0000:0000:0000:0000:0000:00ff:fe00:000a
	expect_one_acl 2001:db8::a 2001:DB8::A 2001:0db8:0000:0000:0000:0000:0000:000a
}

# A saved configuration may hold such names, and must still restore.
test_acls_that_never_match() {
	local name

	for name in 0x 0x1234 1:2:3:4junk 192.0.2.1:5555 0.0.0.0; do
		mark_log
		add_acl "$name"
		expect_log "ACL $name can never match: .+"
		remove_acl
	done
}

# expect_respelling DIRECTORY REGEX-OF-THE-NAME-TO-USE
expect_respelling() {
	mark_log
	mkdir "$1"
	expect_log "${1##*/} breaks targetcli.* create ib\\.$2\$"
	rmdir "$1"
}

test_spellings_that_break_targetcli() {
	expect_respelling "$tpg/acls/10.0.5.7" 00000000000000000000ffff0a000507
	expect_respelling "$tpg/acls/2001:db8::7" 20010db8000000000000000000000007
	expect_respelling "$tpg/acls/0x0000000000000000000000FFFE00000A" 0000000000000000000000fffe00000a
	expect_respelling "$tpg/acls/0002:c903:0000:0001" fe800000000000000002c90300000001
	expect_respelling "$srpt/0000:00ff:fe00:0001" "$gid"
	mark_log
	add_acl 0x00000000000000000000ffff0a000507
	remove_acl
	expect_no_log targetcli
}

test_hint_when_nothing_listens() {
	put "$tpg/enable" 1
	expect_log 'nothing listens.*rdma_cm_port|rdma_cm_port.*nothing listens'
	put "$tpg/enable" 0
}

# Anything writable would end up in a saved configuration, which the C driver could not restore.
test_additions_are_read_only() {
	add_acl "${ipv4[0]}"
	expect_equal "$(stat -c %a "$tpg"/{login_info,last_refusals} "$acl"/{info,auth/*} | uniq)" 444
	remove_acl
}

run_cases "$@"
