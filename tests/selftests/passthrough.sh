#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# LUNs whose device answers for itself, through pSCSI or target_core_user. Commands have to arrive
# unchanged and in their order, and the answers have to come back as they were given.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blocks.sh"

# The LUNs. All but the last are scsi_debug's, and $direct has their nodes on the target's side.
scsi_disk=0 tape=1 optical=2 user_disk=3

setup() {
	local type stores=()

	start_driver
	load_scsi_debug
	direct=()
	for type in 0 1 5; do
		add_pscsi "type$type" "$type"
		stores+=("$backstore")
		direct+=("$local_sg")
	done
	add_user_disk user 8
	export_backstores rxe0 "${stores[@]}" "$backstore"
	login_both_ways
	for host in "${hosts[@]}"; do
		find_lun "$user_disk"
		find_generic "$host" "$tape"
		find_generic "$host" "$optical"
	done
	host=${hosts[0]}
	make_noise
}

# Starts the lists of the commands that reach the devices.
watch_arrivals() {
	mark_log
	put "$scsi_debug/opts" 1
	: >"$cdb_log"
}

# expect_arrivals CDB...
# Just these commands have reached a device, in this order. Ends the watch.
expect_arrivals() {
	put "$scsi_debug/opts" 0
	expect_equal $'\n'"$({ kernel_log && cat "$cdb_log"; } |
		sed -nE 's/.*scsi_debug: tag=.*, cmd (.*) $/\1/p; s|^([0-9a-f ]+) /[0-9]+$|\1|p')" \
		"$(printf '\n%s' "$@")" "what arrived"
}

# answer BYTES
# Prints the status, the sense data, the length and the checksum of the answer to $cdb.
answer() {
	send_in "$1" 2>&1 || :
	cksum <"$tmp/received"
}

# expect_passed_through LUN BYTES CDB
# The command arrives as it was sent, and gets the answer that the device gives directly.
expect_passed_through() {
	local expected

	read -ra cdb <<<"$3"
	expected=$(sg=${direct[$1]} answer "$2")
	find_generic "$host" "$1"
	watch_arrivals
	expect_equal "$(answer "$2")" "$expected" "the answer to $3"
	expect_arrivals "$3"
}

# To a disk these are SYNCHRONIZE CACHE with IMMED, and WRITE SAME.
test_tape_commands() {
	# SPACE(16) to the end of data, and ERASE(16).
	expect_passed_through "$tape" 0 '91 03 00 00 00 00 00 00 00 00 00 00 00 00 00 00'
	expect_passed_through "$tape" 0 '93 01 00 00 00 00 00 00 00 00 00 00 00 00 00 00'
	# READ BLOCK LIMITS, with room to spare.
	expect_passed_through "$tape" 512 '05 00 00 00 00 00'
}

# READ SUB-CHANNEL has the opcode of a disk's UNMAP, and the other direction.
test_optical_commands() {
	expect_passed_through "$optical" 24 '42 02 40 01 00 00 00 00 18 00'
	expect_passed_through "$optical" 255 '12 00 00 00 ff 00'
}

test_flush_keeps_immed() {
	local flush='35 02 00 00 00 00 00 00 08 00'

	expect_passed_through "$scsi_disk" 0 "$flush"
	find_lun "$user_disk"
	watch_arrivals
	expect_good send_out 0
	expect_arrivals "$flush"
}

# tape_cdb OPCODE BYTES
tape_cdb() {
	local text

	printf -v text '%02x ' "0x$1" 0 $(($2 >> 16)) $(($2 >> 8 & 255)) $(($2 & 255)) 0
	read -ra cdb <<<"$text"
}

rewind() {
	tape_cdb 01 0
	expect_good send_out 0
}

# read_tape COUNT
# Prints the answers to that many reads of 16 KiB, from the start of the tape.
read_tape() {
	local count

	rewind
	tape_cdb 08 16384
	for ((count = $1; count; count--)); do
		answer 16384
	done
}

# A record that is shorter than the read has data, CHECK CONDITION and a residual all at once.
test_short_tape_record() {
	local size answers

	find_generic "$host" "$tape"
	rewind
	for size in 1000 16384 9001 20000; do
		tape_cdb 0a "$size"
		expect_good send_out "$size" "$size"
	done
	answers=$(read_tape 4)
	expect_equal "$answers" "$(sg=${direct[tape]} read_tape 4)" "what the tape gave"
	expect_match "$answers" "Check Condition.*\[15384\] +ILI.*Writing 1000 bytes.*Good.*\
Writing 16384 bytes.*\[7383\] +ILI.*Writing 9001 bytes.*ILI.*Writing 16384 bytes"
	# scsi_debug keeps only the first four bytes of a record.
	read_tape 1 >/dev/null
	cmp -n 4 "$tmp/received" "$tmp/noise" 0 1000
}

