// SPDX-License-Identifier: GPL-2.0
/*
 * Packets on the InfiniBand cables. rxe takes them for looped-back RoCE over IPv6: the GRH stands
 * for the IPv6 header, and a short LRH for the UDP header.
 */

#include "ib.h"

#define GRH_VERSION (6 << 28)
#define GRH_NEXT_IS_BTH 0x1b

struct lrh {
	struct rig_route route;
	u16 slid;
	u16 unused;
};

static_assert(sizeof(struct lrh) == sizeof(struct udphdr));

static unsigned int lose_cm;
module_param(lose_cm, uint, 0644);
MODULE_PARM_DESC(lose_cm, "The cables lose CM messages with this attribute ID");

static unsigned int lost;
module_param(lost, uint, 0644);
MODULE_PARM_DESC(lost, "How many of those they have lost");

static struct lrh *lrh_of(struct rxe_pkt_info *pkt)
{
	return (struct lrh *)skb_transport_header(PKT_TO_SKB(pkt));
}

void rig_ib_init_av(struct rdma_ah_attr *attr, struct rxe_av *av)
{
	rxe_av_from_attr(rdma_ah_get_port_num(attr), av, attr);
	av->network_type = RXE_NETWORK_TYPE_IPV6;
	*rig_route(av) = (struct rig_route) {
		.dlid = rdma_ah_get_dlid(attr),
		.sl = rdma_ah_get_sl(attr),
		.is_global = rdma_ah_get_ah_flags(attr) & IB_AH_GRH,
	};
}

struct sk_buff *rig_ib_init_packet(struct rxe_dev *rxe, struct rxe_av *av, u32 length,
				   struct rxe_pkt_info *pkt)
{
	const size_t headers = sizeof(struct ib_grh) + sizeof(struct lrh);
	struct sk_buff *skb = alloc_skb(headers + length, GFP_ATOMIC);

	if (!skb)
		return NULL;
	skb_reserve(skb, headers);
	skb->dev = init_net.loopback_dev;
	/* rxe would let go of a network device there. */
	skb_shinfo(skb)->destructor_arg = NULL;
	skb->protocol = htons(ETH_P_IPV6);
	pkt->rxe = rxe;
	pkt->port_num = av->port_num;
	pkt->hdr = skb_put(skb, length);
	pkt->mask |= RXE_GRH_MASK;
	return skb;
}

int rig_ib_prepare(struct rxe_av *av, struct rxe_pkt_info *pkt, struct sk_buff *skb)
{
	struct rig_port *port = rig_port(pkt->rxe, av->port_num);
	struct rig_route *route = rig_route(av);
	u16 permissive = be16_to_cpu(IB_LID_PERMISSIVE);
	u16 index = pkt->qp->attr.pkey_index;
	struct ib_grh *grh;

	*(struct lrh *)skb_push(skb, sizeof(struct lrh)) = (struct lrh) {
		.route = *route,
		.slid = route->dlid == permissive ? permissive : be16_to_cpu(port->info.lid),
	};
	skb_reset_transport_header(skb);

	grh = memset(skb_push(skb, sizeof(*grh)), 0, sizeof(*grh));
	skb_reset_network_header(skb);
	if (route->is_global) {
		grh->version_tclass_flow = cpu_to_be32(GRH_VERSION);
		grh->next_hdr = GRH_NEXT_IS_BTH;
		grh->sgid.global.subnet_prefix = port->info.gid_prefix;
		grh->sgid.global.interface_id = port->guid;
		memcpy(&grh->dgid, &av->grh.dgid, sizeof(grh->dgid));
	}

	if (pkt->qp->ibqp.qp_type == IB_QPT_GSI)
		index = pkt->wqe->wr.wr.ud.pkey_index;
	bth_set_pkey(pkt, be16_to_cpu(port->pkeys[index % RIG_PKEYS]));
	pkt->mask |= RXE_LOOPBACK_MASK;
	return 0;
}

