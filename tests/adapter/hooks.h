/* SPDX-License-Identifier: GPL-2.0 */
/* What a software provider needs to become the adapter. */

#ifndef RIG_HOOKS_H
#define RIG_HOOKS_H

#include <linux/io.h>
#include <rdma/ib_verbs.h>

int rig_register_device(struct ib_device *device, const char *name, struct device *dma_device);
void rig_raise_comm_est(struct ib_qp *qp);
void *rig_bus_to_virt(u64 address);

/* A device without a DMA device is given kernel addresses, which lie above those of the bus. */
static inline void *rig_dma_to_ptr(u64 address)
{
	return address < PAGE_OFFSET ? rig_bus_to_virt(address) : ib_virt_dma_to_ptr(address);
}

#define ib_virt_dma_to_ptr(address) rig_dma_to_ptr(address)
#define ib_virt_dma_to_page(address) virt_to_page(rig_dma_to_ptr(address))

/* siw uses the caller's namespace, which is not the device's when a worker reconnects. */
static inline int rig_sock_create(struct ib_device *device, int family, int type, int protocol,
				  struct socket **socket)
{
	struct net_device *ndev = ib_device_get_netdev(device, 1);
	int err = ndev ? __sock_create(dev_net(ndev), family, type, protocol, socket, 0) : -ENODEV;

	dev_put(ndev);
	return err;
}

#endif /* RIG_HOOKS_H */
