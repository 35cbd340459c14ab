#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Fails the allocations made by or for the driver, one at a time. Each failure must leave a clean
# error, no leak, and a target that works. Needs failslab, fail_page_alloc and their stack filter.
#
# A login alone makes hundreds of allocations, so by default a sweep takes ever longer strides.
# SRPT_FAULTS=all fails each in turn.

. "$(dirname "$0")/lib.sh"

slab=/sys/kernel/debug/failslab
pages=/sys/kernel/debug/fail_page_alloc
# failslab counts the allocations that pass its filter, and cannot show or reset that count.
slab_count=/run/srpt-failslab-count
# The kernel dumps the stack whenever it cannot create a slab cache, or one of rxe's queues.
expected_dump='__kmem_cache_create_args\(srpt_rs_request\w*\) failed|vmalloc error: '

setup() {
	[[ -d $slab && -d $pages ]] || skip "the kernel cannot make allocations fail"
	start_driver srpt_srq_size=4
	add_ramdisk ram 1
	load_initiator
	[[ -e $slab_count ]] || put "$slab_count" 0
	put "$pages/min-order" 0
	put "$pages/ignore-gfp-highmem" N
	configure_injectors ignore-gfp-wait=N stacktrace-depth=32 verbose=0
	defer configure_injectors probability=0
}

# configure_injectors NAME=VALUE...
configure_injectors() {
	local setting

	for setting; do
		put "$slab/${setting%=*}" "${setting#*=}"
		put "$pages/${setting%=*}" "${setting#*=}"
	done
}

# aim_at REGEX
# Fails only allocations whose stack passes through the text of the modules that match.
aim_at() {
	local range

	range=$(grep -E " [tT] .*\[$1\]\$" /proc/kallsyms | sort | sed -n '1p;$p' | cut -d ' ' -f 1)
	configure_injectors "require-start=0x${range%$'\n'*}" task-filter=N \
		"require-end=$(printf %#x $((0x${range#*$'\n'} + 4096)))"
}

# arm INJECTOR N
# Makes the Nth allocation fail, counting only while "attempt" runs an operation.
arm() {
	if [[ $1 == "$slab" ]]; then
		put "$slab_count" $(($(<"$slab_count") + $2))
		put "$slab/interval" "$(<"$slab_count")"
	else
		put "$pages/space" "$2"
	fi
	put "$1/times" 1
}

has_fired() {
	holds "$1/times" 0
}

# attempt INJECTOR OPERATION
# Runs before_OPERATION, then OPERATION under the injector, then after_OPERATION with its status.
attempt() {
	local status=0

	"before_$2"
	put "$1/probability" 100
	"$2" 2>"$tmp/error" || status=$?
	put "$1/probability" 0
	((status == 0)) || has_fired "$1" || fail "$2 failed by itself: $(<"$tmp/error")"
	errors=$((errors + (status != 0)))
	"after_$2" "$status"
}

# sweep OPERATION CONDITION
# CONDITION says how many of the attempts have to end in an error.
sweep() {
	local injector n faults=0 errors=0 deadline

	for injector in "$slab" "$pages"; do
		for ((n = 1; ; n += stride)); do
			arm "$injector" "$n"
			attempt "$injector" "$1"
			has_fired "$injector" || break
			faults=$((faults + 1))
			stride=$n
			[[ ${SRPT_FAULTS-} != all ]] || stride=1
		done
		# Only a failure brings failslab's count to a known value.
		deadline=$((SECONDS + patience))
		while [[ $injector == "$slab" ]] && ! has_fired "$slab"; do
			((SECONDS < deadline)) || fail "$1 does not allocate"
			attempt "$slab" "$1"
		done
	done
	echo "$1: $faults faults, $errors errors"
	expect_that "faults > 0"
	expect_that "$2"
}

expect_service() {
	listen
	export_backstores rxe0 "$backstore"
	login
	round_trip 16
	logout
	clear_target
}

before_load() {
	unload_driver
}

load() {
	(put /proc/self/make-it-fail 1 && exec modprobe "$driver" srpt_srq_size=4 "rdma_cm_port=$cm_port")
}

after_load() {
	(($1 == 0)) || [[ ! -e /sys/module/$driver && ! -e $debugfs ]]
}

test_load() {
	remove_device rxe0
	# The driver's next address is not known: take any module's text, in modprobe alone.
	aim_at '.*'
	configure_injectors task-filter=Y require-end=0xffffffffffffffff
	sweep load "errors > 0"
	unload_driver
	load_driver srpt_srq_size=4
	add_device 0
	expect_service
}

before_plug() {
	remove_device rxe0
}

plug() {
	add_device 0
}

# The core carries on without a client that fails to attach.
after_plug() {
	expect_equal "$1" 0 "the status of adding a device"
}

test_device_add() {
	aim_at "$driver"
	sweep plug "errors == 0"
	remove_device rxe0
	add_device 0
	expect_service
}

before_configure() {
	initiator_name rxe0
	listen 0
}

configure() {
	listen && add_tpg "0x$gid" && mkdir "$tpg/acls/$initiator" &&
		put "$tpg/attrib/use_srq" 1 && put "$tpg/enable" 1 &&
		cat "$tpg"/{login_info,last_refusals,acls/*/info} "$debugfs"/{channels,refusals} >/dev/null
}

after_configure() {
	add_tpg "0x$gid"
	put "$tpg/attrib/use_srq" 0
	clear_target
}

test_configuration() {
	aim_at "$driver"
	sweep configure "errors > 0"
	expect_service
}

before_connect() {
	wait_for has_channels 0
}

connect() {
	try_login queue_size=4
}

after_connect() {
	logout_all
}

test_login() {
	aim_at "$driver"
	listen
	# Without a LUN the initiator's scan is short.
	export_backstores rxe0
	put "$tpg/attrib/srp_sq_size" 16
	sweep connect "errors > 0"
	put "$tpg/attrib/srp_sq_size" 4096
	clear_target
	expect_service
}

# A new channel has no buffers in hand.
before_transfer() {
	logout_all
	login queue_size=4
	head -c 64K /dev/urandom >"$tmp/sent"
}

transfer() {
	dd if="$tmp/sent" of="$disk" bs=64K oflag=direct conv=nocreat status=none &&
		dd if="$disk" of="$tmp/received" bs=128K count=1 iflag=direct status=none
}

after_transfer() {
	(($1)) || cmp -n 64K "$tmp/sent" "$tmp/received"
	round_trip 16
	wait_for holds "/sys/class/scsi_host/host$host/req_lim" 128
}

test_command() {
	aim_at "$driver"
	listen
	export_backstores rxe0 "$backstore"
	# The initiator repeats a command that gets BUSY.
	sweep transfer "errors == 0"
	logout
	clear_target
}

run_cases "$@"
