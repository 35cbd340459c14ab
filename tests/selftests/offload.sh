#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Commands whose data is not just written: COMPARE AND WRITE, WRITE SAME, UNMAP and EXTENDED COPY.
# LIO expects a certain shape of scatterlist for each, which depends on the block size.

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/blocks.sh"

# fileio and iblock with blocks of 512 bytes, and the same with 4096.
luns=(0 1 2 3)

setup() {
	local size store stores=()

	start_driver
	for size in 512 4096; do
		add_fileio "file$size" 4
		put "$backstore/attrib/block_size" "$size"
		stores+=("$backstore")
		add_null_blk "block$size" memory_backed=1 discard=1 "blocksize=$size"
		stores+=("$backstore")
	done
	for store in "${stores[@]}"; do
		put "$store/attrib/emulate_tpu" 1
		put "$store/attrib/emulate_tpws" 1
		put "$store/attrib/max_unmap_block_desc_count" 1000
	done
	export_backstores rxe0 "${stores[@]}"
	login_both_ways
}

# Each initiator has two racers.
test_compare_and_write_race() {
	local lun nodes races=()

	for lun in "${luns[@]}"; do
		nodes=''
		for host in "${hosts[@]}" "${hosts[@]}"; do
			find_lun "$lun"
			nodes+=,$sg
		done
		races+=("$(<"/sys/block/${disk##*/}/queue/logical_block_size"):${nodes#,}")
	done
	python3 -BS "$selftests/lib/race_for_block.py" 24 "${races[@]}"
}

# expect_changed FILE LBA BLOCKS
# Of the first 32 blocks, those hold the start of FILE, and the others their noise.
expect_changed() {
	local start=$(($2 * block_size)) length=$(($3 * block_size))

	read_blocks 0 32
	cmp -n "$start" "$tmp/received" "$tmp/noise"
	cmp -n "$length" "$tmp/received" "$1" "$start" 0
	cmp -n $((32 * block_size - start - length)) -i $((start + length)) "$tmp/received" "$tmp/noise"
}

write_same() {
	write_blocks 0 32
	head -c "$block_size" /dev/urandom >"$tmp/block"
	cat "$tmp/block"{,,,,,,,,} >"$tmp/blocks"
	make_cdb 41 0 3 9
	expect_good sg_raw -s "$block_size" -i "$tmp/block" "$sg" "${cdb[@]}"
	expect_changed "$tmp/blocks" 3 9
	# The longer CDB, with UNMAP.
	expect_good sg_write_same --16 --unmap --lba 3 --num 9 --xferlen "$block_size" "$sg"
	expect_changed /dev/zero 3 9
}

test_write_same() {
	both_ways write_same "${luns[@]}"
}

# The list spans two pages, and only its last descriptor names any blocks: 8 of them, from 16 on.
unmap() {
	write_blocks 0 32
	expect_good sg_raw -s 6408 -i "$tmp/list" "$sg" 42 00 00 00 00 00 00 19 08 00
	expect_changed /dev/zero 16 8
}

test_unmap() {
	{
		printf '\x19\x06\x19\x00'
		head -c $((4 + 399 * 16)) /dev/zero
		printf '\0\0\0\0\0\0\0\x10\0\0\0\x08\0\0\0\0'
	} >"$tmp/list"
	both_ways unmap "${luns[@]}"
}

# From a fileio LUN to the iblock one after it.
extended_copy() {
	local source=$sg

	write_blocks 40 10
	find_lun $((lun + 1))
	write_blocks 0 32
	expect_good sg_xcopy "if=$source" "of=$sg" "bs=$block_size" skip=40 seek=5 count=10 id_usage=disable
	tail -c +$((40 * block_size + 1)) "$tmp/noise" >"$tmp/source"
	expect_changed "$tmp/source" 5 10
}

test_extended_copy() {
	both_ways extended_copy 0 2
}

run_cases "$@"
