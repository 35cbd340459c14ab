// SPDX-License-Identifier: GPL-2.0
/* Takes the machine's bounce buffers, as another device could. */

#include <linux/dma-mapping.h>
#include <linux/module.h>

#include "rig.h"

/* Enough for a pool of 256 MiB. */
#define MAX_PAGES (SZ_256M / PAGE_SIZE)

static dma_addr_t pages[MAX_PAGES];
static unsigned int count;

/* Keeps the first @percent pages of each hundred. */
static void give_back(unsigned int percent)
{
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		if (i % 100 < percent)
			pages[kept++] = pages[i];
		else
			dma_unmap_page(rig.dma_device, pages[i], PAGE_SIZE, DMA_TO_DEVICE);
	}
	count = kept;
}

int rig_hog(unsigned int percent)
{
	give_back(0);
	if (!percent)
		return 0;
	if (dma_max_mapping_size(rig.dma_device) == SIZE_MAX)
		return -ENODEV;

	for (; count < MAX_PAGES; count++) {
		pages[count] = dma_map_page_attrs(rig.dma_device, ZERO_PAGE(0), 0, PAGE_SIZE,
						  DMA_TO_DEVICE, DMA_ATTR_NO_WARN);
		if (dma_mapping_error(rig.dma_device, pages[count]))
			break;
	}
	give_back(percent);
	return 0;
}

static int set_hog(const char *text, const struct kernel_param *parameter)
{
	unsigned int percent;

	if (!rig.dma_device)
		return -ENODEV;
	return kstrtouint(text, 10, &percent) ?: rig_hog(percent);
}
module_param_call(hog, set_hog, NULL, NULL, 0200);
MODULE_PARM_DESC(hog, "Takes this percentage of the free bounce buffers, and scatters the rest");
