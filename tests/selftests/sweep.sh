#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Sends every opcode, with every kind of buffer, to every kind of LUN, and then to the C driver.
#
#	SRPT_SWEEP  the percentage of the commands to send
#	SRPT_SEED   chooses them, and their fields
#	SRPT_TRACE  prints each command before it is sent, to find the one that ends in an oops

. "$(dirname "$0")/lib.sh"
. "$selftests/lib/protocol.sh"

percent=${SRPT_SWEEP:-10}
seed=${SRPT_SEED:-1}
# The sweep addresses this many bytes at the end of each disk.
window=32768

# sweep [SG...]
# Sweeps $stores with this driver, and compares the answers of the C driver.
sweep() {
	local status=0

	need_programs srp-initiator
	need_installed ib_srpt
	need_modules rdma_ucm
	add_link 0
	add_ramdisk marker 1
	# srp-initiator makes ACLs for five LUNs.
	stores+=("$backstore" "$backstore")
	serve_protocol_backstores
	srp-initiator sweep "$percent" "$seed" "$tmp/answers" "$initiator" "$@" || status=1
	switch_driver ib_srpt
	srp-initiator sweep "$percent" "$seed" "$tmp/answers" "$initiator" "$@"
	return "$status"
}

# fail_locally OPCODE STATUS KEY CODE
# Has the newest scsi_debug device answer OPCODE without executing it.
fail_locally() {
	put "/sys/kernel/debug/scsi_debug/$local_host:0:0:0/error" "2 1 $1 0 0 $2 $3 $4 0"
}

test_passthrough() {
	local drive opcode stores=() nodes=()

	load_scsi_debug dev_size_mb=1 per_host_store=1
	for drive in disk:0 tape:1 optical:5; do
		add_pscsi "${drive%:*}" "${drive#*:}"
		stores+=("$backstore") nodes+=("$local_sg")
		# A status that comes without sense data: RESERVATION CONFLICT.
		fail_locally 0xc1 0x18 0 0
		[[ $drive != tape:* ]] || continue
		# scsi_debug executes these tape commands on any device, and oopses if it has no tape.
		for opcode in 0x04 0x10 0x11 0x19 0x2b; do
			fail_locally "$opcode" 2 5 0x20
		done
	done
	sweep "${nodes[@]}"
}

# use_backstore TYPE [ATTRIBUTE...]
# Adds $backstore to $stores, with that type of protection and those attributes switched on.
use_backstore() {
	local attribute

	holds "$backstore/attrib/pi_prot_type" "$1" || put "$backstore/attrib/pi_prot_type" "$1"
	expect_file "$backstore/attrib/pi_prot_type" "$1"
	for attribute in "${@:2}"; do
		put "$backstore/attrib/$attribute" 1
	done
	stores+=("$backstore")
}

# add_file_and_ramdisk TYPE
add_file_and_ramdisk() {
	local file=$tmp/fileio_$1.img attributes=(emulate_tpu emulate_tpws emulate_write_cache)

	need_modules target_core_file
	truncate -s "$window" "$file"
	add_backstore fileio "fileio_$1" "fd_dev_name=$file,fd_dev_size=$window"
	if (($1)); then
		defer rm -f "$file.protection"
		attributes+=(pi_prot_format)
	fi
	use_backstore "$1" "${attributes[@]}"
	add_backstore rd_mcp "ramdisk_$1" "rd_pages=$((window / 4096))"
	use_backstore "$1"
}

add_loop_disk() {
	local loop

	need_modules loop
	truncate -s "$window" "$tmp/loop.img"
	loop=$(losetup --find --show "$tmp/loop.img")
	# The kernel puts this off until the backstore is gone.
	defer losetup --detach "$loop"
	add_iblock iblock_0 "$loop"
	use_backstore 0 emulate_tpu emulate_tpws
}

# sweep_protected TYPE
# Adds the three backends with that type of protection to $stores, and sweeps them all.
sweep_protected() {
	local host disk sg

	add_file_and_ramdisk "$1"
	load_scsi_debug dev_size_mb=1 dix=1 dif="$1"
	add_scsi_device 0
	host=$local_host
	find_lun 0
	add_iblock "iblock_$1" "$disk"
	expect_file "$backstore/attrib/hw_pi_prot_type" "$1"
	use_backstore "$1"
	sweep
	# This disk is the only one that is larger than what the sweep checks.
	cmp -n $(((1 << 20) - window)) "$disk" /dev/zero
}

test_plain_and_type_1() {
	local stores=()

	add_file_and_ramdisk 0
	add_loop_disk
	sweep_protected 1
}

test_type_3() {
	local stores=()

	sweep_protected 3
}

run_cases "$@"
