# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # measure.sh has the variables.
#
# The second peer: nvmet-rdma, with nvme-rdma as its initiator.

nvmet=/sys/kernel/config/nvmet

has_namespace() {
	local nodes=(/sys/class/nvme/"$1"/nvme*n1)

	((${#nodes[@]})) && queue=${nodes[0]}/queue disk=${nodes[0]##*/} && disk=/dev/${disk/c*n/n} &&
		[[ -b $disk ]]
}

# serve_with_nvmet DEVICE
# Exports a block device on rxe0, connects, and sets $disk.
serve_with_nvmet() {
	local subsystem=$nvmet/subsystems/bench port=$nvmet/ports/1 setting fabrics reply queue

	need_modules nvmet_rdma nvme_rdma
	mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
	defer rmdir "$port" "$subsystem/namespaces/1" "$subsystem"
	put "$subsystem/attr_allow_any_host" 1
	printf %s "$1" >"$subsystem/namespaces/1/device_path"
	put "$subsystem/namespaces/1/enable" 1
	for setting in trtype=rdma adrfam=ipv4 "traddr=${ipv4[0]}" trsvcid=4420; do
		put "$port/addr_${setting%=*}" "${setting#*=}"
	done
	ln -s "$subsystem" "$port/subsystems"
	defer rm "$port/subsystems/bench"

	exec {fabrics}<>/dev/nvme-fabrics
	printf %s "transport=rdma,traddr=${ipv4[0]},trsvcid=4420,nqn=bench" >&"$fabrics"
	reply=$(head -n 1 <&"$fabrics")
	exec {fabrics}>&-
	expect_match "$reply" 'instance=([0-9]+)'
	reply=nvme${BASH_REMATCH[1]}
	defer put "/sys/class/nvme/$reply/delete_controller" 1
	wait_for has_namespace "$reply"
	tune_queue "$queue"
}
