#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Usage: adapt.sh FLAGS-FILE RUSTC-COMMAND...
#
# Tries what the kernel's crates have. Where one lacks something, builds a crate that adds it, and
# writes the flag that puts this in its place.
set -eu

flags=$1 here=$(dirname "$0") out=$(dirname "$1")
shift
: >"$flags.new"

# stand_in CRATE "ITEM..." RUSTC-COMMAND...
stand_in() {
	crate=$1 items=$2 lacking=''
	shift 2

	for item in $items; do
		"$@" --cfg "$item" --emit=metadata "$here/probe.rs" 2>"$out/$item.log" ||
			lacking="$lacking --cfg=lacks_$item"
	done
	[ "$lacking" ] || return 0
	# All of its code is inlined, so the object is not linked.
	# shellcheck disable=SC2086 # Each is one word.
	"$@" $lacking --emit=metadata,obj "$here/new_$crate.rs"
	echo "--extern=$crate=$out/libnew_$crate.rmeta" >>"$flags.new"
}

stand_in kernel 'socket_errors this_module' "$@"
stand_in pin_init raw_try_init "$@"

# The limits in struct ib_device_attr were signed, but never negative.
limits='max_(qp_wr|cqe|send_sge|srq_wr|sge_rd|qp_rd_atom|qp_init_rd_atom)'
sed -Ei "s/(pub $limits ?: ?)kernel ?:: ?ffi ?:: ?c_int/\1u32/g" "$out/../generated.rs"

mv "$flags.new" "$flags"
