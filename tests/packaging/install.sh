#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# "make KDIR=", "make install" and "make uninstall", under both module names; and "make in-tree".

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

# refused PATTERN SED-SCRIPT [FILE-TO-REMOVE] [MAKE-ARGUMENT...]
# Damages a skeleton of the stock tree, and expects make to say what is wrong with it.
refused() {
	local tree=$scratch/tree

	mkdir -p "$tree"
	(cd "$kernel/build" && cp --parents Makefile Module.symvers rust/libkernel.rmeta \
		include/config/auto.conf include/generated/utsrelease.h "$tree")
	sed -i "$2" "$tree/include/config/auto.conf" "$tree/include/generated/utsrelease.h"
	[[ -z ${3-} ]] || rm "$tree/$3"
	expect 2 "$1" make KDIR="$tree" "${@:4}"
}

check_unusable_trees_are_explained() {
	refused 'not a kernel tree' '' Makefile
	refused 'not prepared' '' include/config/auto.conf
	refused 'is Linux 6.30.*needs Linux 7.2 or later' '/UTS_RELEASE/s/"[0-9]*\.[0-9]*/"6.30/'
	refused 'tested up to Linux .* Trying 7.30.*lacks Module.symvers' \
		'/UTS_RELEASE/s/"[0-9]*\.[0-9]*/"7.30/' Module.symvers
	refused 'lacks CONFIG_RUST CONFIG_TARGET_CORE' '/^CONFIG_\(RUST\|TARGET_CORE\)=/d'
	refused 'lacks the Rust metadata' '' rust/libkernel.rmeta
	refused 'lacks Module.symvers' '' Module.symvers
	refused 'metadata is from rustc 0.1' '/RUSTC_VERSION_TEXT/s/=.*/=rustc 0.1/'
	refused 'built with gcc' '' '' LLVM=1
}

# installed SCRIPT [MAKE-ARGUMENT...]
# Installs from a copy of the checkout, runs SCRIPT in a guest with the result, and uninstalls.
installed() {
	local make=(make -C "$scratch/checkout" KDIR="$kernel/build" DESTDIR="$scratch/root" "${@:2}")

	make_root
	mkdir "$scratch/checkout"
	cp -r Makefile "${driver_sources[@]}" scripts "$scratch/checkout"
	"${make[@]}" install
	with_root "$1"
	"${make[@]}" uninstall
	expect 0 '^$' find "$scratch/root" -name '*srpt*'
	expect 1 '^$' grep updates/ "$scratch/root/lib/modules/$release/modules.dep"
}

check_own_name() {
	installed '[[ -s /usr/local/share/man/man8/srptctl.8 ]]; tests/packaging/guest/installed.sh'
}

check_drop_in_name() {
	installed 'modprobe ib_srpt
		[[ -d /sys/module/ib_srpt/parameters && -d /sys/kernel/debug/ib_srpt_rs ]]
		rmmod ib_srpt
		SRPT_DRIVER=ib_srpt '"$serves_a_lun" SRPT_DROP_IN=1
}

# run_dkms ARGUMENT...
# DKMS with its trees and its configuration in $scratch.
run_dkms() {
	mkdir -p "$scratch"/{src,dkms,etc,modules}
	in_root --unshare-user --uid 0 --tmpfs /var/lib/dkms --bind "$scratch/etc" /etc/dkms dkms "$@" \
		--sourcetree "$scratch/src" --dkmstree "$scratch/dkms" --installtree "$scratch/modules"
}

# The build is in deb-slow.sh.
check_dkms_add() {
	run_dkms add scripts/dkms
	diff -r srpt "$scratch/dkms/ib-srpt-rs/$version/source/srpt"
	grep -q "_MIN=\"${known_series[-1]}\"" scripts/dkms/dkms.conf
}

# No compiler fits these headers, so a build that has started ends by asking for one.
check_dkms_skips_an_untested_series() {
	local headers=(--kernelsourcedir "$scratch/headers") log=$scratch/dkms/ib-srpt-rs/$version/build/make.log
	local untested=${known_series[0]}0.1

	mkdir -p "$scratch/headers/include"
	sed '/RUSTC_VERSION_TEXT/s/=.*/="rustc 0.1"/' "$kernel/build/.config" >"$scratch/headers/.config"
	run_dkms add scripts/dkms

	expect 0 "not been tested on Linux ${untested%.1};.*allow-untested.*was skipped" \
		run_dkms autoinstall -k "$untested" "${headers[@]}"
	[[ ! -e $log ]]
	expect 10 'Bad return status' run_dkms build "ib-srpt-rs/$version" -k "$stock_release" "${headers[@]}"
	grep "Linux $stock_release needs rustc 0.1" "$log"

	touch "$scratch/etc/ib-srpt-rs.allow-untested"
	expect 10 'Bad return status' run_dkms build "ib-srpt-rs/$version" -k "$untested" "${headers[@]}"
	grep "Linux $untested needs rustc 0.1" "$log"
}

check_in_tree_files() {
	local tree=$scratch/linux tests=drivers/infiniband/srpt_rs before

	mkdir "$tree"
	expect 2 'not a kernel source tree' make in-tree KSRC="$tree"
	copy_kernel_skeleton "$tree"
	make in-tree KSRC="$tree"
	before=$(find "$tree" -type f -exec cksum {} + | sort)
	make in-tree KSRC="$tree"
	[[ $(find "$tree" -type f -exec cksum {} + | sort) == "$before" ]]

	diff -r srpt "$tree/drivers/infiniband/ulp/srpt_rs/srpt"
	expect 1 '^$' grep -rlw compat "$tree/drivers/infiniband/ulp/srpt_rs"
	grep -q ulp/srpt_rs/Kconfig "$tree/drivers/infiniband/Kconfig"
	grep -q 'CONFIG_INFINIBAND_SRPT_RS.*srpt_rs/' "$tree/drivers/infiniband/ulp/Makefile"
	in_root make -C "$tree/tools/testing/selftests" TARGETS=$tests INSTALL_PATH="$scratch/out" \
		install
	grep -qx "$tests:io.sh" "$scratch/out/kselftest-list.txt"
}

version=$(sed -n 's/^srpt-version := //p' "$top/Kbuild")
need_kernel stock
run_checks "$@"
