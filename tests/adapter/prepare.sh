#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: tests/adapter/prepare.sh KERNEL-SOURCE DIRECTORY
#
# Fills DIRECTORY with the test adapter's files, and with copies of rxe and siw that call them.

# shellcheck source=scripts/lab/common.sh
. "$(dirname "$0")/../../scripts/lab/common.sh"

(($# == 2)) || usage_error "name the kernel's source and a directory"
mkdir -p "$2"
cp -r "$1"/drivers/infiniband/sw/{rxe,siw} "$top"/tests/adapter/{Kbuild,*.[ch]} "$2"
cd "$2" || exit

# replace FILE OLD NEW
replace() {
	local text

	[[ -f $1 ]] || die "a hook no longer applies: this kernel has no $1"
	text=$(<"$1")
	[[ $text == *"$2"* && $text != *"$2"*"$2"* ]] ||
		die "a hook no longer applies: this kernel's $1 must have '$2' exactly once"
	printf '%s\n' "${text%%"$2"*}$3${text#*"$2"}" >"$1"
}

# before FILE TEXT HOOK
before() {
	replace "$1" "$2" "$3"$'\n\t'"$2"
}

# after FILE TEXT HOOK
after() {
	replace "$1" "$2" "$2"$'\n\t'"$3"
}

# Either provider can be the adapter, and neither is loaded unless a test asks for it.
after rxe/rxe.h '#include "rxe_loc.h"' '#include "ib_hooks.h"'
after siw/siw.h '#include "iwarp.h"' '#include "hooks.h"'
replace rxe/rxe_verbs.c 'ib_register_device(' 'rig_register_device('
replace siw/siw_main.c 'ib_register_device(' 'rig_register_device('
replace rxe/rxe.c 'MODULE_ALIAS_RDMA_LINK' '//'
replace siw/siw_main.c 'MODULE_ALIAS_RDMA_LINK' '//'
replace siw/siw_cm.c 'sock_create(v4 ?' 'rig_sock_create(id->device, v4 ?'
before rxe/rxe_recv.c 'pkt->qp = qp;
	return 0;' 'rig_packet_for(qp);'

# InfiniBand.
after rxe/rxe_verbs.c 'ib_set_device_ops(dev, &rxe_dev_ops);' 'rig_ib_adopt(rxe);'
before rxe/rxe_loc.h 'return qp->ibqp.qp_type;' \
	'if (qp->ibqp.qp_type == IB_QPT_SMI) return IB_QPT_GSI;'
replace rxe/rxe_loc.h 'mask[qp->ibqp.qp_type]' 'mask[qp_type(qp)]'
before rxe/rxe_av.c 'rxe_av_from_attr(rdma_ah_get_port_num(attr), av, attr);' \
	'if (attr->type == RDMA_AH_ATTR_TYPE_IB) return rig_ib_init_av(attr, av);'
before rxe/rxe_av.c 'port = &rxe->port;' 'if (rig_is_ib(rxe)) return 0;'
before rxe/rxe_net.c 'attr = rdma_get_gid_attr(' \
	'if (rig_is_ib(rxe)) return rig_ib_init_packet(rxe, av, paylen, pkt);'
replace rxe/rxe_net.c 'prepare6(av, pkt, skb)' \
	'(rig_is_ib(pkt->rxe) ? rig_ib_prepare : prepare6)(av, pkt, skb)'
before rxe/rxe_net.c 'if (WARN_ON(!ib_device_try_get(' \
	'if (rig_is_ib(pkt->rxe)) return rig_ib_transmit(skb);'
after rxe/rxe_recv.c 'unlikely(qpn == 0)' '&& !rig_is_ib(rxe)'
before rxe/rxe_recv.c '(qpn == 1) ? port' 'rig_is_ib(rxe) ? rig_ib_qp_index(pkt) :'
before rxe/rxe_recv.c 'if (unlikely(pkt->port_num != qp' 'if (rig_is_ib(rxe)) return 0;'
before rxe/rxe_recv.c 'pkt->pkey_index = 0;' 'if (rig_is_ib(rxe)) return rig_ib_check(pkt, qp);'
before rxe/rxe_resp.c 'if (is_vlan_dev(skb->dev)) {' 'if (rig_is_ib(rxe)) rig_ib_fill_wc(pkt, wc);'
