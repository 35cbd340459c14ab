#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: upgrade.sh DIRECTORY CASE
#
# One boot of a machine that gets the package. DIRECTORY has the files of the old and the new one, and
# what the machine keeps from boot to boot.

state=$1
shift

. "$(dirname "$0")/../../selftests/lib.sh"
. "$selftests/lib/reserve.sh"

kept=(srv etc/rtslib-fb-target etc/modprobe.d)

# boot old|new
boot() {
	tar -xf "$state/$1.tar" -C / --keep-directory-symlink
	[[ ! -e $state/machine.tar ]] || tar -xf "$state/machine.tar" -C /
	export TARGETCLI_HOME=$tmp/targetcli
	add_link 0
}

# expect_all_there MODULE
expect_all_there() {
	driver=$1
	[[ -d /sys/module/$1 ]]
	add_target rxe0 "$(<"$state/login")"
	find_lun 0
	cmp -n 64K "$disk" "$state/data"
	clear_attentions "$sg"
	expect_match "$(sg_persist -n --read-reservation "$sg")" 'Key=0xa1.*Write Exclusive'
	round_trip
	cp "$tmp/sent" "$state/data"
	logout
	tar -cf "$state/machine.tar" -C / "${kept[@]}"
}

test_upgrade() {
	boot old
	need_dbus
	put /etc/modprobe.d/srp-port.conf "options ib_srpt_rs rdma_cm_port=$cm_port"
	initiator_name rxe0
	targetcli >/dev/null <<-EOT
		/backstores/fileio create disk0 /srv/disk0.img 16M write_back=false
		/srpt create ib.$gid
		/srpt/ib.$gid/luns create /backstores/fileio/disk0
		/srpt/ib.$gid/acls create ib.${initiator#0x}
		/srpt/ib.$gid/acls create ib.00000000000000000000ffff0a000507
		saveconfig
		exit
	EOT
	[[ -d $debugfs && ! -e /sys/module/ib_srpt_rs/version ]]
	head -n 1 "$srpt/0x$gid/tpgt_1/login_info" >"$state/login"
	add_target rxe0 "$(<"$state/login")"
	find_lun 0
	round_trip
	cp "$tmp/sent" "$state/data"
	clear_attentions "$sg"
	reserve "$sg" a1 --param-aptpl
	logout

	tar -xf "$state/new.tar" -C / --keep-directory-symlink
	srptctl reload
	expect_file /sys/module/ib_srpt_rs/version "$SRPT_VERSION"
	expect_all_there ib_srpt_rs
}

test_reboot() {
	boot new
	expect_match "$(modinfo ib_srpt_rs)" "/updates/dkms/.*version: +$SRPT_VERSION.*signer: +DKMS"
	targetctl restore
	expect_all_there ib_srpt_rs
	srptctl doctor
}

test_kernel_without_the_module() {
	boot new
	targetctl restore
	expect_log 'falling back to the C driver: .* has not been built for Linux'
	expect_log 'will not match ACL ib.00000000000000000000ffff0a000507'
	expect_all_there ib_srpt
}

run_cases "$@"
