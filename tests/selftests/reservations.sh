#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Reservations and ALUA, and their saved state when the other driver takes over.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/reserve.sh"

everyone=0xffffffffffff00000000000000000000

# Logs in, and takes whatever unit attentions are pending.
attach() {
	login_as "$1"
	clear_attentions "$sg"
}

test_persistent_reservation() {
	local first

	start_target
	attach 1
	first=$sg
	attach 2
	reserve "$first" a1
	expect_write "$first" 0
	expect_write "$sg" "$conflict"
	expect_match "$(sg_persist -n --read-full-status "$sg" | tr -s ' \n' ' ')" \
		'Key=0xa1 .*holder.* 00 00 00 00 00 00 00 01 00 00 00 ff fe 00 00 01'

	sg_persist -n --out --register --param-sark=b2 "$sg"
	sg_persist -n --out --preempt-abort --param-rk=b2 --param-sark=a1 --prout-type=1 "$sg"
	clear_attentions "$first"
	expect_write "$first" "$conflict"

	# The reservation belongs to the initiator, not to its connection.
	logout
	attach 2
	expect_write "$sg" 0
	expect_write "$first" "$conflict"
}

# LIO would use the registration after freeing it, or leak it. The debug kernel shows both.
test_host_preempts_its_own_key() {
	local action

	start_target
	attach 1
	for action in --preempt --preempt-abort; do
		sg_persist -n --out --register --param-sark=a1 "$sg"
		sg_persist -n --out "$action" --param-rk=a1 --param-sark=a1 --prout-type=1 "$sg"
		expect_match "$(sg_persist -n --read-keys "$sg")" 'NO registered'
	done
}

test_reserve_6_ends_with_the_session() {
	local first

	start_target
	attach 1
	first=$sg
	attach 2
	sg_raw "$sg" 16 0 0 0 0 0 2>/dev/null
	expect_write "$first" "$conflict"
	logout
	wait_for grep -q '^No SPC' "$backstore/pr/res_holder"
	expect_write "$first" 0
}

test_alua() {
	local group

	start_target
	group=$backstore/alua/second
	mkdir "$group"
	put "$group/tg_pt_gp_id" 7
	put "$tpg/lun/lun_0/alua_tg_pt_gp" second
	attach 1
	expect_match "$(sg_vpd --page=di "$sg")" 'Target port group: 0x7'

	put "$group/alua_access_state" 2
	clear_attentions "$sg"
	expect_match "$(sg_rtpg --decode "$sg" | grep -A 1 'id : 0x7')" standby
	expect_failure sg_raw -r 512 "$sg" 28 0 0 0 0 0 0 0 1 0
	expect_match "$output" 'standby state'

	sg_stpg --optimized "$sg" >/dev/null
	expect_file "$group/alua_access_state" 0
	clear_attentions "$sg"
	expect_write "$sg" 0
}

# Hands LIO the registrations that it saved, as rtslib does when it restores a backstore.
restore_registrations() {
	local line fields

	while read -r line; do
		case $line in
		PR_REG_START*) fields= ;;
		PR_REG_END*) put "$backstore/pr/res_aptpl_metadata" "${fields#,}" ;;
		*) fields+=,$line ;;
		esac
	done <"$1"
}

# expect_handover FIRST-DRIVER SECOND-DRIVER
expect_handover() {
	local saved

	saved=$(<"$lio/dbroot")/pr/aptpl_srpt-disk0
	driver=$1
	start_target
	attach 1
	reserve "$sg" a1 --param-aptpl
	cp "$saved" "$tmp/registrations"
	rm "$saved"
	clean_up

	driver=$2
	start_driver
	add_fileio disk0
	restore_registrations "$tmp/registrations"
	export_backstores rxe0 "$backstore"
	attach 1
	expect_write "$sg" 0
	expect_match "$(sg_persist -n --read-reservation "$sg")" 'Key=0xa1.*Write Exclusive'
	attach 2
	expect_write "$sg" "$conflict"
}

test_aptpl_from_c() {
	expect_handover ib_srpt ib_srpt_rs
}

test_aptpl_to_c() {
	expect_handover ib_srpt_rs ib_srpt
}

# Saves the keys of a group's member, which holds the reservation, and of host 1, and loads them again.
restart_with_a_member() {
	local saved

	saved=$(<"$lio/dbroot")/pr/aptpl_srpt-disk0
	start_target
	add_acl "$everyone"
	login initiator_ext=9
	clear_attentions "$sg"
	reserve "$sg" a1
	attach 1
	sg_persist -n --out --register --param-sark=b2 --param-aptpl "$sg"
	cp "$saved" "$tmp/registrations"
	clean_up
	start_driver
	add_fileio disk0
	restore_registrations "$tmp/registrations"
	export_backstores rxe0 "$backstore"
	add_acl "$everyone"
	defer rm "$saved"
}

test_member_does_not_bring_back_a_stale_reservation() {
	local first

	restart_with_a_member
	attach 1
	first=$sg
	expect_write "$first" "$conflict"
	sg_persist -n --out --preempt --param-rk=b2 --param-sark=a1 --prout-type=1 "$first"
	login initiator_ext=9
	clear_attentions "$sg"
	expect_write "$sg" "$conflict"
	expect_match "$(sg_persist -n --read-reservation "$first")" 'Key=0xb2'
}

test_new_acl_does_not_bring_back_a_cleared_key() {
	restart_with_a_member
	login initiator_ext=9
	clear_attentions "$sg"
	sg_persist -n --out --clear --param-rk=a1 "$sg"
	attach 1
	expect_match "$(sg_persist -n --read-keys "$sg")" 'NO registered'
}

# The file's path holds the fabric's name, the target's name and the tag.
test_alua_metadata_path() {
	local directory

	start_target
	directory=$(<"$lio/dbroot")/alua/srpt/0x$gid+1
	mkdir -p "$directory"
	defer rm -r "$directory"
	put "$tpg/lun/lun_0/alua_tg_pt_write_md" 1
	put "$tpg/lun/lun_0/alua_tg_pt_offline" 1
	expect_match "$(<"$directory/lun_0")" alua_tg_pt_offline=1
}

run_cases "$@"
