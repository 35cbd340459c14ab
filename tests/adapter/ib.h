/* SPDX-License-Identifier: GPL-2.0 */
/*
 * An InfiniBand link layer for rxe. Two devices of two ports are cabled back to back, port n to
 * port n. Each cable is a subnet, which a real subnet manager configures.
 */

#ifndef RIG_IB_H
#define RIG_IB_H

#include <rdma/ib_mad.h>

#include "rxe/rxe.h"

#define RIG_PORTS 2
/* One block of the P_Key table. */
#define RIG_PKEYS 32

struct rig_port {
	struct rxe_dev *rxe;
	u32 number;
	__be64 guid;
	enum ib_port_state state;
	u32 capabilities;
	/* As the subnet manager has set them. */
	struct ib_port_info info;
	__be16 pkeys[RIG_PKEYS];
	/* rxe's indices of QP 0 and QP 1. */
	u32 special_qps[2];
};

/* What an address vector holds in place of a MAC address. */
struct rig_route {
	u16 dlid;
	u8 sl;
	bool is_global;
} __packed;

static inline struct rig_route *rig_route(struct rxe_av *av)
{
	static_assert(sizeof(struct rig_route) <= sizeof(av->dmac));
	return (struct rig_route *)av->dmac;
}

/* Protects which devices there are, and the states of their ports. */
extern spinlock_t rig_ib_lock;

struct rig_port *rig_port(struct rxe_dev *rxe, u32 number);
struct rig_port *rig_far_end(struct rig_port *port);
void rig_port_event(struct rig_port *port, enum ib_event_type type);
void rig_set_port_state(struct rig_port *port, enum ib_port_state state);
int rig_process_mad(struct ib_device *device, int flags, u32 number, const struct ib_wc *wc,
		    const struct ib_grh *grh, const struct ib_mad *in, struct ib_mad *out,
		    size_t *size, u16 *pkey_index);

#endif /* RIG_IB_H */
