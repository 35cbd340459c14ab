# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh sets the rest.
#
# The target that srp-initiator expects. A test sources this after lib.sh.

gate=$tmp/gate

remove_gate() {
	# A case that was interrupted leaves the file system frozen.
	fsfreeze --unfreeze "$gate" 2>/dev/null || :
	clear_target
	remove_backstores
	losetup --detach "$1"
	wait_for umount --quiet "$gate"
	rm "$tmp/gate.fs"
}

# The backstores, in the order of their LUNs. Freezing $gate holds up writes to the second and third.
add_protocol_backstores() {
	local loop

	need_modules loop target_core_file rdma_ucm ib_umad
	mkdir -p "$gate"
	mkfs.ext4 -q -O ^has_journal "$tmp/gate.fs" 16M >/dev/null
	mount -t ext4 -o loop "$tmp/gate.fs" "$gate"
	truncate -s 4M "$gate"/{block,file}
	loop=$(losetup --find --show "$gate/block")
	defer remove_gate "$loop"

	add_ramdisk ram 64
	add_iblock gated "$loop"
	add_backstore fileio file "fd_dev_name=$gate/file,fd_dev_size=$((4 << 20))"
	add_null_blk null
	add_ramdisk witness 1
	stores=("$lio"/core/{rd_mcp_0/ram,iblock_0/gated,fileio_0/file,iblock_0/null,rd_mcp_0/witness})
}

# serve_protocol_backstores [MODULE-PARAMETER...]
# Loads the driver, with a shared receive queue that a few channels can use up.
serve_protocol_backstores() {
	load_driver srpt_srq_size=256 "$@"
	listen
	export_backstores rxe0 "${stores[@]}"
	export SRP_DRIVER=$driver SRP_DEVICE=rxe0 SRP_ADDRESS=${ipv4[0]}:$cm_port SRP_TPG=$tpg
	export SRP_GATE=$gate
}

# start_protocol_target [MODULE-PARAMETER...]
start_protocol_target() {
	add_link 0
	add_protocol_backstores
	serve_protocol_backstores "$@"
}

# switch_driver MODULE
# Serves the same backstores with another driver.
switch_driver() {
	clear_target
	unload_driver
	driver=$1
	serve_protocol_backstores
}
