# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh sets the rest.
#
# The disks of tests/adapter/media.c, and two ports for them. A test sources this after lib.sh.

media=/sys/kernel/debug/rig_media

mend_media() {
	local control

	for control in "$media"/*/{bad_end,hold,delay_ms,frozen}; do
		put "$control" 0
	done
}

need_media() {
	need_modules rig_media target_core_file target_core_iblock
	defer mend_media
}

# An enabled port without LUNs on rxe1, which srp-initiator finds through SRP_SECOND_*.
add_second_port() {
	local gid tpg

	add_link 1
	port_gid rxe1
	add_tpg "0x$gid"
	put "$tpg/enable" 1
	export SRP_SECOND_DEVICE=rxe1 SRP_SECOND_ADDRESS=${ipv4[1]}:$cm_port SRP_SECOND_TPG=$tpg
}

# The same, and another on rxe0.
start_two_ports() {
	need_media
	need_modules rdma_ucm
	start_driver
	add_second_port
	port_gid rxe0
	add_tpg "0x$gid"
	put "$tpg/enable" 1
	export SRP_DRIVER=$driver SRP_DEVICE=rxe0 SRP_ADDRESS=${ipv4[0]}:$cm_port SRP_TPG=$tpg
}
