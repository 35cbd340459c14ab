#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The package installs into a clean Debian 13 that has never seen the checkout, the module that DKMS
# builds there serves a LUN, and purging the package takes it away.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

check_install_serve_and_purge() {
	local package modules=usr/lib/modules/$stock_release

	package=$(make -s deb)
	mkdir "$scratch/debs"
	cp "$package" "$packages"/*.deb "$scratch/debs"

	# Only the package's own dependencies provide the toolchain.
	# shellcheck disable=SC2016 # mmdebstrap's hooks expand these.
	bootstrap --format=null \
		--customize-hook="copy-in ${scratch@Q}/debs /" \
		--customize-hook='chroot "$1" sh -c "apt-get update && apt-get install -y /debs/*.deb"' \
		--customize-hook='chroot "$1" tar -cf /installed.tar '"$modules/updates"' \
			usr/lib/modprobe.d/ib_srpt_rs.conf' \
		--customize-hook="download /installed.tar ${scratch@Q}/installed.tar" \
		--customize-hook='chroot "$1" apt-get purge -y ib-srpt-rs-dkms' \
		--customize-hook='! find "$1/usr" "$1/var/lib/dkms" -name "ib?srpt?rs*" | grep .'

	make_root
	tar -xf "$scratch/installed.tar" -C "$scratch/root" --no-same-owner
	in_root depmod -b "$scratch/root" "$release"
	with_root "modinfo -n ib_srpt_rs | grep /updates/dkms/
		modprobe ib_srpt
		rmmod ib_srpt_rs
		$serves_a_lun"
}

need_kernel stock
run_checks "$@"
