#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The pair of Documentation/cluster.rst, made by that page's commands, and a host. After each event no
# I/O has failed, no acknowledged write is lost, the reservation stands and no kernel has warned.
#
# With $SRPT_LAB, the guests are made there and left running.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/packaging/lib/machines.sh
. "$top/tests/packaging/lib/machines.sh"

export SRPT_LAB_TIMEOUT=${SRPT_LAB_TIMEOUT:-600}
links=/run/srptctl/cluster
# After it has fenced its peer, DRBD's w_after_conn_state_ch() writes metadata under rcu_read_lock().
drbd_warning='WARNING: .* at rcu_note_context_switch.*: drbd_w_pair/'

# node NAME COMMAND...
node() {
	machines run "$1" tests/packaging/guest/node.sh "${@:2}"
}

paths() {
	scripts/machines run initiator tests/packaging/guest/paths.sh "$@"
}

# block NUMBER
# Prints that block of shell commands of the page.
block() {
	awk -v wanted="$1" '
		$0 == ".. code-block:: sh" { is_in = ++count == wanted; next }
		/^[^ ]/ { is_in = 0 }
		is_in && !/^   :caption:/ { print substr($0, 4) }' Documentation/cluster.rst
}

# run_on GUEST COMMANDS [NAME=VALUE...]
run_on() {
	local job=$SRPT_LAB/$1/job

	echo "$2" >"$job/block"
	[[ ! $2 =~ ssh\ ([a-z]+)\ ([^|]*) ]] ||
		machines run "${BASH_REMATCH[1]}" sh -c "${BASH_REMATCH[2]}" >"$job/ssh"
	node "$1" run_block /run/vm/block "${@:3}"
}

# on_both COMMAND ARGUMENT...
# Runs COMMAND with each node as its first argument, at the same time.
on_both() {
	local other

	"$1" beta "${@:2}" &
	other=$!
	"$1" alpha "${@:2}"
	wait $other
}

new_pair() {
	local guest module package

	need_boot_files
	# shellcheck disable=SC2119 # It needs no make arguments.
	module=${SRPT_MODULE:-$(driver_module)}
	package=$(debian_package)
	machines destroy
	machines create initiator
	for guest in alpha beta; do
		machines create $guest 384M
		machines add-cluster $guest
		add_modules "$SRPT_LAB/$guest/layer" "$module"
		cp "$package" "$SRPT_LAB/$guest/job"
	done
	machines connect initiator alpha beta
	machines connect alpha beta
	cp "$(initiator)" "$SRPT_LAB/initiator/job"
	touch "$SRPT_LAB/initiator/job/synced"
	machines start initiator
	on_both boot
	on_both node prepare

	on_both run_on "$(block 1)"
	run_on alpha "$(block 2)"
	run_on beta "$(block 3)"
	on_both run_on "$(block 4)"
	run_on alpha "$(block 5)"
	run_on alpha "$(block 6)"
	find_roles
	machines run "$active" fallocate --length 160M /srv/pair/disk1.img
	run_on alpha "$(block 6 | sed s/disk0/disk1/g\;s/lun=100/lun=101/)"
	machines wait initiator
	run_on initiator "$(block 7)"
	paths prepare
	machines run alpha sync
	machines run beta sync
}

