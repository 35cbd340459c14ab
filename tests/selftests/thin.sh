#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A Linux host frees the space of a thin LUN through its block layer.

. "$(dirname "$0")/lib.sh"

# serve_thin KIND
# LUN 0 is a sparse file, or a loop device on one. Sets $image.
serve_thin() {
	local loop

	start_driver
	if [[ $1 == fileio ]]; then
		add_fileio thin
	else
		need_modules loop
		image=$tmp/thin.img
		truncate -s 64M "$image"
		loop=$(losetup --find --show "$image")
		add_iblock thin "$loop"
		# It goes once the backstore has let go.
		losetup --detach "$loop"
	fi
	put "$backstore/attrib/emulate_tpu" 1
	export_backstores rxe0 "$backstore"
	login
}

used_mib() {
	du -m "$image" | cut -f 1
}

expect_thin() {
	serve_thin "$1"
	dd if=/dev/urandom of="$disk" bs=1M count=8 oflag=direct conv=fsync status=none
	expect_that "$(used_mib) >= 8"
	blkdiscard "$disk"
	expect_equal "$(used_mib)" 0 "the space in use after blkdiscard"

	mkdir -p "$tmp/mount"
	mkfs.ext4 -q -O ^has_journal "$disk"
	# Otherwise ext4 writes its inode tables at some time in the next seconds.
	mount -o noinit_itable "$disk" "$tmp/mount"
	defer umount "$tmp/mount"
	dd if=/dev/urandom of="$tmp/mount/file" bs=1M count=8 conv=fsync status=none
	rm "$tmp/mount/file"
	sync -f "$tmp/mount"
	expect_that "$(used_mib) >= 8"
	fstrim "$tmp/mount"
	expect_that "$(used_mib) <= 2"
}

test_fileio() {
	expect_thin fileio
}

test_iblock() {
	expect_thin iblock
}

run_cases "$@"
