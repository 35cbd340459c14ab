# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh sets the rest.
#
# Single commands to $sg, with immediate data and with RDMA. A test sources this after lib.sh.

block_size=512

# Logs in as two initiators. The first sends writes of up to 8 KiB as immediate data, and the
# second none. Sets $hosts.
login_both_ways() {
	local switch=/sys/module/ib_srp/parameters/use_imm_data

	load_initiator
	mark_log
	login_as 1
	hosts=("$host")
	defer put "$switch" Y
	put "$switch" N
	login_as 2
	hosts+=("$host")
	expect_equal "$(log_count 'using immediate data')" 1 "the number of logins with immediate data"
}

# both_ways FUNCTION LUN...
# Calls FUNCTION for each LUN of both hosts, with new noise, and $lun, $sg and $block_size set.
both_ways() {
	local lun

	for host in "${hosts[@]}"; do
		make_noise
		for lun in "${@:2}"; do
			find_lun "$lun"
			block_size=$(<"/sys/block/${disk##*/}/queue/logical_block_size")
			"$1"
		done
	done
}

# Fills $tmp/noise, which is what write_blocks writes.
make_noise() {
	head -c 512K /dev/urandom >"$tmp/noise"
}

# make_cdb OPCODE FLAGS LBA BLOCKS
# Sets $cdb to the ten bytes of a READ, a WRITE or their like. The first two are hexadecimal.
make_cdb() {
	local text

	printf -v text '%02x ' "0x$1" "0x$2" 0 $(($3 >> 16)) $(($3 >> 8 & 255)) $(($3 & 255)) 0 \
		$(($4 >> 8)) $(($4 & 255)) 0
	read -ra cdb <<<"$text"
}

# send_out BYTES [OFFSET]
# Sends $cdb with a part of the noise.
send_out() {
	if (($1)); then
		sg_raw -C 1 -s "$1" -i "$tmp/noise" -k "${2:-0}" "$sg" "${cdb[@]}"
	else
		sg_raw -C 1 "$sg" "${cdb[@]}"
	fi
}

# send_in BYTES
# Sends $cdb, and leaves what came back in $tmp/received.
send_in() {
	: >"$tmp/received"
	sg_raw -C 1 -r "$1" -o "$tmp/received" "$sg" "${cdb[@]}"
}

# expect_good COMMAND...
# Shows the command's output only if it fails.
expect_good() {
	"$@" >"$tmp/output" 2>&1 || fail "'$*' (CDB ${cdb[*]-}) to $sg gave: $(<"$tmp/output")"
}

# write_blocks LBA BLOCKS
# Each block gets the noise from its own offset.
write_blocks() {
	make_cdb 2a 0 "$1" "$2"
	expect_good send_out $(($2 * block_size)) $(($1 * block_size))
}

# read_blocks LBA BLOCKS
read_blocks() {
	make_cdb 28 0 "$1" "$2"
	expect_good send_in $(($2 * block_size))
}

# expect_received FILE BYTES [OFFSET]
# What came back is just that part of FILE.
expect_received() {
	expect_equal "$(stat -c %s "$tmp/received")" "$2" "the number of bytes from $sg"
	cmp -n "$2" "$tmp/received" "$1" 0 "${3:-0}" || fail "$sg returned wrong data"
}

# expect_noise LBA BLOCKS
# Those blocks hold what write_blocks writes.
expect_noise() {
	read_blocks "$1" "$2"
	expect_received "$tmp/noise" $(($2 * block_size)) $(($1 * block_size))
}
