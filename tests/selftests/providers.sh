#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each profile of the test adapter without bounce buffers, as on an ordinary server: buffers stay
# mapped, and a work request has many SGEs. The cases named iommu_* need "scripts/vm --iommu".

. "$(dirname "$0")/lib.sh"

# least NUMBER...
least() {
	printf '%s\n' "$@" | sort -n | sed -n 1p
}

# expect_longest_lists KIB
expect_longest_lists() {
	local writes reads

	writes=$(least 16 "$(<"$rig/max_send_sge")")
	reads=$(least "$writes" "$(<"$rig/max_sge_rd")")
	# siw has six, and a READ goes to one memory region.
	[[ $link != iwarp ]] || writes=$(least "$writes" 6) reads=1
	put "$rig/write_sges" 0
	put "$rig/read_sges" 0
	allow_large_requests
	round_trip "$1"
	expect_file "$rig/write_sges" "$writes"
	expect_file "$rig/read_sges" "$reads"
}

# serve PROFILE [DMA]
serve() {
	# The driver's longest list has 16 SGEs of 128 KiB.
	local kib=2048

	use_adapter "$1"
	# ib_srp cannot register more on siw.
	[[ $link != iwarp ]] || kib=1024
	adapter_dma=${2:-$adapter_dma}
	start_target srpt_srq_size=64
	# Unless it registers them, only the IOMMU makes one descriptor of the initiator's pages.
	if [[ $adapter_dma == iommu && $link != iwarp ]]; then
		load_initiator cmd_sg_entries=255 indirect_sg_entries=2048 never_register=1
	else
		load_initiator cmd_sg_entries=255 indirect_sg_entries=2048
	fi
	login "max_sect=$((kib * 2))"
	expect_longest_lists "$kib"
	verify_io --bsrange=512-300k

	# The channel closes with requests in the adapter, and comes back on a shared queue if it can.
	reconnect_quickly
	start_io --bsrange=4k-32k
	if holds "$rig/max_srq_wr" 0; then
		put "$tpg/enable" 0
		put "$tpg/enable" 1
	else
		put "$tpg/attrib/use_srq" 1
	fi
	wait_for_io
	finish_io
	logout
}

test_mlx5() { serve mlx5; }
test_mlx4() { serve mlx4; }
test_hfi1() { serve hfi1; }
test_irdma() { serve irdma; }
test_irdma_roce() { serve irdma_roce; }
test_cxgb4() { serve cxgb4; }
test_bnxt_re() { serve bnxt_re; }
test_erdma() { serve erdma; }
test_ionic() { serve ionic; }
test_qedr() { serve qedr; }
test_tiny() { serve tiny; }

test_iommu_roce() { serve bnxt_re iommu; }
test_iommu_iwarp() { serve irdma iommu; }
test_noncoherent() { serve ionic noncoherent; }

run_cases "$@"
