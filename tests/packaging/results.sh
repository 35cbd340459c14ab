#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Selftests skip in a kernel tree when the machine lacks something, and "make test" is not fooled.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/lab/results.sh
. "$top/scripts/lab/results.sh"
# shellcheck source=scripts/lab/long_cases.sh
. "$top/scripts/lab/long_cases.sh"

# write_test NAME LINE...
write_test() {
	# shellcheck disable=SC2016 # The test expands these.
	printf '%s\n' '#!/bin/bash' '. "$(dirname "$0")/lib.sh"' "${@:2}" 'run_cases "$@"' >"$tests/$1.sh"
	chmod +x "$tests/$1.sh"
}

# reported NAME STATUS PATTERN "PASSED FAILED"
# The last is what scripts/test makes of it.
reported() {
	expect 0 "^$2\$" cat "$scratch/out/$1.status"
	expect 0 "^TAP version 13.*$3" cat "$scratch/out/$1.log"
	expect 0 "^$4\$" count_cases "$scratch/out/$1.log" "$2"
}

check_installed_tests_skip() {
	local target=drivers/infiniband/srpt_rs tests

	mkdir "$scratch/linux"
	copy_kernel_skeleton "$scratch/linux"
	make in-tree KSRC="$scratch/linux"
	in_root make -C "$scratch/linux/tools/testing/selftests" TARGETS=$target \
		INSTALL_PATH="$scratch/out" install
	tests=$scratch/out/$target
	write_test some 'test_module() { need_modules absent; }' 'test_present() { need_modules loop; }' \
		'test_program() { expect_failure absent; }'
	write_test all 'test_module() { load_module absent; }'
	write_test setup 'setup() { need_programs absent; }' 'test_a() { :; }' 'test_b() { :; }'
	write_test broken 'test_module() { need_modules absent; }' 'test_load() { load_driver srpt_srq_size=0; }'

	# shellcheck disable=SC2016 # The guest expands these.
	guest --append nr_cpus=1 --share "$scratch/out" -- bash -c '
		run() { "${@:2}" &>"$out/$1.log"; echo $? >"$out/$1.status"; }
		out=$1
		rm -r /usr/local/lib/kselftest
		cp -r "$out" /tmp/tests && chmod -R a+rX /tmp/tests && cd "/tmp/tests/$2" || exit
		run user setpriv --reuid 65534 ./io.sh
		run driver env SRPT_DRIVER=absent ./io.sh
		for name in some all setup broken; do
			run $name ./$name.sh
		done
		run runner ../../../run_kselftest.sh -t "$2:faults.sh"' - "$scratch/out" $target

	reported user 4 '1\.\.0 # SKIP the tests must run as root' '0 1'
	reported driver 4 '1\.\.0 # SKIP the module absent is missing' '0 1'
	reported some 0 'ok 1 module # SKIP.*ok 2 present.*absent is missing.ok 3 program # SKIP' '2 2'
	reported all 4 'module absent is missing.ok 1 module # SKIP' '1 1'
	reported setup 4 'ok 1 a # SKIP.ok 2 b # SKIP.ok 3 nothing_left_behind # SKIP' '0 3'
	reported broken 1 'ok 1 module # SKIP.*not ok 2 load' '1 2'
	# The stock kernel cannot inject faults.
	reported runner 0 $'\nok 1 selftests: [^ ]+ faults.sh # SKIP' '0 1'
}

# crash STATUS LINE...
# Expects that status of initiator_crashed, for a kernel log with these lines.
crash() {
	printf '[   12.345678] %s\n' "${@:2}" >"$scratch/log"
	expect "$1" '^$' initiator_crashed "$scratch/log"
}

check_only_the_initiators_race_is_excused() {
	local handler='ib_poll_handler+0x4b/0xd0 [ib_core]' ours='RIP: 0010:poll+0x1/0x9 [ib_srpt_rs]'

	crash 0 'RIP: 0010:rxe_req_notify_cq+0x1c/0x80 [rdma_rxe]' 'Call Trace:' " $handler"
	crash 0 "RIP: 0010:$handler" 'Call Trace:' ' irq_poll_softirq+0x9d/0x110'
	crash 0 "BUG: KASAN: slab-use-after-free in $handler"
	crash 1 'RIP: 0010:rxe_req_notify_cq+0x1c/0x80 [rdma_rxe]' ' poll+0x1/0x9 [ib_srpt_rs]'
	crash 1 'RIP: 0010:srp_recv_done+0x1c/0x80 [ib_srp]' 'Call Trace:' " $handler"
	crash 1 "$ours" "RIP: 0010:$handler"
}

# leaves STATUS PATTERN KERNEL TEST
leaves() {
	expect "$1" "$2" without_long_cases "$scratch/list" "$3" "$4" "$scratch/script"
}

check_only_the_listed_cases_are_left_out() {
	printf 'test_%s() { :; }\n' read read_back write >"$scratch/script"
	printf '%s\n' 'stock io:read' 'debug io' 'stock typo:raed' >"$scratch/list"

	leaves 0 '^io:read_back,write$' stock io
	leaves 0 '^io:write$' stock io:read,write
	leaves 0 '^$' stock io:read
	leaves 0 '^$' debug io:write
	leaves 0 '^i$' stock i
	leaves 0 '^io:read$' arm64 io:read
	leaves 1 "names 'raed', which is no case of typo" stock typo
}

need_kernel stock
run_checks "$@"
