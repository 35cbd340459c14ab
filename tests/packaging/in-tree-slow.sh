#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver builds in a kernel tree as a module and built in, and both kernels serve a LUN.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

# Copies of the source and of the debug kernel's objects stand at the paths of the originals, so
# that only what the new options touch is compiled again.
in_copy() {
	in_root --bind "$work/linux" "$source" --bind "$work/objects" "$kernel/build" "$@"
}

# build_kernel CONFIG-ARGUMENT...
# Sets $entry to a kernel that scripts/vm can boot.
build_kernel() {
	local make=(in_copy make -s -C "$source" O="$kernel/build" "${kernel_flags[@]}" -j"$(nproc)")

	if [[ ! -d $work/objects ]]; then
		cp -al "$source" "$work/linux"
		make in-tree KSRC="$work/linux"
		cp -a "$kernel/build" "$work/objects"
	fi
	in_copy "$source/scripts/config" --file "$kernel/build/.config" "$@"
	"${make[@]}" olddefconfig
	"${make[@]}" bzImage modules

	entry=$scratch/in-tree-${work##*-}-${scratch##*/}
	trap 'rm -rf "$cache"/*-"${entry##*/}"*' EXIT
	"${make[@]}" INSTALL_MOD_PATH="$entry" modules_install
	ln -s "$work/objects" "$entry/build"
	cp "$work/objects/arch/x86/boot/bzImage" "$entry/vmlinuz"
	cp "$work/objects/include/config/kernel.release" "$entry/release"
}

# kselftest_serves_a_lun SCRIPT
# Runs SCRIPT, and then the I/O test as the kernel's Makefile installs it.
kselftest_serves_a_lun() {
	local tests=drivers/infiniband/srpt_rs

	in_copy make -s -C "$source" O="$kernel/build" "${kernel_flags[@]}" TARGETS=$tests \
		INSTALL_PATH="$scratch/tests" kselftest-install
	grep -qx "$tests:io.sh" "$scratch/tests/kselftest-list.txt"
	SRPT_MODULE=none guest --kernel "$entry" --share "$scratch/tests" -- bash -exc \
		"$1; ${scratch@Q}/tests/$tests/${serves_a_lun##*/}"
}

check_module() {
	build_kernel -m INFINIBAND_SRPT_RS
	kselftest_serves_a_lun 'modinfo -n ib_srpt_rs | grep kernel/drivers/infiniband/ulp/srpt_rs/'
}

check_built_in() {
	build_kernel -e INFINIBAND -e TARGET_CORE -d INFINIBAND_SRPT -e INFINIBAND_SRPT_RS
	kselftest_serves_a_lun \
		'[[ -d /sys/kernel/debug/ib_srpt_rs && ! -e /sys/module/ib_srpt_rs/initstate ]]'
}

need_kernel debug
run_checks "$@"
