# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The two guest kernels. Each cache entry holds:
#
#   build/              a tree to build modules against
#   vmlinuz             the image
#   release             what "uname -r" says in the guest
#   lib/modules/RELEASE the kernel's modules

# shellcheck source=scripts/lab/root.sh
. "$(dirname "${BASH_SOURCE[0]}")/root.sh"

series=7.3

# Downloads the newest stock kernel of which Debian has source, headers, modules and image.
fill_packages() {
	local dir=$1 apt version release

	mkdir -p "$dir/lists/partial"
	apt=(-o "Dir::State::Lists=$dir/lists" -o "Dir::Cache=$dir" -o APT::Sandbox::User=root)
	in_root apt-get "${apt[@]}" update
	while read -r version; do
		release=${version%%-*}+deb13-amd64
		rm -f "$dir"/*.deb
		in_root --chdir "$dir" apt-get "${apt[@]}" download "linux-source-$series=$version" \
			"linux-"{base,headers,modules,binary-unsigned}"-$release=$version" || continue
		echo "$release" >"$dir/release"
		rm -r "$dir/lists" "$dir"/*.bin
		return
	done < <(in_root apt-cache "${apt[@]}" madison "linux-source-$series" |
		awk '{ print $3 }' | sort -ruV)
	die "$suite-backports has no complete set of Linux $series packages"
}

fill_source() {
	in_root dpkg-deb --fsys-tarfile "$packages"/linux-source-*.deb |
		tar -xO "./usr/src/linux-source-$series.tar.xz" |
		in_root tar -x -I 'xz -T0' -C "$1" --strip-components=1 --no-same-owner
}

# Sets $packages, $stock_release and $source.
need_source() {
	need_root
	packages=$(cached "packages-$series" "Downloading Debian's Linux $series" fill_packages)
	stock_release=$(<"$packages/release")
	source=$(cached "source-$stock_release" "Unpacking the kernel source" fill_source)
}

# Debian's headers lack the Rust metadata, so prepare its source with its configuration.
fill_stock() {
	local dir=$1 modules=$1/lib/modules/$stock_release package

	rm -rf "${dir:?}"/{usr,lib}
	for package in "$packages"/linux-{base,headers,modules,binary}-*.deb; do
		in_root dpkg-deb -x "$package" "$dir"
	done
	mv "$dir/usr/lib" "$dir/lib"
	rm -f "$modules"/{build,source}
	mv "$modules/vmlinuz.unsigned" "$dir/vmlinuz"
	in_root depmod -b "$dir" "$stock_release"

	mkdir -p "$dir/build"
	cp "$modules/config" "$dir/build/.config"
	in_root make -C "$source" O="$dir/build" -j"$(nproc)" KERNELRELEASE="$stock_release" \
		olddefconfig modules_prepare
	grep -qx CONFIG_RUST=y "$dir/build/.config" || die "the toolchain cannot build Rust for $series"
	cp "$dir/usr/src/linux-headers-$stock_release/Module.symvers" "$dir/build"
	echo "$stock_release" >"$dir/release"
}

fill_debug() {
	local dir=$1 config=$top/scripts/lab/debug.config lost
	local make=(in_root make -C "$source" O="$dir/build" LLVM=1 -j"$(nproc)")

	"${make[@]}" KCONFIG_ALLCONFIG="$config" allnoconfig
	lost=$(grep ^CONFIG_ "$config" | grep -vxFf "$dir/build/.config") &&
		die "Kconfig dropped: $lost"
	"${make[@]}" bzImage modules
	"${make[@]}" INSTALL_MOD_PATH="$dir" modules_install
	cp "$dir/build/arch/x86/boot/bzImage" "$dir/vmlinuz"
	cp "$dir/build/include/config/kernel.release" "$dir/release"
}

compiler_versions() {
	dpkg-query --admindir="$root/var/lib/dpkg" -W rustc bindgen gcc-14 'clang-[0-9]*'
}

# need_kernel stock|debug
# Sets $kernel to the cache entry, and $kernel_flags to what make needs for it.
# shellcheck disable=SC2034 # The callers use both.
need_kernel() {
	need_source
	case $1 in
	stock)
		kernel=$(cached "stock-$stock_release-$(compiler_versions | digest)" \
			"Preparing the stock kernel (about 3 minutes)" fill_stock)
		kernel_flags=("KERNELRELEASE=$stock_release")
		;;
	debug)
		kernel=$(cached "debug-$stock_release-$({
			compiler_versions && grep -v '^# [^C]' "$top/scripts/lab/debug.config"
		} | digest)" "Building the debug kernel (about 45 CPU-minutes)" fill_debug)
		kernel_flags=(LLVM=1)
		;;
	"$cache"/*)
		# An entry that the caller laid out, as the in-tree check does.
		kernel=$1
		;;
	*)
		die "no kernel is called '$1': choose stock or debug"
		;;
	esac
}
