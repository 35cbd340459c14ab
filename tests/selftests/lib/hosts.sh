# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034,SC2154 # lib.sh sets the rest, and the tests use these.
#
# Hosts that keep reading. A test sources this after lib.sh.

everyone=0xffffffffffff00000000000000000000
reads=(fio --name=reads --thread --allow_file_create=0 --direct=1 --ioengine=libaio --rw=randread
	--bs=4k --iodepth=16 --time_based)
# A kernel tree has a copy among the tests.
dashboard=$selftests/dashboard.json
[[ -e $dashboard ]] || dashboard=$selftests/../../scripts/packaging/dashboard.json

# start_reads [FIO-OPTION...]
start_reads() {
	"${reads[@]}" --runtime=1h --filename="$disk" "$@" >/dev/null &
}

# A tagged host with a limit and a group's member, which both read until the case ends.
start_two_hosts() {
	start_target
	put "$acl/tag" 'we"b'
	put "$srpt/discovery_auth/set_limit" 'tag=we"b iops=20'
	login
	start_reads --iodepth=4
	add_acl $everyone
	login initiator_ext=1
	start_reads --iodepth=1 --thinktime=50ms
	wait_for grep -qE ' held_us=[1-9]' "$debugfs/luns"
	wait_for grep -qE ' read_bytes=[0-9]{6}' "$debugfs/members"
}
