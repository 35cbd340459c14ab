#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The machine swaps onto its own LUN, so the target has to work when reclaim waits for it.
#
# Boot with "mem=512M": the test fills the machine's memory.

. "$(dirname "$0")/lib.sh"

# statistic FILE NAME
statistic() {
	awk -v name="$2" '$1 == name { print $2 }' "/proc/$1"
}

# Fills that many MiB with pages that all differ, and checks them.
fill_memory() {
	python3 - "$1" <<-'EOT'
		import mmap, struct, sys
		memory = mmap.mmap(-1, int(sys.argv[1]) << 20, flags=mmap.MAP_PRIVATE)
		pages = range(0, len(memory), mmap.PAGESIZE)
		for page in pages:
		    struct.pack_into("Q", memory, page, page + 1)
		sys.exit(any(struct.unpack_from("Q", memory, page) != (page + 1,) for page in pages[::16]))
	EOT
}

# A RAM disk has all its pages from the start, so swapping to it does free memory.
test_swap_onto_own_lun() {
	local reserve=/proc/sys/vm/min_free_kbytes swapped filler

	need_programs python3
	# rxe takes its packets from the reserve for atomic allocations, and warns once it has lost one.
	defer put $reserve "$(<$reserve)"
	put $reserve 32768
	start_driver
	add_ramdisk swap 160
	export_backstores rxe0 "$backstore"
	login
	mkswap --quiet "$disk"
	swapon "$disk"
	defer swapoff "$disk"

	swapped=$(statistic vmstat pswpout)
	fill_memory $(($(statistic meminfo MemAvailable:) / 1024 + 48)) &
	filler=$!
	wait_for test ! -e "/proc/$filler"
	wait "$filler"
	expect_that "$(statistic vmstat pswpout) - $swapped > 4096"
	expect_no_log 'SRP abort called'
}

run_cases "$@"
