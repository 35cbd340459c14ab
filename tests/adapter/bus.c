// SPDX-License-Identifier: GPL-2.0
/* The device that does the adapter's DMA, and what its addresses mean. */

#include <linux/dma-map-ops.h>
#include <linux/iommu.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/platform_device.h>

#include "hooks.h"
#include "rig.h"

/* QEMU's pci-testdev. */
#define TEST_DEVICE_ID 0x0005
/* No provider copies more at once. */
#define SINK_ORDER get_order(SZ_128K)

static char *dma = "direct";
module_param(dma, charp, 0444);
MODULE_PARM_DESC(dma, "direct, noncoherent, or iommu, which needs two pci-testdev in one group");

static struct platform_device *platform;
static struct iommu_domain *domain;
/* Takes the accesses that fault. */
static unsigned long sink;

/* The page tables are the IOMMU's own, but the CPU walks them. */
void *rig_bus_to_virt(u64 address)
{
	phys_addr_t phys = domain ? iommu_iova_to_phys(domain, address) : address;

	if (rig_breach(domain && !phys, "the IOMMU faults at %#llx", address))
		return (void *)sink;
	return phys_to_virt(phys);
}
EXPORT_SYMBOL_GPL(rig_bus_to_virt);

static int use_iommu(void)
{
	struct pci_dev *pci = NULL;

	for (int i = 0; i < 2; i++) {
		pci = pci_get_device(PCI_VENDOR_ID_REDHAT, TEST_DEVICE_ID, pci);
		if (!pci || dma_set_mask(&pci->dev, DMA_BIT_MASK(64))) {
			pci_dev_put(pci);
			return -ENODEV;
		}
		dma_set_max_seg_size(&pci->dev, SZ_1G);
		*(i ? &rig.peer_dma_device : &rig.dma_device) = get_device(&pci->dev);
	}
	pci_dev_put(pci);

	domain = iommu_get_domain_for_dev(rig.dma_device);
	if (!domain || !(domain->type & __IOMMU_DOMAIN_DMA_API) ||
	    domain != iommu_get_domain_for_dev(rig.peer_dma_device))
		return -ENODEV;
	sink = __get_free_pages(GFP_KERNEL | __GFP_COMP | __GFP_ZERO, SINK_ORDER);
	return sink ? 0 : -ENOMEM;
}

static dma_addr_t map_phys(struct device *dev, phys_addr_t phys, size_t size,
			   enum dma_data_direction direction, unsigned long attrs)
{
	return phys;
}

static int use_platform(bool is_coherent)
{
	/* With operations of its own, a device needs every sync, and dma.c checks them. */
	static const struct dma_map_ops needs_sync = { .map_phys = map_phys };
	static const struct platform_device_info info = {
		.name = KBUILD_MODNAME,
		.id = PLATFORM_DEVID_NONE,
		.dma_mask = DMA_BIT_MASK(64),
	};

	platform = platform_device_register_full(&info);
	if (IS_ERR(platform))
		return PTR_ERR(platform);
	rig.dma_device = get_device(&platform->dev);
	dma_set_max_seg_size(rig.dma_device, SZ_1G);
	if (is_coherent)
		return 0;
	set_dma_ops(rig.dma_device, &needs_sync);
	return get_dma_ops(rig.dma_device) == &needs_sync ? 0 : -ENODEV;
}

/* rig_bus_exit() has to follow, also if this fails. */
int rig_bus_init(void)
{
	if (!strcmp(dma, "iommu"))
		return use_iommu();
	if (!strcmp(dma, "noncoherent"))
		return use_platform(false);
	return strcmp(dma, "direct") ? -EINVAL : use_platform(true);
}

void rig_bus_exit(void)
{
	free_pages(sink, SINK_ORDER);
	put_device(rig.peer_dma_device);
	put_device(rig.dma_device);
	platform_device_unregister(platform);
}
