# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The guest kernels. Each cache entry holds:
#
#   build/              a tree to build modules against
#   vmlinuz             the image
#   release             what "uname -r" says in the guest
#   lib/modules/RELEASE the kernel's modules

# shellcheck source=scripts/lab/root.sh
. "$(dirname "${BASH_SOURCE[0]}")/root.sh"
# shellcheck source=scripts/lab/arm64.sh
. "$(dirname "${BASH_SOURCE[0]}")/arm64.sh"
# shellcheck source=scripts/lab/rustc.sh
. "$(dirname "${BASH_SOURCE[0]}")/rustc.sh"
# shellcheck source=scripts/packaging/series.sh
. "$top/scripts/packaging/series.sh"

# in_apt DIRECTORY ARCHITECTURE PROGRAM ARGUMENT...
# Runs one of apt's programs in DIRECTORY, which also holds its state.
in_apt() {
	mkdir -p "$1/lists/partial"
	in_root --chdir "$1" "$3" -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1" \
		-o "APT::Architecture=$2" -o "APT::Architectures=$2" -o APT::Sandbox::User=root "${@:4}"
}

fill_series() {
	local candidate

	in_apt "$1" amd64 apt-get update
	for candidate in "${known_series[@]}"; do
		[[ $(in_apt "$1" amd64 apt-cache madison "linux-source-$candidate") ]] || continue
		echo "$candidate" >"$1/series"
		rm -r "$1/lists" "$1"/*.bin
		return
	done
	die "$suite-backports has none of Linux ${known_series[*]}; try another with SRPT_SERIES="
}

# Sets $series to $SRPT_SERIES, or else to the newest known one that Debian has.
choose_series() {
	series=${SRPT_SERIES-}
	if [[ -z $series ]]; then
		series=$(cached "series-$(digest <<<"${known_series[*]}")" "Choosing a kernel" fill_series)
		series=$(<"$series/series")
	fi
	[[ $series =~ ^[0-9]+\.[0-9]+$ ]] ||
		die "SRPT_SERIES must be a series such as ${known_series[0]}, not '$series'"
	check_series "$series" || die "SRPT_SERIES is $series, and the driver needs ${known_series[-1]} or later"
}

# Downloads the newest stock kernel of which Debian has source, headers, modules and image.
fill_packages() {
	local dir=$1 version release

	in_apt "$dir" amd64 apt-get update
	while read -r version; do
		release=${version%%-*}+deb13-amd64
		rm -f "$dir"/*.deb
		in_apt "$dir" amd64 apt-get download "linux-source-$series=$version" \
			"linux-"{base,headers,modules,binary-unsigned}"-$release=$version" || continue
		echo "$release" >"$dir/release"
		rm -r "$dir/lists" "$dir"/*.bin
		return
	done < <(in_apt "$dir" amd64 apt-cache madison "linux-source-$series" |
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
	choose_series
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
	in_root make -C "$source" O="$dir/build" -j"$(nproc)" "${kernel_flags[@]}" \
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

# The kernel of the Debian release itself, for which the driver cannot be built.
fill_debian() {
	local dir=$1 package release

	in_apt "$dir" amd64 apt-get update
	package=$(in_apt "$dir" amd64 apt-cache -t "$suite" depends linux-image-amd64 |
		sed -n 's/^ *Depends: //p')
	release=${package#linux-image-}
	in_apt "$dir" amd64 apt-get download "$package"
	rm -rf "${dir:?}"/{usr,lib,boot}
	in_root dpkg-deb -x "$dir/$package"_*.deb "$dir"
	mkdir -p "$dir/build"
	mv "$dir/usr/lib" "$dir/lib"
	mv "$dir/boot/vmlinuz-$release" "$dir/vmlinuz"
	mv "$dir/boot/config-$release" "$dir/build/.config"
	echo "$release" >"$dir/release"
	rm -r "$dir"/{lists,*.bin,*.deb}
}

compiler_versions() {
	dpkg-query --admindir="$root/var/lib/dpkg" -W rustc bindgen gcc-14 'clang-[0-9]*'
}

# need_stock_kernel [MAKE-ARGUMENT...]
need_stock_kernel() {
	kernel_flags=("KERNELRELEASE=$stock_release" "$@")
	kernel=$(cached "stock-$stock_release-$(compiler_versions | digest)" \
		"Preparing the stock kernel (about 3 minutes)" fill_stock)
}

# need_kernel stock|debug|arm64|rustc|debian
# Sets $kernel to the cache entry, $kernel_flags to what make needs for it, and $guest_root.
# shellcheck disable=SC2034 # The callers use them.
need_kernel() {
	need_source
	guest_root=$root
	case $1 in
	stock)
		need_stock_kernel
		;;
	arm64)
		need_arm64_kernel
		;;
	debug)
		kernel=$(cached "debug-$stock_release-$({
			compiler_versions && grep -v '^# [^C]' "$top/scripts/lab/debug.config"
		} | digest)" "Building the debug kernel (30 to 70 CPU-minutes)" fill_debug)
		kernel_flags=(LLVM=1)
		;;
	debian)
		kernel=$(cached "debian-$suite" "Downloading the kernel of Debian $suite" fill_debian)
		;;
	rustc)
		need_kernel debug
		need_rustc_kernel
		;;
	"$cache"/*)
		# An entry that the caller laid out, as the in-tree check does.
		kernel=$1
		;;
	*)
		die "no kernel is called '$1': choose stock or debug, or arm64 or rustc"
		;;
	esac
}
