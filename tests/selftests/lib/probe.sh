# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Calls of kernel functions, for faults that only a rare race would show otherwise. A test sources
# this after lib.sh.

tracing=/sys/kernel/tracing

remove_probe() {
	put "$tracing/events/srpt_test/$1/enable" 0
	echo "-:srpt_test/$1" >>"$tracing/kprobe_events"
}

# add_probe FUNCTION [FETCH-ARGUMENT...]
# The clean-up removes it.
add_probe() {
	[[ -e $tracing/trace ]] || mount -t tracefs none "$tracing"
	[[ -e $tracing/kprobe_events ]] || skip "the kernel has no kprobe events"
	if [[ ! -d $tracing/events/srpt_test/$1 ]]; then
		echo "p:srpt_test/$1 $*" >>"$tracing/kprobe_events"
		defer remove_probe "$1"
	fi
	: >"$tracing/trace"
	put "$tracing/events/srpt_test/$1/enable" 1
}

# calls_of FUNCTION
# Prints how many there have been.
calls_of() {
	grep -c ": $1: " "$tracing/trace" || :
}
