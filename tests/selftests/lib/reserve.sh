# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh sets the rest.
#
# Reservations, and whom they let write. A test sources this after lib.sh.

# sg3_utils' exit statuses for RESERVATION CONFLICT and DATA PROTECT.
# shellcheck disable=SC2034 # The tests use them.
conflict=24 write_protected=7

has_no_attention() {
	[[ $(sg_raw "$1" 0 0 0 0 0 0 2>&1 || :) != *'Unit Attention'* ]]
}

clear_attentions() {
	wait_for has_no_attention "$1"
}

# expect_write SG STATUS
expect_write() {
	local status=0

	sg_raw -s 512 -i /dev/zero "$1" 2a 0 0 0 0 0 0 0 1 0 &>"$tmp/output" || status=$?
	expect_equal "$status" "$2" "the status of a write to $1 ($(<"$tmp/output"))"
}

# reserve SG KEY [OPTION...]
# Registers, and takes a Write Exclusive reservation.
reserve() {
	sg_persist -n --out --register "--param-sark=$2" "${@:3}" "$1"
	sg_persist -n --out --reserve "--param-rk=$2" --prout-type=1 "$1"
}
