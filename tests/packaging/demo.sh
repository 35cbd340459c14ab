#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# "make demo" works, also with the user's own image.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

check_new_file() {
	expect 0 'mkfs.ext4.*checksums match.*Done' timeout 900 make demo
}

check_own_image() {
	local image="$scratch/my disk.img" checksum

	head -c 1234567 /dev/urandom >"$image"
	checksum=$(sha256sum <"$image")
	expect 0 "read back: ${checksum%% *}.*Done" timeout 900 make demo IMAGE="$image"
	[[ $(sha256sum <"$image") == "$checksum" ]]
}

check_infiniband() {
	expect 0 'Link layer: InfiniBand.*Linux SRP target.*srp_daemon.*checksums match.*Done' \
		timeout 900 make demo LINK=InfiniBand
	expect 2 'must be roce or infiniband' make demo LINK=fibre
}

check_bad_image() {
	touch "$scratch/empty"
	expect 2 'is empty' make demo IMAGE="$scratch/empty"
	expect 2 'not a readable file' make demo IMAGE="$scratch/absent"
}

run_checks "$@"
