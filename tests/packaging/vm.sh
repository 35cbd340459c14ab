#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# scripts/vm keeps its promises. Every other test relies on it to notice a failure.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

check_passes_everything_on() {
	local share="$scratch/a b,c" status=0

	mkdir "$share"
	head -c 100000 /dev/urandom >"$share/in"
	# shellcheck disable=SC2016 # The guest expands these.
	guest --share "$share" --append lab.marker=1 -- bash -ec '
		[[ $EUID == 0 && $(nproc) == 2 && $(ls /sys/class/net) == lo ]]
		grep -q lab.marker=1 /proc/cmdline
		[[ $(cat /sys/kernel/slab/kmalloc-64/{sanity_checks,red_zone,poison} | xargs) == "1 1 1" ]]
		[[ ! -e /sys/module/ib_core ]]
		for module in ib_srpt ib_srpt_rs; do
			modprobe $module
			rmmod $module
		done
		cp "$1/in" "$1/out"
		touch written-by-a-guest
		cat "$1/in"
		echo "$2" >/dev/stderr
		sleep infinity &
		exit 7' - "$share" "it's \$2" >"$scratch/stdout" 2>"$scratch/stderr" || status=$?

	cat "$scratch/stderr"
	((status == 7))
	[[ $(tail -n 1 "$scratch/stderr") == "it's \$2" && ! -e written-by-a-guest ]]
	cmp "$share/in" "$scratch/stdout"
	cmp "$share/in" "$share/out"
}

check_the_clock_keeps_time() {
	local start

	guest --append 'nr_cpus=1 slub_debug=-' -- sh -ec \
		'grep -qx 0 /sys/kernel/slab/kmalloc-64/poison; echo; sleep 3; echo' | {
		read -r
		start=${EPOCHREALTIME/[.,]/}
		read -r
		# The first line may have come late.
		((${EPOCHREALTIME/[.,]/} - start > 2000000))
	}
}

check_a_warning_fails_though_the_log_was_cleared() {
	expect 125 'kernel log.*WARNING: made up' \
		guest -- sh -c 'echo "<4>WARNING: made up" >/dev/kmsg; dmesg -C'
}

check_a_crash_fails() {
	expect 125 'kernel log.*sysrq triggered crash' guest -- sh -c 'echo c >/proc/sysrq-trigger'
}

check_a_time_out_fails() {
	expect 124 'kernel log.*stopped after 1 s' guest --icount --timeout 1 -- sleep infinity
}

check_bad_arguments_are_refused() {
	expect 2 'no command' guest --
	expect 2 'unknown option' guest --fast -- true
	expect 2 'number of seconds' guest --timeout soon -- true
	expect 2 'takes a directory' guest --share "$scratch/absent" -- true
	expect 2 'amd64 or arm64' guest --arch vax -- true
	expect 2 'only a stock kernel' guest --arch arm64 --kernel debug -- true
	expect 1 'choose stock or debug' guest --kernel other -- true
}

run_checks "$@"
