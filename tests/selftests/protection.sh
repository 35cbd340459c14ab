#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# LUNs with protection information. SRP does not carry it, so LIO adds it to each write and checks
# it on each read, by lengths that it takes from the CDB.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blocks.sh"

# protect TYPE
protect() {
	put "$backstore/attrib/pi_prot_type" "$1"
	expect_file "$backstore/attrib/pi_prot_type" "$1"
	stores+=("$backstore")
}

# add_protected_file TYPE
add_protected_file() {
	add_fileio "file$1" 1
	file=$image
	protect "$1"
	put "$backstore/attrib/pi_prot_format" 1
	defer rm "$file.protection"
}

# add_protected_disk TYPE
# An iblock backstore on a disk and an adapter that both check.
add_protected_disk() {
	local host disk sg

	load_scsi_debug "dif=$1" dix=1
	add_scsi_device 0
	host=$local_host
	find_lun 0
	add_iblock "block$1" "$disk"
	expect_file "$backstore/attrib/hw_pi_prot_type" "$1"
	stores+=("$backstore")
}

# start_protected_target TYPE
# LUNs 0 to 2 are fileio, ramdisk and iblock.
start_protected_target() {
	stores=()
	start_driver
	add_protected_file "$1"
	add_ramdisk "ram$1" 1
	protect "$1"
	add_protected_disk "$1"
	export_backstores rxe0 "${stores[@]}"
	login_both_ways
}

# The protection information of more than 512 blocks takes a second page.
exact_lengths() {
	local blocks lba=0

	for blocks in 1 8 16 17 520; do
		write_blocks "$lba" "$blocks"
		lba=$((lba + blocks))
	done
	expect_noise 0 "$lba"
	expect_noise 9 1
}

no_blocks() {
	local flags

	for flags in 00 60; do
		make_cdb 28 "$flags" 0 0
		expect_good send_in 0
		make_cdb 2a "$flags" 0 0
		expect_good send_out 0
	done
	make_cdb 28 0 0 0
	expect_good send_in 512
	expect_received /dev/null 0
}

# expect_refused_write OPCODE FLAGS BLOCKS BYTES
# Its data is not what write_blocks put there.
expect_refused_write() {
	make_cdb "$1" "$2" 0 "$3"
	expect_failure send_out "$4" 1
	expect_match "$output" 'Illegal Request'
}

wrong_lengths() {
	make_cdb 28 0 0 2
	expect_good send_in 8192
	expect_received "$tmp/noise" 1024
	expect_refused_write 2a 00 8 512
	expect_refused_write 2a 00 1 4096
	expect_refused_write 2a 00 1 0
	# With WRPROTECT, LIO takes the length of the data from the CDB.
	expect_refused_write 2a 60 8 512
	expect_refused_write 2a 60 32 8704
	expect_refused_write 2a 60 1 0
	# So it does with RDPROTECT, and would send more than there is room for.
	make_cdb 28 60 0 32
	expect_failure send_in 8704
	expect_match "$output" 'Illegal Request'
	expect_noise 0 32
}

every_length() {
	exact_lengths
	no_blocks
	wrong_lengths
}

# check_type TYPE
check_type() {
	start_protected_target "$1"
	both_ways every_length 0 1 2

	# The protection is real: a byte that changes behind LIO's back is noticed.
	find_lun 0
	printf 'not noise' | dd of="$file" bs=512 seek=3 conv=notrunc status=none
	make_cdb 28 0 0 8
	expect_failure send_in 4096
	expect_match "$output" 'guard check failed'
}

test_type_1() {
	check_type 1
}

test_type_3() {
	check_type 3
}

# A write that is shorter than its CDB says must not be made up from what its buffer held before.
test_no_data_of_another_lun() {
	stores=()
	start_driver
	add_protected_file 1
	add_ramdisk other 1
	export_backstores rxe0 "${stores[@]}" "$backstore"
	login
	make_noise
	find_lun 1
	write_blocks 0 32
	expect_noise 0 32

	find_lun 0
	make_cdb 2a 60 0 32
	expect_failure sg_raw -s 8704 -i /dev/zero "$sg" "${cdb[@]}"
	expect_match "$output" 'Illegal Request'
	cmp -n 16K "$file" /dev/zero
}

test_compare_and_write_reads_back() {
	start_protected_target 1
	make_noise
	for lun in 0 1 2; do
		find_lun "$lun"
		write_blocks 0 1
		expect_good sg_compare_and_write --in="$tmp/noise" --lba=0 "$sg"
		read_blocks 0 1
		expect_received "$tmp/noise" 512 512
	done
}

run_cases "$@"
