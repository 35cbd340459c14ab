#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# targetcli, and configurations that move between this driver and the C one.

. "$(dirname "$0")/lib.sh"

# Saved by targetcli under the C driver.
c_config=$selftests/data/saveconfig-c.json

start_tools() {
	need_dbus
	start_driver
	initiator_name rxe0
	export TARGETCLI_HOME=$tmp/targetcli
}

# cli COMMAND...
# One run for all the commands, since targetcli is slow to start.
cli() {
	printf '%s\n' 'set global auto_save_on_exit=false color_mode=false' "$@" exit | targetcli
}

# expect_same_targets FILE FILE
expect_same_targets() {
	local filter='.targets | walk(if type == "array" then sort else . end)'

	expect_equal "$(jq '.targets | length' "$1")" 1 "the number of targets"
	diff -u <(jq -S "$filter" "$1") <(jq -S "$filter" "$2")
}

test_create_save_restore() {
	local target

	start_tools
	target=/srpt/ib.$gid
	cli "/backstores/fileio create disk0 $tmp/disk0.img 16M" "/srpt create ib.$gid" \
		"$target/luns create /backstores/fileio/disk0" "$target/acls create ib.${initiator#0x}" \
		"$target set attribute srp_sq_size=512" "saveconfig $tmp/saved.json" \
		'clearconfig confirm=true' >"$tmp/output"
	[[ ! -e $srpt/0x$gid ]]
	expect_refusal 0x00010001

	targetctl restore "$tmp/saved.json"
	login
	round_trip
	cli 'sessions detail' >"$tmp/output"
	expect_match "$(<"$tmp/output")" \
		"name: ib.${initiator#0x}.*backstore: fileio/disk0.*address: ${ipv4[0]}"

	# With a channel that can no longer be told to go.
	set_link 0 down
	targetctl clear
	wait_for has_channels 0
	clean_up

	driver=ib_srpt
	start_driver
	targetctl restore "$tmp/saved.json"
	expect_file "$srpt/0x$gid/tpgt_1/attrib/srp_sq_size" 512
	login
	targetctl save "$tmp/again.json"
	expect_same_targets "$tmp/saved.json" "$tmp/again.json"
}

test_configuration_saved_under_c() {
	start_driver
	sed "s|/srv/srp/|$tmp/|" "$c_config" >"$tmp/c.json"
	targetctl restore "$tmp/c.json"
	login
	round_trip
	find_lun 1
	round_trip
	targetctl save "$tmp/again.json"
	expect_same_targets "$c_config" "$tmp/again.json"
}

run_cases "$@"
