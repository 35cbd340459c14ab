#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The life of the package in a clean Debian 13 that has never seen the checkout: an upgrade from the
# first release, a kernel for which the build fails, and its removal. Guests run what it installed.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

first_release=0810c93

# build_debs DIRECTORY
build_debs() {
	local other

	mkdir -p "$1"/{old,new,other} "$scratch/old"
	git archive "$first_release" | tar -x -C "$scratch/old"
	(cd "$scratch/old" && cp -r Kbuild ib_srpt.rs srpt bindings scripts/packaging)
	in_root --chdir "$scratch/old/scripts/packaging" dpkg-buildpackage --build=binary --no-sign
	cp "$scratch"/old/scripts/*.deb "$packages"/*.deb "$1/old"
	cp "$(make -s deb)" "$1/new"
	# Without its source.
	other=$(SRPT_SERIES=${known_series[-1]} && need_source && echo "$packages")
	cp "$other"/linux-{base,headers,modules,binary}-*.deb "$1/other"
	cp tests/packaging/guest/debian.sh "$1"
}

# add_index TAR-FILE
# A guest's own modules are not compressed, so the index of the clean root would not do.
add_index() {
	rm -rf "$scratch/root"
	make_root
	tar -xf "$1" -C "$scratch/root" --no-same-owner
	in_root depmod -b "$scratch/root" "$release"
	(cd "$scratch/root" && find usr/lib/modules -name 'modules.*' -type f | tar -rf "$1" -T -)
}

# boot CASE
boot() {
	SRPT_MODULE=none guest --append nr_cpus=1 --share "$scratch/state" -- \
		env SRPT_DRIVER=ib_srpt tests/packaging/guest/upgrade.sh "$scratch/state" "$1"
}

check_lintian() {
	in_root lintian --fail-on error "$(make -s deb)"
}

# These headers have the Rust metadata, and the root has no kernel source.
check_dkms_builds_a_checkout() {
	local version dkms=(in_root --unshare-user --uid 0 --tmpfs /var/lib/dkms dkms
		--sourcetree "$scratch/src" --dkmstree "$scratch/dkms" --installtree "$scratch/modules")

	version=$(sed -n 's/^srpt-version := //p' Kbuild)
	mkdir "$scratch"/{src,dkms,modules}
	"${dkms[@]}" add scripts/dkms
	"${dkms[@]}" build "ib-srpt-rs/$version" -k "$stock_release" --kernelsourcedir "$kernel/build"
	expect 0 "^$version\$" in_root modinfo -F version "$scratch"/dkms/*/*/*/*/module/ib_srpt_rs.ko*
}

check_upgrade_fall_back_and_remove() {
	build_debs "$scratch/debs"
	mkdir "$scratch/state"
	# Only the package's own dependencies provide the toolchain. With a terminal, dpkg would keep
	# /dev/pts busy.
	# shellcheck disable=SC2016 # mmdebstrap's hooks expand these.
	bootstrap --format=null --aptopt='Dpkg::Use-Pty "0"' \
		--customize-hook="copy-in ${scratch@Q}/debs /" \
		--customize-hook='chroot "$1" /debs/debian.sh '"$stock_release" \
		--customize-hook="copy-out /old.tar /new.tar ${scratch@Q}/state"
	add_index "$scratch/state/old.tar"
	add_index "$scratch/state/new.tar"

	SRPT_VERSION=$(dpkg-deb --field "$scratch"/debs/new/*.deb Version)
	export SRPT_VERSION
	boot upgrade
	boot reboot
	SRPT_SERIES=${known_series[-1]} boot kernel_without_the_module
}

need_kernel stock
run_checks "$@"
