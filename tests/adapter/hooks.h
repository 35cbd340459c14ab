/* SPDX-License-Identifier: GPL-2.0 */
/* What a software provider needs to become the adapter. */

#ifndef RIG_HOOKS_H
#define RIG_HOOKS_H

#include <linux/io.h>
#include <rdma/ib_verbs.h>

int rig_register_device(struct ib_device *device, const char *name, struct device *dma_device);
void rig_raise_comm_est(struct ib_qp *qp);

/*
 * The adapter is given physical addresses, since the guests have no IOMMU. A provider's other
 * devices are given kernel addresses, which lie above those.
 */
static inline void *rig_dma_to_ptr(u64 address)
{
	return address < PAGE_OFFSET ? phys_to_virt(address) : ib_virt_dma_to_ptr(address);
}

#define ib_virt_dma_to_ptr(address) rig_dma_to_ptr(address)
#define ib_virt_dma_to_page(address) virt_to_page(rig_dma_to_ptr(address))

#endif /* RIG_HOOKS_H */
