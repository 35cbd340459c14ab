# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154,SC2034 # measure.sh shares its variables.
#
# The part "nvme": a disk with interrupts. The guest is idle while QEMU works, so each workload has
# a fixed number of commands, and the total is the busy time.

tracing=/sys/kernel/tracing

# run_commands NAME WORKLOAD COUNT
run_commands() {
	COUNT=$3 workloads=$bench/counted.fio run_fio "$1" '' --section="$2"
}

# Sampling cannot see into a hard interrupt, so the disk's are timed.
time_interrupts() {
	: >"$tracing/trace"
	put "$tracing/events/irq/irq_handler_entry/enable" 1
	put "$tracing/events/irq/irq_handler_exit/enable" 1
	run_commands "traced-$1" "$1" 2000
	put "$tracing/events/irq/enable" 0
	awk '/irq_handler_entry:.*name=nvme/ { start = $(NF - 3) }
		/irq_handler_exit:/ && start { total += $(NF - 3) - start; start = 0 }
		END { printf "%.0f\n", total * 1e9 }' "$tracing/trace" >"$out/$1.interrupts"
}

count_events() {
	local qp

	# The initiator makes its queue pair first.
	qp=$(rdma --json resource show qp | jq -e 'map(select(.type == "RC").lqpn) | max')
	cat >"$tmp/counted" <<-'EOT'
		output=$1 qp=$2 && shift 2
		exec bpftrace -q -f json -o "$output" -c "$(command -v "$1") ${*:2}" "$COUNTS" "$qp"
	EOT
	profiler=(env "COUNTS=$bench/counts.bt" bash "$tmp/counted" "$out/$1.counts" "$qp")
	run_commands "counted-$1" "$1" 2000
	profiler=()
}

part_nvme() {
	local name start profiler=()

	need_modules nvme
	wait_for test -b /dev/nvme0n1
	serve /dev/nvme0n1
	for name in "${costed[@]}"; do
		read_busy_time
		start=$busy
		run_commands "$name" "$name" 10000
		read_busy_time
		put "$out/$name.busy" $((busy - start))
		sample "$name" run_commands "sampled-$name" "$name" 10000
		time_interrupts "$name"
		[[ $run == nvmet-* || $name != read-* ]] || count_events "$name"
	done
}
