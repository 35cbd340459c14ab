# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds the checkout's modules and programs, into the cache and only when their sources changed.

# shellcheck source=scripts/lab/kernel.sh
. "$(dirname "${BASH_SOURCE[0]}")/kernel.sh"

output=$cache/checkout-$(digest <<<"$top")
driver_sources=(Kbuild ib_srpt.rs srpt bindings)

# fresh NAME TITLE FUNCTION SOURCE...
# Prints the files that "FUNCTION DIRECTORY" builds and names, a line each, and calls it only if a
# SOURCE changed. Each is replaced in one step, so it can be read while another build runs.
fresh() {
	local dir=$output/$1 title=$2 build=$3 stamp products product
	shift 3

	mkdir -p "$dir/done"
	(
		flock 9
		stamp=$(cd "$top" &&
			find "$@" -path 'tests/*/target' -prune -o -type f -printf '%p %s %C@\n' | digest)
		[[ -e $dir/stamp && $(<"$dir/stamp") == "$stamp" ]] && exit
		say "$title"
		rm -f "$dir/stamp"
		products=$("$build" "$dir" 9>&- </dev/null)
		while read -r product; do
			cp "$product" "$dir/next"
			mv "$dir/next" "$dir/done/${product##*/}"
		done <<<"$products"
		echo "$stamp" >"$dir/stamp"
	) 9>"$dir/lock"
	printf '%s\n' "$dir"/done/*
}

# kbuild SOURCE-DIRECTORY OUTPUT-DIRECTORY [MAKE-ARGUMENT...]
# Builds modules for $kernel and prints their paths.
kbuild() {
	local from=$1 dir=$2
	shift 2

	in_root make -s -C "$kernel/build" -j"$(nproc)" "${kernel_flags[@]}" M="$from" MO="$dir" "$@" >&2
	printf '%s\n' "$dir"/*.ko
}

build_driver() {
	kbuild "$top" "$1" "${driver_arguments[@]}"
}

# driver_module [MAKE-ARGUMENT...]
# Prints the path of the driver, built for $kernel.
driver_module() {
	local driver_arguments=("$@")

	fresh "driver-${kernel##*/}-$(digest <<<"$*")" "Building the driver${*:+ with $*}" \
		build_driver "${driver_sources[@]}"
}

build_ibcm_initiator() {
	kbuild "$top/tests/ibcm" "$1"
}

# Prints the path of the tests' IB/CM initiator module, built for $kernel.
ibcm_initiator() {
	fresh "ibcm-${kernel##*/}" "Building the IB/CM test initiator" build_ibcm_initiator tests/ibcm
}

build_adapter() {
	rm -rf "$1/new"
	"$top/tests/adapter/prepare.sh" "$source" "$1/new"
	# Files that have not changed keep their times, and are not compiled again.
	in_root rsync --recursive --checksum --delete "$1/new/" "$1/source"
	kbuild "$1/source" "$1"
}

# Prints the paths of the test adapter's modules, built for $kernel.
adapter_modules() {
	fresh "adapter-${kernel##*/}" "Building the test adapter" build_adapter tests/adapter
}

# cargo_in CRATE ARGUMENT...
# Runs the toolchain root's cargo on tests/CRATE.
cargo_in() {
	in_root --chdir "$top/tests/$1" --setenv CARGO_TARGET_DIR "$output/cargo-$1" cargo "${@:2}"
}

# The guest's root has the standard library and rdma-core.
build_arm64_initiator() {
	local target=aarch64-unknown-linux-gnu

	BINDGEN_EXTRA_CLANG_ARGS="--target=$target --sysroot=$guest_root" \
		CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
		CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS="--sysroot=$guest_root/usr \
			-Clink-arg=--sysroot=$guest_root" \
		cargo_in initiator build --quiet --release --locked --target $target --target-dir "$1" >&2
	echo "$1/$target/release/srp-initiator"
}

build_initiator() {
	cargo_in initiator build --quiet --release --locked >&2
	echo "$output/cargo-initiator/release/srp-initiator"
}

# Prints the path of the tests' user-space initiator.
initiator() {
	local build=build_initiator

	[[ $guest_root == "$root" ]] || build=build_arm64_initiator
	fresh "initiator-${guest_root##*/}" "Building the test initiator" $build tests/initiator
}

# build_package DIRECTORY [CHECKOUT]
build_package() {
	local from=${2:-$top} version

	rm -rf "$1"/{source,*.deb}
	mkdir "$1/source"
	(cd "$from" && cp -r "${driver_sources[@]}" scripts scripts/packaging/debian "$1/source")
	version=$(sed -n 's/^srpt-version := //p' "$from/Kbuild")
	cat >"$1/source/debian/changelog" <<EOT
ib-srpt-rs ($version) unstable; urgency=medium

  * Version $version of the driver.

 -- $(sed -n 's/^Maintainer: //p' "$1/source/debian/control")  $(date -R)
EOT
	in_root --chdir "$1/source" dpkg-buildpackage --build=binary --no-sign &>"$1/log" ||
		die "the package was not built: $(tail -n 20 "$1/log")"
	echo "$1"/*.deb
}

# Prints the path of the Debian package.
debian_package() {
	fresh "package-$(digest <"$top/Kbuild")" "Building the package" build_package "${driver_sources[@]}" scripts
}
