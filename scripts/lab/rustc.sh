# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # kernel.sh sources this, and sets the rest.
#
# The debug kernel again, with its Rust parts from the newest stable compiler.

fill_rust() {
	rm -rf "$1/toolchain"
	if [[ ${SRPT_RUST-} ]]; then
		cp -a "$SRPT_RUST/." "$1/toolchain"
	else
		command -v micromamba >/dev/null ||
			die "install micromamba, or name a toolchain that has rust-src with SRPT_RUST=DIR"
		micromamba create --yes --prefix "$1/toolchain" --channel conda-forge rust rust-src
	fi
}

# A copy of the debug kernel's objects stands at their path, so that only Rust is compiled again.
fill_rustc_kernel() {
	local dir=$1
	local make=(in_root --bind "$dir/build" "$kernel/build"
		make -C "$source" O="$kernel/build" "${kernel_flags[@]}" -j"$(nproc)")

	rm -rf "$dir/build"
	cp -a "$kernel/build" "$dir"
	"${make[@]}" olddefconfig
	grep -qx CONFIG_RUST=y "$dir/build/.config" || die "the kernel does not take $rustc"
	"${make[@]}" bzImage modules
	"${make[@]}" INSTALL_MOD_PATH="$dir" modules_install
	in_root make -C "$source" O="$dir/build" "${kernel_flags[@]}" outputmakefile
	cp "$dir/build/arch/x86/boot/bzImage" "$dir/vmlinuz"
	cp "$kernel/release" "$dir"
}

# For use after "need_kernel debug".
need_rustc_kernel() {
	local rustc

	rustc=$(cached "rust-$(digest <<<"${SRPT_RUST-}")" "Installing the newest Rust" fill_rust)
	rustc+=/toolchain/bin/rustc
	kernel_flags+=("RUSTC=$rustc")
	kernel=$(cached "rustc-${kernel##*/}-$(in_root "$rustc" --version | digest)" \
		"Building the debug kernel with $(in_root "$rustc" --version)" fill_rustc_kernel)
}
