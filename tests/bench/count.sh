# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # measure.sh shares its variables.
#
# The parts that count.c counts. It and the guest exchange files in $SRPT_COUNTS.

# count DISK WORKLOAD
# A WORKLOAD is a direction, a size and a depth, such as read-4k-32.
count() {
	local direction size depth requests warm

	IFS=- read -r direction size depth <<<"$2"
	case $size-$depth in
	1m-*) requests=32 warm=12 ;;
	128k-*) requests=128 warm=64 ;;
	*-1) requests=512 warm=128 ;;
	*) requests=2048 warm=512 ;;
	esac
	# Housekeeping frees the buffers of the last workload, which must not count for this one.
	pause 10
	echo "$1-$2 aio_complete_rw $warm $requests" >"$SRPT_COUNTS/request"
	wait_for test ! -e "$SRPT_COUNTS/request"
	# Nothing is in flight at either end of the second job, so no command is counted in part.
	fio "--filename=$disk" --allow_file_create=0 --thread --direct=1 --ioengine=libaio --stonewall \
		--norandommap --gtod_reduce=1 --disk_util=0 --eta=never --minimal --io_size=1t \
		"--rw=rand$direction" "--bs=$size" "--iodepth=$depth" \
		--name=warm "--number_ios=$warm" --name=counted "--number_ios=$requests" >/dev/null
	mv "$SRPT_COUNTS/$1-$2.stacks" "$out"
}

# count_on DISK WORKLOAD...
# Has the target of this run serve the block device $image.
count_on() {
	local workload

	if [[ $run == nvmet-* ]]; then
		serve_with_nvmet "$image"
	else
		add_iblock served "$image"
		export_backstores rxe0 "$backstore"
		# By default a command has 12 segments, and a request of 1 MiB becomes a dozen commands.
		load_initiator cmd_sg_entries=255 indirect_sg_entries=2048
		log_in
	fi
	cat /proc/kallsyms >"$tmp/kallsyms"
	cp "$tmp/kallsyms" "$SRPT_COUNTS"
	for workload in "${@:2}"; do
		# On one CPU, nvme-rdma never lets requests queue up.
		[[ $run == nvmet-* && $workload != *-1 ]] || count "$1" "$workload"
	done
}

# count_on_null_blk null|timer WORKLOAD...
# "null" answers at once, and "timer" from an interrupt after 200 microseconds.
count_on_null_blk() {
	local settings=(size=65536 max_sectors=2048)

	[[ $1 == null ]] || settings+=(irqmode=2 completion_nsec=200000)
	add_null_blk "$1" "${settings[@]}"
	rmdir "$backstore"
	count_on "$@"
	clean_up
	start_driver
}

part_fabric() {
	[[ $run == nvmet-* ]] || count_on_null_blk null {read,write}-{4k-32,1m-4} read-128k-8
	count_on_null_blk timer {read,write}-4k-1
}

# The workloads that "make test" holds to their recorded figures.
part_recorded() {
	count_on_null_blk null write-4k-32
	count_on_null_blk timer read-4k-1
}

part_nvme() {
	need_modules nvme
	wait_for test -b /dev/nvme0n1
	image=/dev/nvme0n1
	count_on nvme {read,write}-4k-{1,32}
}
