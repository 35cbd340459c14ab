# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What every SRP target selftest sources. A test looks like this:
#
#	. "$(dirname "$0")/lib.sh"
#
#	test_serves_a_disk() {
#		start_target
#		login
#		verify_io
#	}
#
#	run_cases "$@"
#
# Each test_* function is a case, and "./NAME.sh serves_a_disk" runs only that one. A case runs in
# a subshell, and fails when one of its commands does or when the kernel warns. "! COMMAND" never
# fails a case: use expect_failure. Everything is torn down after each case, unless the test has a
# function called "setup": then the cases share what it built, and must leave that as it was.
#
# A case that needs a module or a program which the machine lacks is skipped: see lib/needs.sh.
#
# SRPT_DRIVER names the module to test: ib_srpt_rs by default, or ib_srpt. SRPT_ADAPTER puts
# the target on the test adapter: see lib/adapter.sh.

set -u
shopt -s nullglob inherit_errexit
export LC_ALL=C

selftests=$(realpath "$(dirname "${BASH_SOURCE[0]}")")

# kselftest's own helpers: those of the tree that the tests are in, or else those of a guest.
ktap_helpers=$selftests/../../../kselftest/ktap_helpers.sh
[[ -e $ktap_helpers ]] || ktap_helpers=/usr/local/lib/kselftest/ktap_helpers.sh
# shellcheck source=/dev/null
. "$ktap_helpers" || exit

. "$selftests/lib/trouble.sh"
. "$selftests/lib/check.sh"
. "$selftests/lib/needs.sh"
. "$selftests/lib/cases.sh"
. "$selftests/lib/fixture.sh"
. "$selftests/lib/adapter.sh"
. "$selftests/lib/network.sh"
. "$selftests/lib/subnet.sh"
. "$selftests/lib/target.sh"
. "$selftests/lib/initiator.sh"
. "$selftests/lib/devices.sh"

# The tests remove targets, backstores, sessions and devices, so they must not meet anyone else's.
prepare_machine() {
	local used

	((EUID == 0)) || skip "the tests must run as root"
	need_programs modprobe ip rdma
	need_installed "$driver" ib_srp rdma_rxe dummy sd_mod sg
	need_modules configfs target_core_mod
	[[ -d $lio ]] || mount -t configfs none /sys/kernel/config
	[[ -d /sys/kernel/debug/block ]] || mount -t debugfs none /sys/kernel/debug
	used=("$lio"/core/*_*/ "$srpt"/*/*/enable "$rports"/* /sys/class/infiniband/{rxe,siw}[0-26])
	((${#used[@]} == 0)) || skip "this machine is in use: ${used[*]}"
	# rtslib moves LIO's files to the last of these.
	mkdir -p {/var/target,/etc/target,/etc/rtslib-fb-target}/{pr,alua}
}

# Undoes all that the library can set up, and what was passed to "defer".
clean_up() {
	run_deferred
	logout_all
	reset_initiator
	clear_target
	unload_driver
	remove_backstores
	unload_scsi_debug
	remove_links
	unload_adapter
}

# The usual bench without a target: rxe0, and the driver listening.
start_driver() {
	add_link 0
	load_driver "$@"
	listen
}

# start_target [MODULE-PARAMETER...]
# The usual bench: rxe0, and a 64 MiB file as LUN 0 for the initiator on the same port.
start_target() {
	start_driver "$@"
	add_fileio disk0
	export_backstores rxe0 "$backstore"
}

# The usual bench, with a LUN that always has commands in progress while there is I/O.
start_slow_target() {
	start_driver
	add_slow_disk slow
	export_backstores rxe0 "$backstore"
}

# targetcli does not start without a system bus.
need_dbus() {
	local pid

	[[ ! -S /run/dbus/system_bus_socket ]] || return 0
	mkdir -p /run/dbus
	pid=$(dbus-daemon --system --fork --nopidfile --print-pid)
	defer rm -f /run/dbus/system_bus_socket
	defer kill "$pid"
}
