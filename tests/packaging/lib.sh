# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the checks of the build and installation commands share. They run on the host.

# shellcheck source=scripts/lab/checks.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lab/checks.sh"
# shellcheck source=scripts/lab/guest.sh
. "$top/scripts/lab/guest.sh"

export SRPT_TOOLS=none
# What the make that started us was given must not reach the makes under test.
unset KDIR KERNEL IMAGE LLVM DESTDIR SRPT_DROP_IN

# guest [VM-OPTION...] -- COMMAND...
guest() {
	"$top/scripts/vm" --timeout 900 "$@"
}

# Makes $scratch/root a place to install modules. It has the guests' own, for depmod to see.
make_root() {
	local from modules

	need_boot_files
	from=$module_layer/usr/lib/modules/$release modules=$scratch/root/usr/lib/modules/$release
	mkdir -p "$modules"
	ln -s usr/lib "$scratch/root/lib"
	ln -s "$from"/{kernel,modules.order,modules.builtin,modules.builtin.modinfo} "$modules"
}

# copy_kernel_skeleton DIRECTORY
# As much of the kernel's source as "make in-tree" and the installation of selftests need.
copy_kernel_skeleton() {
	(cd "$source" && cp -r --parents Makefile scripts drivers/infiniband/{Kconfig,ulp} \
		Documentation/infiniband tools/testing/selftests/{Makefile,lib.mk,*kselftest*} "$1")
}

# with_root SCRIPT
# Runs a shell script in a guest that has no Rust driver but what was put into $scratch/root.
with_root() {
	mkdir "$scratch/share"
	(cd "$scratch/root" && find . -type f -o -path '*/sbin/*' | tar -cf "$scratch/share/root.tar" -T -)
	SRPT_MODULE=none guest --append nr_cpus=1 --share "$scratch/share" -- bash -exc \
		"tar -xf ${scratch@Q}/share/root.tar -C /; $1"
}

# For such a script: the installed module is the Rust driver, and serves a LUN.
# shellcheck disable=SC2034 # The checks use it.
serves_a_lun='tests/selftests/io.sh fileio'