/* Returns the device that gets the packet, with a reference, or NULL if the packet is lost. */
static struct rxe_dev *destination(struct rxe_pkt_info *pkt)
{
	struct rig_port *port = rig_port(pkt->rxe, pkt->port_num);
	enum ib_qp_type type = pkt->qp->ibqp.qp_type;
	struct ib_mad_hdr *mad = payload_addr(pkt);
	u16 dlid = lrh_of(pkt)->route.dlid;

	guard(spinlock_irqsave)(&rig_ib_lock);
	if (port->state < (type == IB_QPT_SMI ? IB_PORT_INIT : IB_PORT_ACTIVE))
		return NULL;
	if (type == IB_QPT_GSI && mad->mgmt_class == IB_MGMT_CLASS_CM &&
	    be16_to_cpu(mad->attr_id) == lose_cm) {
		lost++;
		return NULL;
	}

	if (!dlid || dlid != be16_to_cpu(port->info.lid))
		port = rig_far_end(port);
	if (dlid < be16_to_cpu(IB_MULTICAST_LID_BASE) && dlid != be16_to_cpu(port->info.lid))
		return NULL;
	if (port->state < (type == IB_QPT_SMI ? IB_PORT_INIT : IB_PORT_ARMED))
		return NULL;
	return ib_device_try_get(&port->rxe->ib_dev) ? port->rxe : NULL;
}

/* @skb starts at its LRH. */
int rig_ib_transmit(struct sk_buff *skb)
{
	struct rxe_pkt_info *pkt = SKB_TO_PKT(skb);

	pkt->rxe = destination(pkt);
	if (!pkt->rxe) {
		kfree_skb(skb);
		return 0;
	}
	skb_pull(skb, sizeof(struct lrh));
	rxe_rcv(skb);
	return 0;
}

u32 rig_ib_qp_index(struct rxe_pkt_info *pkt)
{
	u32 number = bth_qpn(pkt);

	return number > 1 ? number : rig_port(pkt->rxe, pkt->port_num)->special_qps[number];
}

/* The index of the P_Key under which @qp takes the packet, or -1. QP 1 takes any of its port's. */
static int match_pkey(struct rxe_pkt_info *pkt, struct rxe_qp *qp)
{
	struct rig_port *port = rig_port(pkt->rxe, pkt->port_num);

	for (int i = 0; i < RIG_PKEYS; i++) {
		if ((qp->ibqp.qp_type == IB_QPT_GSI || i == qp->attr.pkey_index) &&
		    pkey_match(bth_pkey(pkt), be16_to_cpu(port->pkeys[i])))
			return i;
	}
	return -1;
}

/* Checks the addresses and keys of a packet for @qp. */
int rig_ib_check(struct rxe_pkt_info *pkt, struct rxe_qp *qp)
{
	enum ib_qp_type type = qp->ibqp.qp_type;
	int index = type == IB_QPT_SMI ? 0 : match_pkey(pkt, qp);

	if (index < 0 || pkt->port_num != qp->attr.port_num)
		return -EINVAL;
	pkt->pkey_index = index;

	switch (type) {
	case IB_QPT_SMI:
		return 0;
	case IB_QPT_GSI:
		return deth_qkey(pkt) == GSI_QKEY ? 0 : -EINVAL;
	case IB_QPT_UD:
		return deth_qkey(pkt) == qp->attr.qkey ? 0 : -EINVAL;
	default:
		return lrh_of(pkt)->slid == rig_route(&qp->pri_av)->dlid ? 0 : -EINVAL;
	}
}

void rig_ib_fill_wc(struct rxe_pkt_info *pkt, struct ib_wc *wc)
{
	struct lrh *lrh = lrh_of(pkt);

	wc->wc_flags = lrh->route.is_global ? IB_WC_GRH : 0;
	wc->slid = lrh->slid;
	wc->sl = lrh->route.sl;
	wc->pkey_index = pkt->pkey_index;
}
