// SPDX-License-Identifier: GPL-2.0
/* The two InfiniBand devices, their ports and cables, and the verbs in which they are not rxe. */

#include "ib.h"

/* Port n of the device whose MAC address ends in m has the GUID 0x0002c90300000m0n. */
#define GUID_BASE 0x0002c90300000000ULL

DEFINE_SPINLOCK(rig_ib_lock);

static struct rig_port ends[2][RIG_PORTS];
static struct ib_device_ops rxe_ops;

static bool infiniband;
module_param(infiniband, bool, 0444);
MODULE_PARM_DESC(infiniband, "The first two devices are InfiniBand ones");

/* NULL unless @rxe is an InfiniBand device. With NULL for that, finds a free place. */
struct rig_port *rig_port(struct rxe_dev *rxe, u32 number)
{
	for (int end = 0; end < ARRAY_SIZE(ends); end++) {
		if (READ_ONCE(ends[end]->rxe) == rxe)
			return &ends[end][number == 2];
	}
	return NULL;
}

static struct rig_port *port_of(struct ib_device *device, u32 number)
{
	return rig_port(to_rdev(device), number);
}

bool rig_is_ib(struct rxe_dev *rxe)
{
	return rig_port(rxe, 1);
}

struct rig_port *rig_far_end(struct rig_port *port)
{
	return &ends[port < ends[1]][port->number == 2];
}

void rig_port_event(struct rig_port *port, enum ib_event_type type)
{
	struct ib_event event = {
		.device = &port->rxe->ib_dev,
		.element.port_num = port->number,
		.event = type,
	};

	if (!ib_device_try_get(event.device))
		return;
	ib_dispatch_event(&event);
	ib_device_put(event.device);
}

/* The caller holds rig_ib_lock. */
void rig_set_port_state(struct rig_port *port, enum ib_port_state state)
{
	bool was_active = port->state == IB_PORT_ACTIVE;

	port->state = state;
	if (was_active != (state == IB_PORT_ACTIVE))
		rig_port_event(port, was_active ? IB_EVENT_PORT_ERR : IB_EVENT_PORT_ACTIVE);
}

static unsigned int cables = BIT(RIG_PORTS) - 1;

/* The caller holds rig_ib_lock. */
static void train_links(void)
{
	for (int end = 0; end < ARRAY_SIZE(ends); end++) {
		for (int i = 0; i < RIG_PORTS && ends[end]->rxe; i++) {
			struct rig_port *port = &ends[end][i];
			bool is_up = cables & BIT(i) && rig_far_end(port)->rxe;

			if (is_up == (port->state == IB_PORT_DOWN))
				rig_set_port_state(port, is_up ? IB_PORT_INIT : IB_PORT_DOWN);
		}
	}
}

static int set_cables(const char *text, const struct kernel_param *parameter)
{
	int err = param_set_uint(text, parameter);

	guard(spinlock_irqsave)(&rig_ib_lock);
	train_links();
	return err;
}
module_param_call(cables, set_cables, param_get_uint, &cables, 0644);
MODULE_PARM_DESC(cables, "Bit n - 1 says whether the cable of port n is in");

static int query_port(struct ib_device *device, u32 number, struct ib_port_attr *attr)
{
	struct rig_port *port = port_of(device, number);

	*attr = port->rxe->port.attr;
	attr->state = port->state;
	attr->phys_state = port->state == IB_PORT_DOWN ? IB_PORT_PHYS_STATE_POLLING :
							 IB_PORT_PHYS_STATE_LINK_UP;
	attr->active_mtu = IB_MTU_4096;
	attr->active_width = IB_WIDTH_4X;
	attr->gid_tbl_len = 1;
	attr->pkey_tbl_len = RIG_PKEYS;
	attr->port_cap_flags = port->capabilities;
	attr->lid = be16_to_cpu(port->info.lid);
	attr->sm_lid = be16_to_cpu(port->info.sm_lid);
	attr->subnet_prefix = be64_to_cpu(port->info.gid_prefix);
	attr->subnet_timeout = port->info.clientrereg_resv_subnetto;
	return 0;
}

static int query_gid(struct ib_device *device, u32 number, int index, union ib_gid *gid)
{
	gid->global.subnet_prefix = port_of(device, number)->info.gid_prefix;
	gid->global.interface_id = port_of(device, number)->guid;
	return 0;
}

static int query_pkey(struct ib_device *device, u32 number, u16 index, u16 *pkey)
{
	*pkey = be16_to_cpu(port_of(device, number)->pkeys[index % RIG_PKEYS]);
	return 0;
}

/* No trap 144 follows, so the subnet manager sees a change only in its next heavy sweep. */
static int modify_port(struct ib_device *device, u32 number, int mask,
		       struct ib_port_modify *change)
{
	struct rig_port *port = port_of(device, number);

