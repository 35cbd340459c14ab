#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Verified I/O with each kind of data descriptor, each backend and each address family.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/probe.sh"

setup() {
	start_driver
	add_fileio file
	file=$image
	add_null_blk block memory_backed=1 max_sectors=16384
	block=$image
	add_ramdisk ram
	export_backstores rxe0 "$lio"/core/{fileio_0/file,iblock_0/block,rd_mcp_0/ram}
}

# verify_sizes SIZE...
# One fio job for each size, over enough of the disk for a few commands to be in flight.
verify_sizes() {
	local size jobs=()

	allow_large_requests
	for size; do
		jobs+=("--name=$size" --stonewall "--bsrange=$size-$size"
			"--size=$((size < 65536 ? size * 16 : size < 1048576 ? size * 2 : size))")
	done
	verify_io "${jobs[@]}"
}

# Registered memory is one region, however scattered its pages are.
test_direct_descriptors() {
	load_initiator use_imm_data=0 cmd_sg_entries=255 indirect_sg_entries=2048
	login max_sect=16384
	verify_sizes 512 4096 66048 $((1 << 20)) $((8 << 20))
	logout
}

# Without registration, each run of contiguous pages has a descriptor of its own.
test_indirect_descriptors() {
	load_initiator use_imm_data=0 never_register=1 cmd_sg_entries=255
	login max_sect=16384
	verify_sizes 512 8192 66048 $((1 << 20)) $((8 << 20))
	logout
}

# Writes of up to 8 KiB travel in the request.
test_immediate_data() {
	load_initiator
	login
	expect_log 'using immediate data'
	verify_sizes 512 1536 4096 7680 8192 8704
	logout
}

# Then it suits any size of block. An adapter that cannot scatter a request has it on a sector.
test_immediate_data_starts_on_a_page() {
	local all aligned

	load_initiator
	login
	find_lun 1
	# shellcheck disable=SC2016 # The kernel reads it.
	add_probe bio_add_page 'offset=$arg4:u32'
	verify_sizes 512 4096 8192
	all=$(calls_of bio_add_page) aligned=$(grep -c ' offset=0$' "$tracing/trace")
	if [[ $adapter ]] && holds "$rig/max_recv_sge" 1; then
		((aligned < all)) || fail "the adapter has scattered requests"
	else
		expect_equal "$aligned" "$all" "the number of buffers that start on a page"
	fi
	logout
}

# verify_backend LUN [BACKING-FILE]
verify_backend() {
	load_initiator
	login
	find_lun "$1"
	verify_io --bsrange=512-128k --size=512k
	round_trip 256
	(($# == 1)) || dd if="$2" bs=256K count=1 status=none | cmp - "$tmp/sent"
	logout
}

test_fileio() {
	verify_backend 0 "$file"
}

test_iblock() {
	verify_backend 1 "$block"
}

test_ramdisk() {
	verify_backend 2
}

test_ipv6() {
	login "dest=[${ipv6[0]}]:$cm_port"
	round_trip
	logout
}

test_four_channels() {
	login ch_count=4
	expect_file "/sys/class/scsi_host/host$host/ch_count" 4
	verify_io --numjobs=4 --size=256k --offset_increment=1m --cpus_allowed_policy=split \
		"--cpus_allowed=$(</sys/devices/system/cpu/online)"
	logout
}

test_sense_data() {
	login
	expect_failure sg_raw "$sg" c9 0 0 0 0 0
	expect_match "$output" 'Illegal Request.*Invalid command operation code'
	expect_failure sg_raw -r 512 "$sg" 28 0 7f ff ff ff 0 0 1 0
	expect_match "$output" 'Logical block address out of range'
	round_trip 4
	logout
}

# VERIFY and SYNCHRONIZE CACHE name blocks, but transfer none.
test_ranges_without_data() {
	local opcode

	login
	for opcode in 2f 35; do
		sg_raw "$sg" $opcode 0 0 0 0 0 0 0 8 0
	done
	for opcode in 8f 91; do
		sg_raw "$sg" $opcode 0 0 0 0 0 0 0 0 0 0 0 0 8 0 0
	done
	logout
}

test_write_protected_lun() {
	put "$acl/lun_0/write_protect" 1
	login
	expect_file "/sys/block/${disk##*/}/ro" 1
	head -c 65536 "$file" >"$tmp/before"
	# One block travels in the request; 128 would have to be fetched.
	for blocks in 1 128; do
		expect_failure sg_raw -s $((blocks * 512)) -i /dev/urandom "$sg" \
			2a 0 0 0 0 0 0 0 "$(printf %x "$blocks")" 0
		expect_match "$output" 'Write protected'
	done
	cmp -n 65536 "$file" "$tmp/before"
	logout
	put "$acl/lun_0/write_protect" 0
}

# LIO then answers from a stand-in, which has no data.
test_unmapped_lun_0() {
	load_initiator
	login
	round_trip 4
	remove_directories "$acl/lun_0"
	expect_failure sg_raw -r 512 "$sg" 28 0 0 0 0 0 0 0 1 0
	expect_match "$output" 'Logical unit not supported'
	expect_failure sg_raw "$sg" 35 0 0 0 0 0 0 0 0 0
	expect_match "$output" 'Logical unit not supported'
	expect_match "$(sg_luns "$sg")" 0002000000000000
	logout
	map_lun 0
}

run_cases "$@"