# Without a residual, the initiator would take what its buffer held for a record.
test_tape_filemark() {
	local answers

	find_generic "$host" "$tape"
	rewind
	tape_cdb 10 1
	expect_good send_out 0
	answers=$(read_tape 2)
	expect_equal "$answers" "$(sg=${direct[tape]} read_tape 2)" "what the tape gave"
	expect_match "$answers" 'FMK.*No data received.*Blank Check'
}

# scsi_debug reports RECOVERED ERROR for each command while it is told to.
test_recovered_read_has_its_data() {
	find_lun "$scsi_disk"
	write_blocks 0 8
	make_cdb 28 0 0 8
	defer put "$scsi_debug/every_nth" 0
	put "$scsi_debug/opts" 8
	put "$scsi_debug/every_nth" 1
	output=$(answer 4096)
	put "$scsi_debug/every_nth" 0
	put "$scsi_debug/opts" 0
	expect_match "$output" 'Check Condition.*Recovered Error'
	expect_received "$tmp/noise" 4096
}

# expect_protected LUN HARMLESS-CDB CDB...
expect_protected() {
	local text mapped

	initiator_name rxe0 1
	mapped=$tpg/acls/$initiator/lun_$1
	find_generic "$host" "$1"
	defer put "$mapped/write_protect" 0
	put "$mapped/write_protect" 1
	watch_arrivals
	for text in "${@:3}"; do
		read -ra cdb <<<"$text"
		expect_failure send_out 0
		expect_match "$output" 'Data Protect'
	done
	read -ra cdb <<<"$2"
	expect_good send_out 0
	expect_arrivals "$2"
	put "$mapped/write_protect" 0
}

# None of these has data, by which LIO would judge.
test_read_only() {
	local format='04 00 00 00 00 00' ready='00 00 00 00 00 00'

	# REWIND; ERASE, WRITE FILEMARKS and FORMAT MEDIUM.
	expect_protected "$tape" '01 00 00 00 00 00' '19 00 00 00 00 00' '10 00 00 00 01 00' "$format"
	# WRITE SAME with NDOB, and SANITIZE.
	expect_protected "$scsi_disk" "$ready" "$format" \
		'93 01 00 00 00 00 00 00 00 00 00 00 00 01 00 00' '48 02 00 00 00 00 00 00 00 00'
	# BLANK.
	expect_protected "$optical" "$ready" 'a1 00 00 00 00 00 00 00 00 00 00 00'
	expect_protected "$user_disk" "$ready" "$format" 'c1 00 00 00 00 00 00 00 00 00'
}

test_short_user_record() {
	find_lun "$user_disk"
	write_blocks 0 1
	cdb=(c0 00 00 00 00 00 00 00 00 c8)
	expect_match "$(answer 4096)" 'Check Condition.*No Sense.*ILI'
	expect_received "$tmp/noise" 200
}

# expect_order LUN
# The target has to fetch the data of a large write, while the small one behind it is complete.
expect_order() {
	local blocks lba=0 commands=()

	for blocks in 256 1 128 2 17 3 512 4; do
		if (($1 == tape)); then
			tape_cdb 0a $((blocks * 512))
		else
			make_cdb 2a 0 $((lba++)) "$blocks"
		fi
		commands+=("${cdb[*]}/$((blocks * 512))")
	done
	find_generic "$host" "$1"
	watch_arrivals
	python3 -BS "$selftests/lib/queue_writes.py" "$sg" "${commands[@]}"
	expect_arrivals "${commands[@]%/*}"
}

test_tape_order() {
	expect_order "$tape"
}

test_user_order() {
	expect_order "$user_disk"
}

# Immediate data of 4 or 8 KiB does not lie within one page.
write_each_size() {
	local blocks lba=0

	for blocks in 1 7 8 15 16 17 256; do
		write_blocks "$lba" "$blocks"
		lba=$((lba + blocks))
	done
	expect_noise 0 "$lba"
}

test_pscsi_writes() {
	both_ways write_each_size "$scsi_disk"
	sg=${direct[scsi_disk]} expect_noise 0 320
}

test_user_writes() {
	both_ways write_each_size "$user_disk"
	cmp -n 160K "$image" "$tmp/noise"
}

test_user_verified_io() {
	find_lun "$user_disk"
	verify_io --bsrange=512-128k
}

test_hung_handler() {
	find_lun "$user_disk"
	make_noise
	hang_handler
	write_blocks 0 64 &
	wait_for holds "/sys/class/scsi_device/$host:0:0:$user_disk/device/device_busy" 1
	find_lun "$scsi_disk"
	expect_good unit_is_ready "$sg"
	expect_failure cmp -n 32K "$image" "$tmp/noise"
	resume_handler
	wait $!
	cmp -n 32K "$image" "$tmp/noise"
}

run_cases "$@"
