#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A target and an initiator on two machines, while one of them or a cable is away. After each event
# no I/O has failed, no acknowledged write is lost, fsck is clean and no kernel has warned.
#
# With $SRPT_LAB, the guests are made there and left running.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/packaging/lib/machines.sh
. "$top/tests/packaging/lib/machines.sh"

last_release=222f219
channels=/sys/kernel/debug/ib_srpt_rs/channels

# new_pair [OPTION...]
new_pair() {
	scripts/pair "$@"
	cp "$(initiator)" "$SRPT_LAB/initiator/job"
	touch "$SRPT_LAB"/{initiator/job/synced,is_sound}
}

# A case goes on with the guests of the last one, if that has passed.
begin() {
	trap 'tail -n 40 "$SRPT_LAB"/*/console' EXIT
	[[ -e $SRPT_LAB/is_sound ]] || new_pair
	rm "$SRPT_LAB/is_sound"
	load start
	progress
}

# end [LOAD-COMMAND]
end() {
	[[ ${1-} ]] || progress
	load paths_are_back
	load "${1:-stop}"
	expect 1 '^$' grep -aE -A 30 "$kernel_complaint" "$SRPT_LAB"/*/console
	touch "$SRPT_LAB/is_sound"
}

# keeps_luns COMMAND...
# The LUNs' WWNs, ALUA states and a reservation that has just been made outlast COMMAND.
keeps_luns() {
	local before

	# shellcheck disable=SC2016 # The guest expands it.
	machines run target bash -ec 'groups=(/sys/kernel/config/target/core/*/loop1/alua/port_*)
		printf "%s\n" "/backstores/fileio/loop1/alua/${groups[1]##*/} set alua alua_access_state=1" exit |
			targetcli >/dev/null; sync -f /etc/rtslib-fb-target'
	load reserve abc1
	before=$(load lun_state)
	[[ $before == *0xabc1*'all registrants'*'active/non optimized'* ]] || die "$before"
	load reserve abc2
	"$@"
	progress
	load paths_are_back
	diff <(echo "${before//0xabc1/0xabc2}") <(load lun_state)
}

cut_the_target() {
	machines cut target
	boot target
}

# has_channels COUNT
has_channels() {
	machines run target bash -c "until ((\$(grep -c rxe $channels) == $1)); do sleep 1; done"
}

# A write that is not flushed shows that the disks' caches are lost.
check_target_loses_power() {
	begin
	machines run target sh -ec 'losetup /dev/loop2 /dev/vdd
		echo unflushed | dd of=/dev/loop2 oflag=direct conv=sync; grep -q unflushed /dev/loop2'
	keeps_luns cut_the_target
	expect 1 '^$' grep unflushed "$SRPT_LAB/target/disk3"
	end
}

check_target_reboots() {
	begin
	keeps_luns machines reboot target
	end
}

# ride_out COMMAND...
# The target is away for five minutes, during which the initiator's tasks rightly wait.
ride_out() {
	begin
	machines run initiator sysctl -q kernel.hung_task_timeout_secs=0
	"$@"
	sleep 300
	boot target
	end
}

check_target_is_away() {
	ride_out machines cut target
}

check_target_is_away_on_one_path() {
	new_pair --cables 1 --initiator debian
	ride_out machines stop target
	ride_out machines cut target
	rm "$SRPT_LAB/is_sound"
}

