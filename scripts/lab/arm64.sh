# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # kernel.sh sources this, and sets the rest.
#
# What an arm64 guest needs besides: a root file system of its own, and Debian's kernel for it.

fill_arm64_root() {
	local dir=$1 name

	find "$dir" -mindepth 1 -delete
	bootstrap --format=tar --variant=extract --architectures=arm64 --skip=check/qemu \
		--include="$(list_packages packages-arm64 | paste -sd,)" |
		tar -x -C "$dir" --no-same-owner --exclude='./dev/*'
	# What the packages' scripts would have done.
	ln -s gawk "$dir/usr/bin/awk"
	for name in passwd group; do
		cp "$dir/usr/share/base-passwd/$name.master" "$dir/etc/$name"
	done
}

# The flavour with 16 KiB pages, in the version of $source.
fill_arm64_packages() {
	local version

	version=$(dpkg-deb --field "$packages"/linux-source-*.deb Version)
	in_apt "$1" arm64 apt-get update
	in_apt "$1" arm64 apt-get download \
		"linux-"{base,headers,modules,binary-unsigned}"-$stock_release=$version"
	rm -r "$1/lists" "$1"/*.bin
}

# Like "need_kernel stock", with the cross toolchain as $root. Also sets $guest_root.
# shellcheck disable=SC2034 # The callers use them.
need_arm64_kernel() {
	root=''
	need_root packages-cross
	need_source
	guest_root=$(cached "arm64-$(root_name packages-arm64)" "Unpacking an arm64 root" fill_arm64_root)
	stock_release=${stock_release%amd64}arm64-16k
	packages=$(cached "packages-$stock_release" "Downloading Linux for arm64" fill_arm64_packages)
	need_stock_kernel ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-
}
