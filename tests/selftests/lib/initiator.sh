# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# The initiator's side: the kernel's ib_srp, and I/O through it.

rports=/sys/class/srp_remote_ports
kernel_release=$(</proc/sys/kernel/osrelease)

# load_initiator [PARAMETER...]
# Has ib_srp loaded with just these parameters. "login" loads it with none if it is absent.
load_initiator() {
	if [[ -d /sys/module/ib_srp ]]; then
		holds "$tmp/ib_srp" "$*" && return
		rmmod ib_srp
	fi
	need_modules sd_mod sg
	modprobe ib_srp "$@"
	put "$tmp/ib_srp" "$*"
}

# Unloads ib_srp if it was given parameters.
reset_initiator() {
	[[ ! -e $tmp/ib_srp ]] || holds "$tmp/ib_srp" '' || rmmod ib_srp
	: >"$tmp/ib_srp"
}

# find_host [KNOWN-REMOTE-PORT...]
# Sets $host to the number of the SCSI host that is new.
find_host() {
	local path

	for path in "$rports"/*; do
		[[ " $* " == *" $path "* ]] && continue
		host=${path##*-}
		host=${host%:*}
		# Otherwise a logout would wait 15 seconds for a connection that the target has ended.
		put "$path/fast_io_fail_tmo" 1 2>/dev/null || :
	done
}

# add_target DEVICE STRING [PORT]
# Writes STRING to ib_srp's add_target, and sets $host.
add_target() {
	local file=/sys/class/infiniband_srp/srp-$1-${3:-1}/add_target before=("$rports"/*)

	[[ -e $file ]] || load_initiator
	if [[ $1 == rxe6 ]]; then
		in_peer tee "$file" <<<"$2" >/dev/null || return
	else
		put "$file" "$2" || return
	fi
	find_host "${before[@]}"
}

# try_login [OPTION...]
# Logs in, and fails if the target refuses. The options are those of add_target, such as
# "ch_count=4", "from=DEVICE" and "port=NUMBER". By default rxe0 opens one channel to its own IPv4
# address. On InfiniBand the default is IB/CM.
try_login() {
	local option string='' gid
	local -A options=([from]=$initiator_device [port]=1 [ch_count]=1 [queue_size]=32)

	service_guid
	options+=([id_ext]=$guid [ioc_guid]=$guid)
	for option; do
		options[${option%%=*}]=${option#*=}
	done
	if [[ $link != infiniband ]]; then
		: "${options[dest]:=${ipv4[${options[from]: -1}]:-${ipv4[0]}}:$cm_port}"
	elif [[ ${options[dest]-} ]]; then
		need_ipoib
	else
		port_gid rxe0 "${options[port]}"
		options+=([dgid]=$gid [pkey]=ffff [service_id]=$guid)
	fi
	for option in "${!options[@]}"; do
		[[ $option == from || $option == port ]] || string+=,$option=${options[$option]}
	done
	add_target "${options[from]}" "${string#,}" "${options[port]}"
}

lun_is_ready() {
	local device=/sys/class/scsi_device/$host:0:0:$1/device
	local nodes=("$device"/block/* "$device"/scsi_generic/*)

	((${#nodes[@]} == 2)) || return
	disk=/dev/${nodes[0]##*/}
	sg=/dev/${nodes[1]##*/}
	[[ -b $disk && -c $sg ]] && { : <"$disk"; } 2>/dev/null
}

# find_lun NUMBER
# Sets $disk and $sg to the device nodes of a LUN of $host.
find_lun() {
	wait_for lun_is_ready "$1"
	# A busy emulator must not look like a target that has lost a command.
	put "/sys/class/scsi_device/$host:0:0:$1/device/timeout" "$patience"
}

# login [OPTION...]
# Logs in like try_login, and finds LUN 0.
login() {
	try_login "$@"
	find_lun 0
}

# expect_refusal REASON [OPTION...]
# Expects an SRP_LOGIN_REJ with that reason, such as 0x00010006.
expect_refusal() {
	local expected="REJECTED, reason $1"

	mark_log
	expect_errno ECONNRESET try_login "${@:2}"
	# ib_srp has words of its own for one reason.
	[[ $1 != 0x00010002 ]] || expected='requested max_it_iu_len too large'
	# On iWARP it does not read the reason.
	[[ $link != iwarp ]] || expected='REJ received'
	expect_match "$(kernel_log)" "$expected"
}

# ib_srp refuses a new login until it has finished, which is after the SCSI host has gone.
is_logged_out() {
	[[ ! -e /sys/class/scsi_host/host$1 ]] && ! grep -qsF +srp_remove /proc/[0-9]*/comm
}

# is_settled REMOTE-PORT
# A port is blocked from the loss of its connection until it fails its I/O, if it ever does.
is_settled() {
	! grep -qsx blocked "$1/state" || grep -qsx off "$1/fast_io_fail_tmo"
}

# For a case that removes rxe0 during a login. That deletes the initiator's port on it just after
# the target has disconnected, which the ib_srp of Linux 7.2 does not survive.
spare_the_initiator() {
	[[ $kernel_release != 7.2.* ]] || initiator_device=rxe6
}

