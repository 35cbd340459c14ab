// SPDX-License-Identifier: GPL-2.0
/* Makes one software RDMA device the adapter: it gets a DMA device, and limits. */

#include <linux/module.h>

#include "hooks.h"
#include "rig.h"

#define MAX_REPORTS 4

struct rig_adapter rig;
DEFINE_SPINLOCK(rig_lock);

static atomic_t breaches;

static char *adapter = "";
module_param(adapter, charp, 0444);
MODULE_PARM_DESC(adapter, "The name of the device that becomes the adapter when it is added");

static bool dim;
module_param(dim, bool, 0444);
MODULE_PARM_DESC(dim, "Adaptive interrupt moderation is on at first, as on mlx5");

/* Fields of struct ib_device_attr. They can only lower what the provider has. */
static struct ib_device_attr limits = {
	.max_qp_wr = INT_MAX,
	.max_cqe = INT_MAX,
	.max_srq_wr = INT_MAX,
	.max_send_sge = INT_MAX,
	.max_recv_sge = INT_MAX,
	.max_sge_rd = INT_MAX,
	.max_qp_rd_atom = INT_MAX,
	.max_qp_init_rd_atom = INT_MAX,
	.max_fast_reg_page_list_len = INT_MAX,
};
module_param_named(max_qp_wr, limits.max_qp_wr, uint, 0444);
module_param_named(max_cqe, limits.max_cqe, uint, 0444);
module_param_named(max_srq_wr, limits.max_srq_wr, uint, 0444);
module_param_named(max_send_sge, limits.max_send_sge, uint, 0444);
module_param_named(max_recv_sge, limits.max_recv_sge, uint, 0444);
module_param_named(max_sge_rd, limits.max_sge_rd, uint, 0444);
module_param_named(max_qp_rd_atom, limits.max_qp_rd_atom, uint, 0444);
module_param_named(max_qp_init_rd_atom, limits.max_qp_init_rd_atom, uint, 0444);
module_param_named(max_mr_pages, limits.max_fast_reg_page_list_len, uint, 0444);

/* Returns whether this breach is among the few that are reported. */
bool rig_count_breach(void)
{
	return atomic_inc_return(&breaches) <= MAX_REPORTS;
}

static void lower(u32 *value, u32 limit)
{
	*value = min(*value, limit);
}

static int query_device(struct ib_device *device, struct ib_device_attr *attr,
			struct ib_udata *udata)
{
	int err = rig.provider.query_device(device, attr, udata);

	lower(&attr->max_qp_wr, limits.max_qp_wr);
	lower(&attr->max_cqe, limits.max_cqe);
	lower(&attr->max_srq_wr, limits.max_srq_wr);
	lower(&attr->max_send_sge, limits.max_send_sge);
	lower(&attr->max_recv_sge, limits.max_recv_sge);
	lower(&attr->max_sge_rd, limits.max_sge_rd);
	lower(&attr->max_qp_rd_atom, limits.max_qp_rd_atom);
	lower(&attr->max_qp_init_rd_atom, limits.max_qp_init_rd_atom);
	lower(&attr->max_fast_reg_page_list_len, limits.max_fast_reg_page_list_len);
	return err;
}

static void dealloc_driver(struct ib_device *device)
{
	rig.provider.dealloc_driver(device);
	rig_dma_check_empty();
	WRITE_ONCE(rig.device, NULL);
}

int rig_register_device(struct ib_device *device, const char *name, struct device *dma_device)
{
	/* siw takes a merged segment for contiguous memory. */
	if (device->node_type != RDMA_NODE_RNIC)
		dma_device = rig.peer_dma_device;
	if (strcmp(name, adapter))
		return ib_register_device(device, name, dma_device);
	if (cmpxchg(&rig.device, NULL, device))
		return -EBUSY;

	rig.provider = device->ops;
	device->ops.query_device = query_device;
	device->ops.dealloc_driver = dealloc_driver;
	device->use_cq_dim = dim;
	rig_wrap_verbs(&device->ops);
	return ib_register_device(device, name, rig.dma_device);
}
EXPORT_SYMBOL_GPL(rig_register_device);

static int __init rig_init(void)
{
	int err = rig_bus_init() ?: rig_dma_init();

	if (err)
		rig_bus_exit();
	return err;
}
module_init(rig_init);

static void __exit rig_exit(void)
{
	rig_hog(0);
	rig_dma_exit();
	rig_bus_exit();
}
module_exit(rig_exit);

MODULE_DESCRIPTION("Makes a software RDMA device behave like hardware, for tests");
MODULE_LICENSE("GPL");
