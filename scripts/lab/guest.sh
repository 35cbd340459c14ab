# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What a guest boots from: the initramfs, the layers of its root file system, and QEMU's options.

# shellcheck source=scripts/lab/build.sh
. "$(dirname "${BASH_SOURCE[0]}")/build.sh"
# shellcheck source=scripts/lab/cluster.sh
. "$(dirname "${BASH_SOURCE[0]}")/cluster.sh"

# Where the guests of scripts/machines are.
# shellcheck disable=SC2034 # The callers use it.
lab=${SRPT_LAB:-$output/lab}

# A root layer with the kernel's modules. Unpacking them here saves every guest from doing it.
fill_module_layer() {
	local modules=$1/usr/lib/modules

	rm -rf "$modules"
	mkdir -p "$modules" "$1/boot"
	cp "$kernel/build/.config" "$1/boot/config-$release"
	cp -al "$kernel/lib/modules/$release" "$modules"
	rm -f "$modules/$release"/{build,source,vmlinuz*}
	find "$modules" -name '*.ko.xz' -print0 | in_root xargs -0r -n 200 -P "$(nproc)" unxz -f
	in_root depmod -b "$1/usr" "$release"
}

fill_boot_files() {
	local tree=$1/tree

	# QEMU can skip the kernel's decompressor, which takes seconds under emulation.
	if grep -qx CONFIG_PVH=y "$kernel/build/.config"; then
		in_root "$source/scripts/extract-vmlinux" "$kernel/vmlinuz" >"$1/image"
	else
		cp "$kernel/vmlinuz" "$1/image"
	fi

	rm -rf "$tree"
	mkdir -p "$tree"/{bin,modules}
	cp "$guest_root/usr/bin/busybox" "$tree/bin"
	cp "$top/scripts/guest/init" "$tree"
	in_root modprobe -d "$module_layer/usr" -S "$release" --show-depends \
		-a virtio_pci 9pnet_virtio 9p overlay |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | nl -nrz |
		while read -r position module; do
			cp "$module" "$tree/modules/$position.ko"
		done
	(cd "$tree" && find .) | in_root --chdir "$tree" cpio --quiet -o -H newc -R 0:0 >"$1/initramfs"
}

# Sets $release, $module_layer and $boot for $kernel.
need_boot_files() {
	release=$(<"$kernel/release")
	module_layer=$(cached "modules-${kernel##*/}" "Unpacking the kernel's modules" fill_module_layer)
	boot=$(cached "boot-${kernel##*/}-$(digest <"$top/scripts/guest/init")" \
		"Making the initramfs" fill_boot_files)
}

fill_module_index() {
	local modules=$1/lib/modules/$release

	rm -rf "$modules"
	mkdir -p "$modules"
	ln -s "$module_layer/usr/lib/modules/$release/kernel" "$modules"
	find "$module_layer/usr/lib/modules/$release" -maxdepth 1 -type f -exec cp -t "$modules" {} +
	cp -r "$updates" "$modules"
	in_root depmod -b "$1" "$release"
}

# add_modules LAYER MODULE...
# Puts modules into a root layer, where modprobe prefers them to the kernel's own.
add_modules() {
	local updates=$1/usr/lib/modules/$release/updates index
	shift

	(($#)) || return 0
	mkdir -p "$updates"
	cp "$@" "$updates"
	# depmod is slow, and its result depends only on these few fields.
	index=$(cd "$updates" && grep -aoHzE '^(depends|alias|softdep)=.*' -- * | digest) ||
		die "not an uncompressed kernel module: $*"
	index=$(cached "index-${kernel##*/}-$index" "Indexing the kernel's modules" fill_module_index)
	ln "$index/lib/modules/$release"/modules.* "$updates/.."
}

qemu_machine=(-nodefaults -display none -no-reboot -m 3G)
# shellcheck disable=SC2034 # The callers use them.
{
	nine_p=local,security_model=none,multidevs=remap
	# With the "fast string" features, the emulator would copy memory byte by byte.
	emulated_cpu=max,-erms,-fsrm,-fsrs,-fzrm,-fsrc,-la57
	kernel_arguments='console=ttyS0 loglevel=5 log_buf_len=2M cryptomgr.notests'
	# A busy host must not look like a broken timer or a stuck CPU.
	kernel_arguments+=' no_timer_check tsc=reliable watchdog_thresh=60 rcupdate.rcu_cpu_stall_timeout=120'
}

# /dev/kvm can open and still be unusable, as under some nested hypervisors. Only a boot tells.
fill_kvm_verdict() {
	in_root --dev-bind /dev/kvm /dev/kvm timeout -s KILL 15 qemu-system-x86_64 "${qemu_machine[@]}" \
		-accel kvm -cpu host -smp 2 -serial "file:$1/console" -kernel "$kernel/vmlinuz" \
		-initrd "$boot/initramfs" \
		-append 'console=ttyS0 quiet panic=-1 rdinit=/bin/busybox -- poweroff -f' ||
		return 0
	if grep -q 'Power down' "$1/console"; then
		touch "$1/works"
	fi
}

kvm_works() {
	local verdict

	[[ -r /dev/kvm && -w /dev/kvm ]] || return
	verdict=$(cached "kvm-$({ uname -rv && grep -m 1 '^flags' /proc/cpuinfo; } | digest)" \
		"Trying KVM" fill_kvm_verdict)
	[[ -e $verdict/works ]]
}

fill_tsc_khz() {
	in_root gcc -O2 -Wall -Werror -o "$1/tsc_khz" "$top/scripts/lab/tsc_khz.c"
}

tsc_khz() {
	local dir

	dir=$(cached "tsc-$(digest <"$top/scripts/lab/tsc_khz.c")" "Building tsc_khz" fill_tsc_khz)
	in_root "$dir/tsc_khz"
}

# emulation_arguments ARCHITECTURE
emulation_arguments() {
	# On a busy host, the guest's own calibration can make its clock many times too fast.
	[[ $1 != amd64 ]] || printf ' tsc_early_khz=%s' "$(tsc_khz)"
	# Both are slow to emulate, and no test needs them.
	printf ' mitigations=off initcall_blacklist=btf_module_init'
}