# Three writes a second leave a path unused for long enough that its end could go unnoticed.
check_port_is_drained() {
	local longest

	[[ -e $SRPT_LAB/is_sound ]] || new_pair
	rm "$SRPT_LAB/is_sound"
	machines run initiator systemd-run --quiet --unit writes fio --name=writes --filename=/etc/lun0 \
		--allow_file_create=0 --rw=randwrite --offset=1m --direct=1 --rate_iops=3 --time_based \
		--runtime=600 --output-format=json --output=/run/writes.json
	for port in rxe0 rxe1; do
		sleep 10
		machines run target srptctl drain $port
		sleep 20
		machines run target srptctl resume $port
		load paths_are_back
	done
	machines run initiator systemctl stop writes
	longest=$(machines run initiator sh -c "sed -n '/^{/,\$p' /run/writes.json |
		jq -e '.jobs[0] | select(.error == 0) | .write.clat_ns.max / 1e6 | floor'")
	echo "The longest write took $longest ms" >&3
	((longest <= 3000))
	touch "$SRPT_LAB/is_sound"
}

# manual_block NUMBER
# Prints a block of commands from the manual's section on growing a LUN.
manual_block() {
	awk -v wanted="$1" '/^Growing a LUN/ { is_there = 1 } /^[^ ]/ { is_shown = 0 }
		is_there && /^.. code-block:: sh/ { is_shown = ++number == wanted; next }
		is_shown' Documentation/hosts.rst
}

# shellcheck disable=SC2016 # The guests expand it.
check_file_system_grows() {
	[[ -e $SRPT_LAB/is_sound ]] || new_pair
	rm "$SRPT_LAB/is_sound"
	machines run initiator sh -ec 'mkfs.ext4 -qF /etc/lun0; mount --mkdir /etc/lun0 /run/grown
		systemd-run --quiet --unit grower "$PWD/tests/packaging/guest/files.py" write /run/grown /run/grown.log
		until [ -s /run/grown.log ]; do sleep 0.2; done'
	machines run target env BACKSTORE=/srv/file.img SIZE=96M sh -ec "$(manual_block 1)"
	machines run initiator sh -c 'until [ "$(dmesg | grep -c "Capacity data has changed")" = 2 ]; do sleep 1; done'
	machines run initiator env DISK=/etc/lun0 sh -ec "$(manual_block 2)"
	machines run initiator sh -ec 'fallocate -l 64M /run/grown/large; rm /run/grown/large
		systemctl is-active grower; systemctl stop grower; umount /run/grown; e2fsck -fn /etc/lun0
		mount /etc/lun0 /run/grown; tests/packaging/guest/files.py check /run/grown /run/grown.log
		umount /run/grown'

	machines run target srptctl limit 10.0.0.2 --iops 5000
	cut_the_target
	load paths_are_back
	expect 0 ' iops=5000 ' machines run target cat /sys/kernel/debug/ib_srpt_rs/limits
	expect 0 "Size: $((96 << 20)) " machines run target sh -c 'cat /sys/kernel/config/target/core/fileio_*/*/info'
	touch "$SRPT_LAB/is_sound"
}

# No file inherits the sync flag there. The target's own directory comes back afterwards.
check_lun_of_targetcli_on_btrfs() {
	[[ -e $SRPT_LAB/is_sound ]] || new_pair
	rm "$SRPT_LAB/is_sound"
	# shellcheck disable=SC2016 # The guest expands it.
	machines run target bash -ec 'lio=/sys/kernel/config/target; keys=$(<$lio/dbroot)/pr
		truncate -s 128M /run/btrfs; mkfs.btrfs -q /run/btrfs; mount -o loop /run/btrfs "$keys"
		for name in first second; do
			targetcli /backstores/fileio create $name /run/$name 1M; targetcli saveconfig
			serial=$(cut -d " " -f 6 $lio/core/*/$name/wwn/vpd_unit_serial)
			timeout 60 sh -c "until lsattr $keys/aptpl_$serial | grep -q ^-*S; do sleep 1; done"
		done
		while [[ $(systemctl is-active srptctl-reservations) == activating ]]; do sleep 1; done
		umount "$keys"
		printf "%s\n" "/backstores/fileio delete "{first,second} exit | targetcli
		rm /run/{btrfs,first,second}'
	touch "$SRPT_LAB/is_sound"
}

check_host_setup_is_undone() {
	# shellcheck disable=SC2016 # The guest expands it.
	local undo='srpt-host undo $(ls /etc/srpt-host)'

	[[ -e $SRPT_LAB/is_sound ]] || new_pair
	rm "$SRPT_LAB/is_sound"
	expect 1 'mounted or in use' machines run initiator sh -c "$undo"
	expect 2 'in use by 10.0.0.2, 10.0.1.2' machines run target srptctl unexport /dev/loop1
	machines run initiator sh -ec "umount /mnt; sed -i /_netdev/d /etc/fstab; $undo"
	has_channels 0
	expect 0 '^$' scripts/machines run initiator find /etc /usr/local /dev/mapper \
		-name '*srpt-host*' -o -name 'mpath*'
	machines run target sh -ec 'srptctl unexport /dev/loop1; srptctl doctor
		mkdir -p /var/lib/prometheus/node-exporter; systemctl is-enabled srptctl-metrics.timer
		systemctl start srptctl-metrics; grep -x "srpt_up 1" /var/lib/prometheus/node-exporter/srpt.prom'
}

check_cable_is_pulled() {
	begin
	machines pull 0
	machines run initiator sh -c 'until multipathd show paths | grep -q failed; do sleep 1; done'
	progress
	machines plug 0
	end
}

check_initiator_loses_power() {
	begin
	machines cut initiator
	boot initiator
	machines run initiator mountpoint /mnt
	load paths_are_back
	has_channels 2
	end check_files
}

check_initiator_is_paused() {
	begin
	machines pause initiator
	# Once the cables' sockets are full, what the target sends stays in its adapters' queues.
	# shellcheck disable=SC2016 # The guest expands it.
	machines run target bash -c 'for cable in 0 1; do
		timeout 3 dd if=/dev/zero bs=8K count=60 status=none >/dev/udp/10.0.$cable.2/9 || :; done'
	# Until after rxe would have given up on a queue pair that initiator_timeout has ended.
	sleep 140
	machines resume initiator
	progress
	machines run target sh -ec 'systemctl stop rtslib-fb-targetctl; rmdir /sys/kernel/config/target/srpt
		rmmod ib_srpt_rs; systemctl start rtslib-fb-targetctl'
	end
}

check_target_shuts_down() {
	begin
	machines stop target
	boot target
	end
}

check_initiator_shuts_down() {
	begin
	machines stop initiator
	has_channels 0
	boot initiator
	end check_files
}

# The file system of LUN 0 is mounted a minute late, and the boot does not wait for it.
check_backing_file_comes_late() {
	begin
	machines run target sh -ec 'cd /etc/systemd/system
		printf "[Service]\nType=oneshot\nExecStart=sleep 60\n" >slow-disk.service
		sed -i "s/^\(.*\/srv ext4\) .*/\1 nofail,x-systemd.requires=slow-disk.service/" /etc/fstab'
	machines reboot target
	machines run target sh -ec 'mountpoint /srv; sed -i "s/nofail,.*/defaults/" /etc/fstab; sync'
	end
}

fill_release() {
	mkdir -p "$1"/{checkout,module,package}
	git archive $last_release | tar -x -C "$1/checkout"
	kbuild "$1/checkout" "$1/module"
	build_package "$1/package" "$1/checkout"
}

# install_on_target PACKAGE MODULE
install_on_target() {
	cp "$1" "$SRPT_LAB/target/job/package.deb"
	cp "$2" "$SRPT_LAB/target/job/module.ko"
	# shellcheck disable=SC2016 # The guest expands it.
	machines run target sh -ec 'dpkg --force-depends --no-triggers --install /run/vm/package.deb
		cp /run/vm/module.ko "$(modinfo -n ib_srpt_rs)"; sync'
}

# The initiator has Debian's own kernel here, and in the next case.
check_package_is_upgraded() {
	local build_id=/sys/module/ib_srpt_rs/notes/.note.gnu.build-id old

	old=$(cached "release-$last_release-${kernel##*/}" "Building $last_release" fill_release)
	new_pair --initiator debian
	install_on_target "$old"/package/*.deb "$old/module/ib_srpt_rs.ko"
	machines reboot target
	begin
	machines run target cp $build_id /run/old-build-id
	# shellcheck disable=SC2119 # It needs no make arguments.
	install_on_target "$(debian_package)" "$(driver_module)"
	machines run target srptctl reload
	expect 1 differ machines run target cmp $build_id /run/old-build-id
	end
}

boot_without_the_module() {
	machines stop target
	boot target debian
	machines run target test -d /sys/module/ib_srpt -a ! -d /sys/module/ib_srpt_rs
}

check_kernel_without_the_module() {
	begin
	keeps_luns boot_without_the_module
	end
	rm "$SRPT_LAB/is_sound"
}

run_machine_checks "$@"
