# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# The test adapter of tests/adapter. After use_adapter, or with SRPT_ADAPTER=PROFILE, link 0 is a
# pair: rxe0 is the adapter, and the initiator has rxe6. They keep those names on any kind of link.
# SRPT_DMA is direct, noncoherent or iommu.

rig=/sys/module/rdma_rig/parameters
adapter_limits=(max_qp_wr max_cqe max_srq_wr max_send_sge max_sge_rd max_qp_rd_atom
	max_qp_init_rd_atom max_mr_pages max_recv_sge)

# The link and those limits, from each provider's query_device. Where firmware supplies a figure,
# it is only a typical one.
declare -A adapter_profiles=(
	# MLX5_MAX_SGE_RD; the rest is from firmware.
	[mlx5]='infiniband 8192 4194303 32767 30 30 16 16 65536 32'
	# MLX4_IB_SQ_MAX_SPARE, MLX4_MAX_SGE_RD and MLX4_MAX_FAST_REG_PAGES.
	[mlx4]='infiniband 16351 4194303 16383 32 30 16 128 511 32'
	# The defaults of its module parameters, and HFI1_MAX_RDMA_ATOMIC.
	[hfi1]='infiniband 16383 3145727 131071 96 96 16 255 4294967295 96'
	# The X722, whose I40IW_MAX_* are the lowest. It has no shared receive queues.
	[irdma]='iwarp 895 1048574 0 3 1 63 127 262144 3'
	# The E810 in its default mode: ICRDMA_MAX_* and IRDMA_MAX_QP_WRS. It has none either.
	[irdma_roce]='roce 4063 1048574 0 13 13 127 255 262144 13'
	# t4_max_qp_depth, t4_max_cq_depth, c4iw_max_read_depth, T4_MAX_FR_DSGL_DEPTH, T4_MAX_RECV_SGE.
	[cxgb4]='iwarp 8189 65518 8189 17 1 32 32 128 4'
	# BNXT_VAR_MAX_*, BNXT_QPLIB_MAX_OUT_RD_ATOM and MAX_PBL_LVL_1_PGS.
	[bnxt_re]='roce 4351 1048575 65534 13 13 126 126 512 6'
	# ERDMA_MAX_*, in its RoCE mode. It has no shared receive queues.
	[erdma]='roce 8192 1048576 0 6 1 128 128 512 1'
	# IONIC_MAX_DEPTH, IONIC_SPEC_HIGH and IONIC_MAX_RD_ATOM. It has none either.
	[ionic]='roce 65535 65435 0 8 8 16 16 65536 8'
	# RDMA_MAX_SGE_PER_*_WQE, in its iWARP mode; the rest is from firmware.
	[qedr]='iwarp 32767 8388480 32767 4 4 32 32 65536 4'
	[tiny]='roce 16 32 16 1 1 1 1 2 1'
)

adapter='' adapter_dma=${SRPT_DMA:-direct} link=roce provider=rdma_rxe initiator_device=rxe0

# use_adapter PROFILE [roce|iwarp|infiniband]
# shellcheck disable=SC2034 # network.sh and initiator.sh use these.
use_adapter() {
	[[ ${adapter_profiles[$1]-} ]] || fail "'$1' is none of the profiles: ${!adapter_profiles[*]}"
	adapter=$1 link=${2:-${adapter_profiles[$1]%% *}} provider=rig_rxe initiator_device=rxe6
	[[ $link != iwarp ]] || provider=rig_siw
}

load_adapter() {
	local values index module limits=()

	need_installed rdma_rig "$provider"
	for module in rdma_rxe siw; do
		[[ ! -d /sys/module/$module ]] || rmmod "$module"
	done
	read -ra values <<<"${adapter_profiles[$adapter]#* }"
	for index in "${!values[@]}"; do
		limits+=("${adapter_limits[index]}=${values[index]}")
	done
	[[ ! $adapter =~ ^(mlx4|mlx5|qedr|tiny)$ ]] || limits+=(silent_arm=1)
	[[ $adapter != mlx5 ]] || limits+=(dim=1)
	modprobe rdma_rig adapter=rxe0 "dma=$adapter_dma" "${limits[@]}"
	if [[ $link == infiniband ]]; then
		modprobe rig_rxe infiniband=1
	else
		modprobe "$provider"
	fi
}

unload_adapter() {
	local module loaded=()

	for module in rig_{disk,media,rxe,siw} rdma_rig; do
		[[ ! -d /sys/module/$module ]] || loaded+=("$module")
	done
	remove_all rmmod "${loaded[@]}"
}

need_bouncing() {
	[[ " $(</proc/cmdline)" == *' swiotlb=force'* ]] || skip "the kernel needs swiotlb=force"
}

# fail_verb VERB [SUCCESSES]
# Makes a verb of the adapter fail once, after that many more calls.
fail_verb() {
	put "$rig/fail_after" "${2:-0}"
	put "$rig/fail" "$1"
}

verb_has_failed() {
	holds "$rig/fail" ''
}

[[ ! ${SRPT_ADAPTER-} ]] || use_adapter "$SRPT_ADAPTER"
