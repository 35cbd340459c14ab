// SPDX-License-Identifier: GPL-2.0
/* The subnet management agent, with as many attributes as opensm needs. */

#include "ib.h"

/* Fields of PortInfo. */
#define STATE_MASK 0x0f
#define SUBNET_TIMEOUT_MASK 0x1f
#define CLIENT_REREGISTER 0x80
#define WIDTH_1X 1
#define WIDTH_4X 2
#define SPEED_SDR 1
#define ONLY_VL0 1
/* About a second, as a power of two of 4.096 us. */
#define RESPONSE_TIME 18

static void set_port_info(struct rig_port *port, const struct ib_port_info *new)
{
	enum ib_port_state state = new->linkspeed_portstate & STATE_MASK;
	struct ib_port_info old;

	guard(spinlock_irqsave)(&rig_ib_lock);
	old = port->info;
	port->info = *new;
	port->info.clientrereg_resv_subnetto &= SUBNET_TIMEOUT_MASK;

	if (old.gid_prefix != new->gid_prefix)
		rig_port_event(port, IB_EVENT_GID_CHANGE);
	if (old.lid != new->lid)
		rig_port_event(port, IB_EVENT_LID_CHANGE);
	if (old.sm_lid != new->sm_lid)
		rig_port_event(port, IB_EVENT_SM_CHANGE);
	if (new->clientrereg_resv_subnetto & CLIENT_REREGISTER)
		rig_port_event(port, IB_EVENT_CLIENT_REREGISTER);
	/* A link that is taken down trains again at once. */
	if (state != IB_PORT_NOP && port->state != IB_PORT_DOWN)
		rig_set_port_state(port, max(state, IB_PORT_INIT));
}

static void get_port_info(struct rig_port *port, u32 arrival, struct ib_port_info *info)
{
	u8 physical = port->state == IB_PORT_DOWN ? IB_PORT_PHYS_STATE_POLLING :
						    IB_PORT_PHYS_STATE_LINK_UP;

	*info = port->info;
	info->cap_mask = cpu_to_be32(port->capabilities);
	info->local_port_num = arrival;
	info->link_width_supported = WIDTH_1X | WIDTH_4X;
	info->link_width_enabled = WIDTH_1X | WIDTH_4X;
	info->link_width_active = WIDTH_4X;
	info->linkspeed_portstate = SPEED_SDR << 4 | port->state;
	info->portphysstate_linkdown = physical << 4 | IB_PORT_PHYS_STATE_POLLING;
	info->linkspeedactive_enabled = SPEED_SDR << 4 | SPEED_SDR;
	info->vlcap_inittype = ONLY_VL0 << 4;
	info->inittypereply_mtucap = IB_MTU_4096;
	info->guid_cap = 1;
	info->resv_resptimevalue = RESPONSE_TIME;
}

static void get_node_info(struct rig_port *port, struct ib_node_info *info)
{
	*info = (struct ib_node_info) {
		.base_version = 1,
		.class_version = 1,
		.node_type = RDMA_NODE_IB_CA,
		.num_ports = RIG_PORTS,
		.sys_guid = port->rxe->ib_dev.node_guid,
		.node_guid = port->rxe->ib_dev.node_guid,
		.port_guid = port->guid,
		.partition_cap = cpu_to_be16(RIG_PKEYS),
		.local_port_num = port->number,
	};
}

/* Carries out a Get or a Set that arrived on @port, fills in @data, and returns the status. */
static u16 serve(struct rig_port *port, const struct ib_smp *request, void *data)
{
	u32 modifier = be32_to_cpu(request->attr_mod) & U16_MAX;
	bool is_set = request->method == IB_MGMT_METHOD_SET;
	u32 arrival = port->number;

	switch (request->attr_id) {
	case IB_SMP_ATTR_NODE_DESC:
		memcpy(data, port->rxe->ib_dev.node_desc, IB_DEVICE_NODE_DESC_MAX);
		return 0;
	case IB_SMP_ATTR_NODE_INFO:
		get_node_info(port, data);
		return 0;
	case IB_SMP_ATTR_GUID_INFO:
		if (!modifier)
			memcpy(data, &port->guid, sizeof(port->guid));
		return 0;
	case IB_SMP_ATTR_PORT_INFO:
		if (modifier > RIG_PORTS)
			return IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE;
		port = rig_port(port->rxe, modifier ?: arrival);
		if (is_set)
			set_port_info(port, (const void *)request->data);
		get_port_info(port, arrival, data);
		return 0;
	case IB_SMP_ATTR_PKEY_TABLE:
		if (modifier)
			return 0;
		if (is_set && memcmp(port->pkeys, request->data, sizeof(port->pkeys))) {
			memcpy(port->pkeys, request->data, sizeof(port->pkeys));
			rig_port_event(port, IB_EVENT_PKEY_CHANGE);
		}
		memcpy(data, port->pkeys, sizeof(port->pkeys));
		return 0;
	default:
		return IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;
	}
}

int rig_process_mad(struct ib_device *device, int flags, u32 number, const struct ib_wc *wc,
		    const struct ib_grh *grh, const struct ib_mad *in, struct ib_mad *out,
		    size_t *size, u16 *pkey_index)
{
	const struct ib_smp *request = (const void *)in;
	bool is_directed = request->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE;
	struct ib_smp *response = (void *)out;
	u16 status;

	/* Everything else is for another agent, such as the subnet manager or the target. */
	if ((!is_directed && request->mgmt_class != IB_MGMT_CLASS_SUBN_LID_ROUTED) ||
	    (request->method != IB_MGMT_METHOD_GET && request->method != IB_MGMT_METHOD_SET) ||
	    request->attr_id == IB_SMP_ATTR_SM_INFO)
		return IB_MAD_RESULT_SUCCESS;

	*response = *request;
	memset(response->data, 0, sizeof(response->data));
	status = serve(rig_port(to_rdev(device), number), request, response->data);
	response->method = IB_MGMT_METHOD_GET_RESP;
	response->status = cpu_to_be16(status) | (is_directed ? IB_SMP_DIRECTION : 0);
	return IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY;
}
