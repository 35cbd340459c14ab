#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Selftests skip in a kernel tree when the machine lacks something, and "make test" is not fooled.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

# mock_checkout ROW...
# Makes a checkout with that table, and with no test but those of mock_test.
mock_checkout() {
	mkdir -p "$scratch"/top/tests/{packaging,selftests}
	cp -r scripts "$scratch/top"
	cp -r tests/selftests/lib{,.sh} "$scratch/top/tests/selftests"
	printf '%s\n' "$@" >"$scratch/top/tests/table"
}

# mock_test NAME LINE...
mock_test() {
	printf '%s\n' '#!/bin/bash' "${@:2}" >"$scratch/top/tests/packaging/$1.sh"
	chmod +x "$scratch/top/tests/packaging/$1.sh"
}

# counts "PASSED FAILED" LINE...
# Expects that result of scripts/test, for a test that consists of these lines.
counts() {
	mock_checkout 'test stock mock'
	mock_test mock "${@:2}"
	expect $((${1#* } != 0)) $'\n'"${1% *} passed, ${1#* } failed\$" "$scratch/top/scripts/test"
}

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
	counts "$4" "cat ${scratch@Q}/out/$1.log" "exit $2"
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
	reported some 0 'ok 1 module # SKIP.*ok 2 present.*absent is missing.*ok 3 program # SKIP' '2 2'
	reported all 4 'module absent is missing.*ok 1 module # SKIP' '1 1'
	reported setup 4 'ok 1 a # SKIP.ok 2 b # SKIP.ok 3 nothing_left_behind # SKIP' '0 3'
	reported broken 1 'ok 1 module # SKIP.*not ok 2 load' '1 2'
	# The stock kernel cannot inject faults.
	reported runner 0 $'\nok 1 selftests: [^ ]+ faults.sh # SKIP' '0 1'
}

check_only_a_pass_counts() {
	counts '2 0' 'echo 1..2; echo ok 1 a; echo ok 2 b'
	counts '1 1' 'echo 1..2; echo ok 1 a; echo not ok 2 b'
	counts '1 1' 'echo 1..2; echo ok 1 a; echo "ok 2 b # SKIP"'
	counts '1 2' 'echo 1..3; echo ok 1 a'
	counts '1 1' 'echo 1..1; echo ok 1 a; exit 125'
	counts '0 1' 'echo "1..0 # SKIP"'
	counts '0 1' :
	counts '1 1' 'printf "%s\n" "running 2 tests" "test a ... ok" "test b ... ignored"'
}

# crash "PASSED FAILED" LINE...
# Expects that result of a test whose first guest dies with this kernel log, and whose second passes.
crash() {
	printf '[   12.345678] %s\n' "${@:2}" >"$scratch/log"
	counts "$1" "cd ${scratch@Q}; echo 1..1" 'cat log && rm log && exit 125' 'echo ok 1 a'
}

check_only_the_initiators_race_is_excused() {
	local handler='ib_poll_handler+0x4b/0xd0 [ib_core]' ours='RIP: 0010:poll+0x1/0x9 [ib_srpt_rs]'

	crash '1 0' 'RIP: 0010:rxe_req_notify_cq+0x1c/0x80 [rdma_rxe]' 'Call Trace:' " $handler"
	crash '1 0' "RIP: 0010:$handler" 'Call Trace:' ' irq_poll_softirq+0x9d/0x110'
	crash '1 0' "BUG: KASAN: slab-use-after-free in $handler"
	crash '0 1' 'RIP: 0010:rxe_req_notify_cq+0x1c/0x80 [rdma_rxe]' ' poll+0x1/0x9 [ib_srpt_rs]'
	crash '0 1' 'RIP: 0010:srp_recv_done+0x1c/0x80 [ib_srp]' 'Call Trace:' " $handler"
	crash '0 1' "$ours" "RIP: 0010:$handler"
}

# with_table STATUS PATTERN TABLE [ARGUMENT...]
with_table() {
	mock_checkout "$3"
	mock_test mock '. scripts/lab/checks.sh' 'check_read() { :; }' 'check_read_back() { :; }' \
		'check_write() { false; echo too far; }' 'run_checks "$@"'
	expect "$1" "$2" "$scratch/top/scripts/test" "${@:4}"
}

check_the_table_chooses_the_cases() {
	local table=$'test stock mock\nlong stock mock:read,write'

	with_table 0 'ok 1 read_back.*1 passed, 0 failed$' "$table"
	with_table 1 'not ok - mock write.2 passed, 1 failed$' "$table" --all
	with_table 1 'not ok - mock write.2 passed, 1 failed$' "$table" mock
	with_table 0 'ok 1 read.*1 passed, 0 failed$' "$table" --case read mock
	with_table 0 '^mock stock$' "$table" --list
}

check_a_wrong_or_missing_name_is_an_error() {
	with_table 1 "no test is called 'mokc'" 'test stock mock mokc'
	with_table 1 "mock has no case 'raed'" $'test stock mock\narm64 arm64 mock:raed'
	with_table 1 "no tier is called 'lnog'" 'lnog stock mock'
	with_table 1 "no kernel is called 'stcok'" 'test stcok mock'
	with_table 1 'no row has mock:read_back$' 'test stock mock:read,write'
	with_table 1 "no test is called 'mokc'" 'test stock mock' mokc
	with_table 1 "has no case 'raed'" 'test stock mock' --case raed mock
	install tests/selftests/swap.sh "$scratch/top/tests/selftests"
	with_table 1 'no row has swap:' 'test stock mock'
	with_table 1 'mixes selftests with tests of the host' 'test stock mock swap' --list
}

need_kernel stock
run_checks "$@"