# logout [HOST]
logout() {
	local number=${1:-$host}

	# The ib_srp of Linux 7.2 oopses when a port is deleted while it is blocked.
	[[ $kernel_release != 7.2.* ]] || wait_for is_settled "$rports/port-$number:1"
	# The port may be going away already, with its device.
	put "$rports/port-$number:1/delete" 1 2>/dev/null || :
	wait_for is_logged_out "$number"
}

logout_all() {
	local path

	for path in "$rports"/*; do
		path=${path##*-}
		logout "${path%:*}"
	done
}

# login_as INITIATOR-EXT [OPTION...]
# Logs in as another initiator, which gets an ACL unless it has one.
login_as() {
	initiator_name "$initiator_device" "$1"
	acl=$tpg/acls/$initiator
	[[ -d $acl ]] || add_acl "$initiator"
	login "initiator_ext=$1" "${@:2}"
}

# Makes $host log in again soon after it loses its connection, and hold its I/O until then.
reconnect_quickly() {
	put "$rports/port-$host:1/dev_loss_tmo" 600
	put "$rports/port-$host:1/reconnect_delay" 1
	put "$rports/port-$host:1/fast_io_fail_tmo" off
}

# Lets $disk take requests as large as its login allows.
allow_large_requests() {
	local queue=/sys/block/${disk##*/}/queue

	put "$queue/max_sectors_kb" "$(<"$queue/max_hw_sectors_kb")"
}

fio_options=(--thread --allow_file_create=0 --direct=1 --ioengine=libaio --eta=never
	--verify=crc32c --verify_fatal=1 --verify_state_save=0 --rw=randwrite
	--bsrange=4k-64k --iodepth=8 --size=1m)
wrong_data='verify failed|verify: bad'

# fio_command [FIO-OPTION...]
# Sets $fio to a command for $disk. Options before the first --name apply to all jobs.
fio_command() {
	[[ -b $disk ]] || fail "$disk is not a block device"
	fio=(fio "${fio_options[@]}" "--filename=$disk" "--randseed=$RANDOM" "$@")
	[[ $* == *--name=* ]] || fio+=(--name=verify)
}

# verify_io [FIO-OPTION...]
# Writes to $disk with fio, reads it back and compares: by default 1 MiB, in mixed sizes.
verify_io() {
	fio_command "$@"
	"${fio[@]}" >"$tmp/fio.log" 2>&1 || fail "fio: $(<"$tmp/fio.log")"
}

# round_trip [KIB]
# A cheaper verify_io: one write to $disk and one read.
round_trip() {
	local size=${1:-64}K

	[[ -b $disk ]] || fail "$disk is not a block device"
	head -c "$size" /dev/urandom >"$tmp/sent"
	dd if="$tmp/sent" of="$disk" bs="$size" oflag=direct conv=nocreat status=none
	dd if="$disk" bs="$size" count=1 iflag=direct status=none | cmp - "$tmp/sent"
}

# Sets $writes to the number of writes that $disk has completed.
count_writes() {
	read -r _ _ _ _ writes _ <"/sys/block/${disk##*/}/stat"
}

has_written() {
	count_writes
	((writes >= $1))
}

# Waits until $disk has completed some more writes.
wait_for_io() {
	count_writes
	wait_for has_written $((writes + 40))
}

# start_io [FIO-OPTION...]
# Runs verify_io in the background, over and over, and returns once it is under way.
start_io() {
	fio_command --loops=1000000 --randrepeat=0 --verify_backlog=32 "$@"
	"${fio[@]}" >"$tmp/fio-${disk##*/}.log" 2>&1 &
	io_jobs+=("$! $tmp/fio-${disk##*/}.log")
	wait_for_io
}

# Stops all that start_io began, and fails if any of it met an error or a wrong byte.
finish_io() {
	local job report

	for job in "${io_jobs[@]}"; do
		kill "${job%% *}" || fail "fio ended early: $(<"${job#* }")"
	done
	for job in "${io_jobs[@]}"; do
		# The status only tells of the signal.
		wait "${job%% *}" || :
		report=$(<"${job#* }")
		[[ $report == *'err= 0'* && ! $report =~ err=\ ?[1-9]|$wrong_data ]] ||
			fail "fio: $report"
	done
	io_jobs=()
}

# Like start_io, for a disk that will vanish. Reads then return 0 bytes, and fio takes that for an
# error only if they are synchronous. Otherwise it would verify whatever its buffer held.
start_doomed_io() {
	start_io --ioengine=psync --iodepth=1 --numjobs=8 --size=128k --offset_increment=128k \
		--verify_backlog=4 --bsrange=4k-32k
}

# Logs out under what start_doomed_io began. I/O errors are expected, but wrong bytes are not.
abandon_io() {
	local job

	logout_all
	for job in "${io_jobs[@]}"; do
		kill "${job%% *}" 2>/dev/null || :
		wait "${job%% *}" || :
		[[ ! $(<"${job#* }") =~ $wrong_data ]] || fail "fio: $(<"${job#* }")"
	done
	io_jobs=()
}