# Does what the guests' fence agents ask for, unless $SRPT_LAB/no_fencing exists. The first wins.
power_switch() {
	local request victim

	while sleep 0.2; do
		[[ ! -e $SRPT_LAB/no_fencing ]] || continue
		request=$(find "$SRPT_LAB"/*/job/fence -printf '%T@ %p\n' 2>/dev/null | sort -n | head -n 1) || :
		[[ $request ]] || continue
		request=${request#* }
		victim=$(<"$request")
		if [[ -e $SRPT_LAB/is_paused ]]; then machines reset "$victim"; else machines cut "$victim"; fi
		echo "$victim" >>"$SRPT_LAB/fenced"
		rm -f "$SRPT_LAB/$victim/job/fence" "$request"
	done
}

find_roles() {
	if machines run alpha test -d $links/disk0/active; then
		active=alpha standby=beta
	else
		active=beta standby=alpha
	fi
}

# Prints when the active node made its LUNs.
promotion() {
	machines run "$active" sh -c "stat -c %z $links/disk[01]/active"
}

# Writes the time at which the initiator syncs each file.
watch_progress() {
	local old='' new

	while sleep 0.1; do
		new=$(stat -c %s "$SRPT_LAB/initiator/job/synced")
		[[ $new == "$old" ]] || echo "$EPOCHREALTIME"
		old=$new
	done
}

# report_pause EVENT
# The longest time between two files since the last report.
report_pause() {
	progress
	tail -n "+$reported" "$scratch/times" | awk -v event="$1" -v load="$(cut -d ' ' -f 1 /proc/loadavg)" '
		NR > 1 && $1 - last > longest { longest = $1 - last }
		{ last = $1 }
		END { printf "%s: at most %.1f s between two synced files, at a load of %s\n", event, longest, load }' >&3
	reported=$(wc -l <"$scratch/times")
}

# A case goes on with the guests of the last one, if that has passed.
begin() {
	trap 'kill $(jobs -p) 2>/dev/null || :; tail -n 40 "$SRPT_LAB"/*/console' EXIT
	[[ -e $SRPT_LAB/is_sound ]] || new_pair
	rm -f "$SRPT_LAB"/{is_sound,initiator/job/enough}
	: >"$SRPT_LAB/fenced"
	power_switch &
	find_roles
	machines run initiator sh -c 'rm -f /mnt/[0-9]*; : >/run/vm/synced'
	load start
	progress
	watch_progress >"$scratch/times" &
	reported=1
}

await_pair() {
	node "$active" await_pair
	paths await_paths
}

# end [FENCED-NODE]
end() {
	await_pair
	expect 0 $'^read\nwrite$' paths served_by "$active"
	expect 0 '^$' paths served_by "$standby"
	expect 0 $'1 registered.*\n *0xabc1\n.*Key=0xabc1.*type: Write Exclusive$' paths reservation
	load stop
	expect 0 "^${1-}\$" sort -u "$SRPT_LAB/fenced"
	grep -ahvE "$drbd_warning" "$SRPT_LAB"/*/console >"$scratch/consoles"
	expect 1 '^$' grep -aE -A 30 "$kernel_complaint" "$scratch/consoles"
	touch "$SRPT_LAB/is_sound"
}

# Waits until the other node serves.
await_takeover() {
	local old=$active

	active=$standby standby=$old
	machines run "$active" sh -c "until [ -d $links/disk0/active -a -d $links/disk1/active ]; do sleep 1; done"
	progress
}

await_fence_request() {
	machines run "$1" sh -c 'until [ -e /run/vm/fence ]; do sleep 0.5; done'
}

# refuses_meanwhile NODE COMMAND...
# The node serves no read and no write while COMMAND runs.
refuses_meanwhile() {
	local probe

	paths never_served_by "$1" &
	probe=$!
	"${@:2}"
	touch "$SRPT_LAB/initiator/job/enough"
	wait $probe
	rm "$SRPT_LAB/initiator/job/enough"
}

# bring_back COMMAND...
# The lost node catches up, and the LUNs stay where they are.
bring_back() {
	local before

	before=$(promotion)
	# DRBD and Pacemaker each ask for the fencing.
	machines run "$active" crm_resource --wait
	"$@"
	await_pair
	[[ $(promotion) == "$before" ]]
}

check_planned_move() {
	local way

	begin
	for way in there back; do
		run_on "$active" "$(block 8)" "NODE=$standby"
		await_takeover
		report_pause "A move $way"
		await_pair
	done
	end
}

# Its boot has a saved configuration with the cluster's LUNs, and one of its own.
check_active_node_loses_power() {
	begin
	machines run "$active" sh -ec 'srptctl export /srv/own.img --size 1M --to 10.0.0.9 --port rxe0
		targetcli saveconfig; grep -q disk0/active /etc/rtslib-fb-target/saveconfig.json; sync'
	machines cut "$active"
	await_takeover
	report_pause "The loss of the active node"
	bring_back boot "$standby"
	report_pause "Its return"
	machines run "$standby" srptctl unexport /srv/own.img
	end "$standby"
}

check_standby_node_loses_power() {
	begin
	machines cut "$standby"
	progress
	report_pause "The loss of the standby node"
	bring_back boot "$standby"
	report_pause "Its return"
	end "$standby"
}

# While neither can fence the other, the standby node does not take over.
check_nodes_lose_each_other() {
	begin
	touch "$SRPT_LAB/no_fencing"
	machines pull 1
	refuses_meanwhile "$standby" on_both await_fence_request
	expect 0 '^$' paths served_by "$standby"
	rm "$SRPT_LAB/no_fencing"
	until [[ -s $SRPT_LAB/fenced ]]; do sleep 0.2; done
	[[ $(<"$SRPT_LAB/fenced") == "$standby" ]] || await_takeover
	report_pause "The split"
	machines plug 1
	bring_back boot "$standby"
	end "$standby"
}

wake() {
	rm "$SRPT_LAB/is_paused"
	machines resume "$standby"
	# Its agent of before the reset would not get the command.
	until [[ $(<"$SRPT_LAB/$standby/job/boot_id") != "$1" ]]; do sleep 0.2; done
	await_pair
}

check_active_node_is_paused() {
	local boot_id

	begin
	boot_id=$(<"$SRPT_LAB/$active/job/boot_id")
	touch "$SRPT_LAB"/{is_paused,no_fencing}
	machines pause "$active"
	refuses_meanwhile "$standby" await_fence_request "$standby"
	expect 0 '^$' paths served_by "$standby"
	rm "$SRPT_LAB/no_fencing"
	await_takeover
	report_pause "The pause"
	bring_back refuses_meanwhile "$standby" wake "$boot_id"
	end "$standby"
}

# upgrade NODE
upgrade() {
	local module=/sys/module/ib_srpt_rs before

	before=$(machines run "$1" stat -c %i $module)
	run_on "$1" "$(block 9)"
	[[ $(machines run "$1" stat -c %i $module) != "$before" ]]
}

check_package_is_upgraded() {
	begin
	bring_back upgrade "$standby"
	report_pause "The upgrade of the standby node"
	upgrade "$active"
	await_takeover
	await_pair
	report_pause "The upgrade of the active node"
	end
}

check_active_node_loses_its_port() {
	begin
	machines pull 0 "$active"
	await_takeover
	report_pause "The loss of the port"
	expect 0 'the link of rxe0/1 is down' machines run "$active" crm_mon --one-shot
	machines plug 0 "$standby"
	machines run "$standby" crm_resource --cleanup
	end
}

# finds PATTERN
# The nodes tell each other their settings at each monitor.
finds() {
	machines run "$active" sh -c "until srptctl doctor | grep -E ${1@Q}; do sleep 3; done"
}

check_mistakes_are_found() {
	local set=(machines run alpha crm_resource --resource disk1 --set-parameter size --parameter-value) size

	begin
	finds 'Nothing is wrong'
	machines run "$active" sh -ec 'crm_attribute --name stonith-enabled --update false
		drbdadm disk-options --fencing=dont-care pair; drbdadm net-options --protocol=A pair'
	machines run "$standby" sh -c 'echo "# A change" >>/etc/drbd.d/pair.res'
	machines run "$standby" srptctl limit 10.0.0.1 --iops 5000
	finds 'differ in the checksum of /etc/drbd.d/pair.res'
	finds 'differ in the limit of 10.0.0.1: .*5000 IOPS'
	machines run "$standby" srptctl limit 10.0.0.1 --clear
	expect 1 'Fencing is switched off.*asynchronously.*without its peer' machines run "$active" srptctl doctor
	machines run "$standby" sed -i "\$d" /etc/drbd.d/pair.res
	machines run "$active" sh -ec 'crm_attribute --name stonith-enabled --update true; drbdadm adjust pair'

	size=$(machines run alpha crm_resource --resource disk1 --get-parameter size)
	"${set[@]}" 64X
	machines run alpha sh -c "until crm_mon --one-shot | grep -i \"configured.*size: '64X' is not\"; do sleep 2; done"
	"${set[@]}" "$size"
	machines run alpha crm_resource --cleanup
	progress
	finds 'Nothing is wrong'
	find_roles
	end
}

# The first node that a host sets up has multipath's settings for the disks of both.
check_host_is_set_up_again() {
	local guid

	begin
	load stop
	machines run initiator umount /mnt
	for guid in $(machines run initiator ls /etc/srpt-host); do
		machines run initiator sh -ec "srpt-host undo $guid; multipathd reconfigure"
		expect 0 $'^on\non$' paths queueing
		run_on initiator "$(block 7)"
	done
	machines run initiator mount /mnt
	load start
	end
}

run_machine_checks "$@"
