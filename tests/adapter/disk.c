// SPDX-License-Identifier: GPL-2.0
/* /dev/rig_disk: a RAM disk that maps each request for DMA, and waits if it cannot, as NVMe does. */

#include <linux/blk-mq.h>
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/io.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/vmalloc.h>

#define DISK_BYTES SZ_64M
#define MAX_SEGMENTS 64

static bool stall;
module_param(stall, bool, 0644);
MODULE_PARM_DESC(stall, "Sleep in queue_rq, as nbd does while its socket is full");

static struct platform_device *platform;
static struct blk_mq_tag_set tags;
static struct gendisk *disk;
static void *medium;

static blk_status_t queue_rq(struct blk_mq_hw_ctx *hctx, const struct blk_mq_queue_data *data)
{
	struct request *request = data->rq;
	struct scatterlist *list = blk_mq_rq_to_pdu(request), *sg;
	void *place = medium + (blk_rq_pos(request) << SECTOR_SHIFT);
	enum dma_data_direction direction = rq_dma_dir(request);
	int entries, mapped, i;

	while (READ_ONCE(stall))
		msleep(20);

	sg_init_table(list, MAX_SEGMENTS);
	entries = blk_rq_map_sg(request, list);
	mapped = dma_map_sg_attrs(&platform->dev, list, entries, direction, DMA_ATTR_NO_WARN);
	if (!mapped)
		return BLK_STS_RESOURCE;

	blk_mq_start_request(request);
	for_each_sg(list, sg, mapped, i) {
		void *memory = phys_to_virt(sg_dma_address(sg));

		if (direction == DMA_TO_DEVICE)
			memcpy(place, memory, sg_dma_len(sg));
		else
			memcpy(memory, place, sg_dma_len(sg));
		place += sg_dma_len(sg);
	}
	dma_unmap_sg(&platform->dev, list, entries, direction);
	blk_mq_end_request(request, BLK_STS_OK);
	return BLK_STS_OK;
}

static int create_disk(void)
{
	static const struct block_device_operations operations = { .owner = THIS_MODULE };
	struct queue_limits limits = {
		.max_hw_sectors = SZ_256K >> SECTOR_SHIFT,
		.max_segments = MAX_SEGMENTS,
	};
	int err;

	disk = blk_mq_alloc_disk(&tags, &limits, NULL);
	if (IS_ERR(disk))
		return PTR_ERR(disk);
	disk->fops = &operations;
	strscpy(disk->disk_name, KBUILD_MODNAME);
	set_capacity(disk, DISK_BYTES >> SECTOR_SHIFT);
	err = add_disk(disk);
	if (err)
		put_disk(disk);
	return err;
}

static int __init disk_init(void)
{
	static const struct blk_mq_ops operations = { .queue_rq = queue_rq };
	static const struct platform_device_info info = {
		.name = KBUILD_MODNAME,
		.id = PLATFORM_DEVID_NONE,
		.dma_mask = DMA_BIT_MASK(64),
	};
	int err;

	medium = vzalloc(DISK_BYTES);
	if (!medium)
		return -ENOMEM;
	platform = platform_device_register_full(&info);
	err = PTR_ERR_OR_ZERO(platform);
	if (err)
		goto free_medium;

	tags = (struct blk_mq_tag_set) {
		.ops = &operations,
		.flags = BLK_MQ_F_BLOCKING,
		.nr_hw_queues = 1,
		.queue_depth = 256,
		.numa_node = NUMA_NO_NODE,
		.cmd_size = MAX_SEGMENTS * sizeof(struct scatterlist),
	};
	err = blk_mq_alloc_tag_set(&tags);
	if (err)
		goto unregister;
	err = create_disk();
	if (!err)
		return 0;

	blk_mq_free_tag_set(&tags);
unregister:
	platform_device_unregister(platform);
free_medium:
	vfree(medium);
	return err;
}
module_init(disk_init);

static void __exit disk_exit(void)
{
	del_gendisk(disk);
	put_disk(disk);
	blk_mq_free_tag_set(&tags);
	platform_device_unregister(platform);
	vfree(medium);
}
module_exit(disk_exit);

MODULE_DESCRIPTION("A RAM disk that does DMA, for tests");
MODULE_LICENSE("GPL");
