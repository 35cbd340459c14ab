/* SPDX-License-Identifier: GPL-2.0 */
/* What the hooks in rxe call. It is included by rxe.h. */

#ifndef RIG_IB_HOOKS_H
#define RIG_IB_HOOKS_H

#include "hooks.h"

void rig_ib_adopt(struct rxe_dev *rxe);
bool rig_is_ib(struct rxe_dev *rxe);

void rig_ib_init_av(struct rdma_ah_attr *attr, struct rxe_av *av);
struct sk_buff *rig_ib_init_packet(struct rxe_dev *rxe, struct rxe_av *av, u32 length,
				   struct rxe_pkt_info *pkt);
int rig_ib_prepare(struct rxe_av *av, struct rxe_pkt_info *pkt, struct sk_buff *skb);
int rig_ib_transmit(struct sk_buff *skb);
u32 rig_ib_qp_index(struct rxe_pkt_info *pkt);
int rig_ib_check(struct rxe_pkt_info *pkt, struct rxe_qp *qp);
void rig_ib_fill_wc(struct rxe_pkt_info *pkt, struct ib_wc *wc);

/* @qp is NULL for a multicast packet. */
static inline void rig_packet_for(struct rxe_qp *qp)
{
	if (qp && qp_state(qp) == IB_QPS_RTR)
		rig_raise_comm_est(&qp->ibqp);
}

#endif /* RIG_IB_HOOKS_H */
