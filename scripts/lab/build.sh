# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds the checkout's modules and programs, into the cache and only when their sources changed.

# shellcheck source=scripts/lab/kernel.sh
. "$(dirname "${BASH_SOURCE[0]}")/kernel.sh"

output=$cache/checkout-$(digest <<<"$top")
driver_sources=(Kbuild ib_srpt.rs srpt bindings)

# fresh NAME TITLE FUNCTION SOURCE...
# Prints the file that "FUNCTION DIRECTORY" builds and names, and calls it only if a SOURCE changed.
# The file is replaced in one step, so it can be read while another build runs.
fresh() {
	local dir=$output/$1 title=$2 build=$3 stamp product
	shift 3

	mkdir -p "$dir/done"
	(
		flock 9
		stamp=$(cd "$top" &&
			find "$@" -path 'tests/*/target' -prune -o -type f -printf '%p %s %C@\n' | digest)
		[[ -e $dir/stamp && $(<"$dir/stamp") == "$stamp" ]] && exit
		say "$title"
		rm -f "$dir/stamp"
		product=$("$build" "$dir" 9>&- </dev/null)
		cp "$product" "$dir/next"
		mv "$dir/next" "$dir/done/${product##*/}"
		echo "$stamp" >"$dir/stamp"
	) 9>"$dir/lock"
	echo "$dir"/done/*
}

# kbuild SOURCE-DIRECTORY OUTPUT-DIRECTORY [MAKE-ARGUMENT...]
# Builds a module for $kernel and prints its path.
kbuild() {
	local from=$1 dir=$2
	shift 2

	in_root make -s -C "$kernel/build" -j"$(nproc)" "${kernel_flags[@]}" M="$from" MO="$dir" "$@" >&2
	echo "$dir"/*.ko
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

# cargo_in CRATE ARGUMENT...
# Runs the toolchain root's cargo on tests/CRATE.
cargo_in() {
	in_root --chdir "$top/tests/$1" --setenv CARGO_TARGET_DIR "$output/cargo-$1" cargo "${@:2}"
}

build_initiator() {
	cargo_in initiator build --quiet --release --locked >&2
	echo "$output/cargo-initiator/release/srp-initiator"
}

# Prints the path of the tests' user-space initiator.
initiator() {
	fresh "initiator-${root##*/}" "Building the test initiator" build_initiator tests/initiator
}