	guard(spinlock_irqsave)(&rig_ib_lock);
	port->capabilities |= change->set_port_cap_mask;
	port->capabilities &= ~change->clr_port_cap_mask;
	return 0;
}

/* ib_mad matches a response to its request through this. */
static int query_ah(struct ib_ah *ah, struct rdma_ah_attr *attr)
{
	struct rxe_av *av = &to_rah(ah)->av;

	memset(attr, 0, sizeof(*attr));
	rxe_av_to_attr(av, attr);
	attr->type = RDMA_AH_ATTR_TYPE_IB;
	rdma_ah_set_dlid(attr, rig_route(av)->dlid);
	rdma_ah_set_sl(attr, rig_route(av)->sl);
	rdma_ah_set_ah_flags(attr, rig_route(av)->is_global ? IB_AH_GRH : 0);
	return 0;
}

static enum rdma_link_layer get_link_layer(struct ib_device *device, u32 number)
{
	return IB_LINK_LAYER_INFINIBAND;
}

static int get_port_immutable(struct ib_device *device, u32 number, struct ib_port_immutable *facts)
{
	facts->core_cap_flags = RDMA_CORE_PORT_IBA_IB;
	facts->pkey_tbl_len = RIG_PKEYS;
	facts->gid_tbl_len = 1;
	facts->max_mad_size = IB_MGMT_MAD_SIZE;
	return 0;
}

/* rxe knows one QP 1 and no QP 0. It is made to take each of the four for its first QP 1. */
static int create_qp(struct ib_qp *qp, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	enum ib_qp_type type = init->qp_type;
	int err;

	if (type != IB_QPT_SMI && type != IB_QPT_GSI)
		return rxe_ops.create_qp(qp, init, udata);

	to_rdev(qp->device)->port.qp_gsi_index = 0;
	init->qp_type = IB_QPT_GSI;
	err = rxe_ops.create_qp(qp, init, udata);
	init->qp_type = type;
	if (err)
		return err;
	qp->qp_num = type == IB_QPT_GSI;
	port_of(qp->device, init->port_num)->special_qps[qp->qp_num] = to_rqp(qp)->elem.index;
	return 0;
}

/* rxe's own would report the port as active. */
static int enable_driver(struct ib_device *device)
{
	guard(spinlock_irqsave)(&rig_ib_lock);
	train_links();
	return 0;
}

static void dealloc_driver(struct ib_device *device)
{
	scoped_guard(spinlock_irqsave, &rig_ib_lock) {
		memset(port_of(device, 1), 0, sizeof(*ends));
		train_links();
	}
	rxe_ops.dealloc_driver(device);
}

/* Turns a new device, which has rxe's verbs, into an InfiniBand one if one is wanted. */
void rig_ib_adopt(struct rxe_dev *rxe)
{
	u64 guid = GUID_BASE + (rxe->raw_gid[ETH_ALEN - 1] << 8);
	struct ib_device_ops *ops = &rxe->ib_dev.ops;
	struct rig_port *ports;

	guard(spinlock_irqsave)(&rig_ib_lock);
	ports = rig_port(NULL, 1);
	if (!infiniband || !ports)
		return;
	for (int i = 0; i < RIG_PORTS; i++) {
		ports[i] = (struct rig_port) {
			.rxe = rxe,
			.number = i + 1,
			.guid = cpu_to_be64(guid + i + 1),
			.state = IB_PORT_DOWN,
			.capabilities = IB_PORT_SYS_IMAGE_GUID_SUP | IB_PORT_CLIENT_REG_SUP,
			.info.gid_prefix = cpu_to_be64(RXE_PORT_SUBNET_PREFIX),
			.info.neighbormtu_mastersmsl = IB_MTU_4096 << 4,
			.pkeys = { cpu_to_be16(IB_DEFAULT_PKEY_FULL) },
		};
	}
	rxe->ib_dev.phys_port_cnt = RIG_PORTS;
	rxe->ib_dev.node_guid = cpu_to_be64(guid);
	rxe->port.mtu_cap = ib_mtu_enum_to_int(IB_MTU_4096);

	rxe_ops = *ops;
	ops->query_port = query_port;
	ops->query_gid = query_gid;
	ops->query_pkey = query_pkey;
	ops->modify_port = modify_port;
	ops->query_ah = query_ah;
	ops->get_link_layer = get_link_layer;
	ops->get_port_immutable = get_port_immutable;
	ops->create_qp = create_qp;
	ops->enable_driver = enable_driver;
	ops->dealloc_driver = dealloc_driver;
	ops->process_mad = rig_process_mad;
}
