// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/rig_media0 to 3: RAM disks that fail, stop and answer late when their files in debugfs say
 * so. Disk 2 has a volatile cache and FUA, and disk 3 such a cache without FUA.
 */

#include <linux/blkdev.h>
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/vmalloc.h>

#define DISKS 4
#define BLOCK SZ_4K
#define BLOCKS 2304

struct media {
	struct gendisk *disk;
	/* Protects the next four. */
	struct mutex lock;
	/* What a power cut would leave. */
	struct debugfs_blob_wrapper medium;
	/* What a read gets. */
	void *cache;
	DECLARE_BITMAP(dirty, BLOCKS);
	/* This many of the next writes wait until it is zero again. Others pass them. */
	u32 hold, held;
	/* The blocks from the first up to the second do not reach the medium. */
	u32 bad_start, bad_end;
	/* Each request takes up to this long. */
	u32 delay_ms;
	bool is_frozen;
};

struct late_bio {
	struct delayed_work work;
	struct bio *bio;
	bool is_held;
};

static struct media media[DISKS];
static struct workqueue_struct *queue;
static struct dentry *directory;

/* Moves a block from the cache to the medium. If that fails, the cache forgets it. */
static bool write_back(struct media *m, u32 block)
{
	bool is_bad = block >= READ_ONCE(m->bad_start) && block < READ_ONCE(m->bad_end);
	void *cache = m->cache + block * BLOCK, *medium = m->medium.data + block * BLOCK;

	memcpy(is_bad ? cache : medium, is_bad ? medium : cache, BLOCK);
	__clear_bit(block, m->dirty);
	return !is_bad;
}

static void carry_out(struct bio *bio)
{
	struct media *m = bio->bi_bdev->bd_disk->private_data;
	bool is_cached = bdev_write_cache(bio->bi_bdev) && !(bio->bi_opf & REQ_FUA), is_good = true;
	u32 offset = bio->bi_iter.bi_sector << SECTOR_SHIFT, len = bio->bi_iter.bi_size, block;
	void *place = m->cache + offset;
	struct bvec_iter iter;
	struct bio_vec piece;

	mutex_lock(&m->lock);
	if (bio->bi_opf & REQ_PREFLUSH) {
		for_each_set_bit(block, m->dirty, BLOCKS)
			is_good &= write_back(m, block);
	}
	if (bio_op(bio) == REQ_OP_DISCARD) {
		memset(place, 0, len);
	} else {
		bio_for_each_segment(piece, bio, iter) {
			if (bio_op(bio) == REQ_OP_READ)
				memcpy_to_bvec(&piece, place);
			else
				memcpy_from_bvec(place, &piece);
			place += piece.bv_len;
		}
	}
	for (u32 done = 0; bio_op(bio) != REQ_OP_READ && done < len; done += BLOCK) {
		if (is_cached)
			__set_bit((offset + done) / BLOCK, m->dirty);
		else
			is_good &= write_back(m, (offset + done) / BLOCK);
	}
	mutex_unlock(&m->lock);

	bio->bi_status = is_good ? BLK_STS_OK : BLK_STS_IOERR;
	bio_endio(bio);
}

static void try_again(struct work_struct *work)
{
	struct late_bio *late = container_of(to_delayed_work(work), struct late_bio, work);
	struct media *m = late->bio->bi_bdev->bd_disk->private_data;

	if (READ_ONCE(m->is_frozen) || (late->is_held && READ_ONCE(m->hold))) {
		queue_delayed_work(queue, &late->work, msecs_to_jiffies(40));
		return;
	}
	if (late->is_held) {
		guard(mutex)(&m->lock);
		m->held--;
	}
	carry_out(late->bio);
	kfree(late);
}

static void submit(struct bio *bio)
{
	struct media *m = bio->bi_bdev->bd_disk->private_data;
	u32 delay_ms = READ_ONCE(m->delay_ms);
	struct late_bio *late;

	if (!delay_ms && !READ_ONCE(m->is_frozen) && !READ_ONCE(m->hold)) {
		carry_out(bio);
		return;
	}
	late = kzalloc(sizeof(*late), GFP_NOIO | __GFP_NOFAIL);
	late->bio = bio;
	scoped_guard(mutex, &m->lock) {
		late->is_held = op_is_write(bio_op(bio)) && m->held < READ_ONCE(m->hold);
		m->held += late->is_held;
	}
	INIT_DELAYED_WORK(&late->work, try_again);
	queue_delayed_work(queue, &late->work, msecs_to_jiffies(get_random_u32_below(delay_ms + 1)));
}

/* Writing to "medium" changes what a read gets too. */
static ssize_t medium_write(struct file *file, const char __user *from, size_t len, loff_t *at)
{
	struct media *m = file->private_data;
	loff_t start = *at;
	ssize_t done = simple_write_to_buffer(m->medium.data, m->medium.size, at, from, len);

	if (done > 0) {
		guard(mutex)(&m->lock);
		memcpy(m->cache + start, m->medium.data + start, done);
		bitmap_clear(m->dirty, start / BLOCK, done / BLOCK);
	}
	return done;
}

static ssize_t medium_read(struct file *file, char __user *to, size_t len, loff_t *at)
{
	struct media *m = file->private_data;

	return simple_read_from_buffer(to, len, at, m->medium.data, m->medium.size);
}

static int set_blocks(void *data, u64 blocks)
{
	struct media *m = data;

	if (blocks > BLOCKS)
		return -EINVAL;
	set_capacity(m->disk, blocks * BLOCK >> SECTOR_SHIFT);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(blocks_operations, NULL, set_blocks, "%llu\n");

static void add_files(struct media *m, const char *name)
{
	static const struct file_operations medium_operations = {
		.owner = THIS_MODULE,
		.open = simple_open,
		.read = medium_read,
		.write = medium_write,
		.llseek = default_llseek,
	};
	struct dentry *parent = debugfs_create_dir(name, directory);

	debugfs_create_file("medium", 0600, parent, m, &medium_operations);
	debugfs_create_file_unsafe("blocks", 0200, parent, m, &blocks_operations);
	debugfs_create_u32("hold", 0600, parent, &m->hold);
	debugfs_create_u32("held", 0400, parent, &m->held);
	debugfs_create_u32("bad_start", 0600, parent, &m->bad_start);
	debugfs_create_u32("bad_end", 0600, parent, &m->bad_end);
	debugfs_create_u32("delay_ms", 0600, parent, &m->delay_ms);
	debugfs_create_bool("frozen", 0600, parent, &m->is_frozen);
}

static int create(struct media *m, int index)
{
	static const struct block_device_operations operations = {
		.owner = THIS_MODULE,
		.submit_bio = submit,
	};
	static const blk_features_t features[DISKS] = {
		[2] = BLK_FEAT_WRITE_CACHE | BLK_FEAT_FUA,
		[3] = BLK_FEAT_WRITE_CACHE,
	};
	struct queue_limits limits = {
		.features = features[index],
		.logical_block_size = BLOCK,
		.max_hw_sectors = SZ_1M >> SECTOR_SHIFT,
		.max_hw_discard_sectors = SZ_1M >> SECTOR_SHIFT,
	};
	struct gendisk *disk;
	int err;

	mutex_init(&m->lock);
	m->medium.size = BLOCKS * BLOCK;
	m->medium.data = vzalloc(m->medium.size);
	m->cache = vzalloc(m->medium.size);
	if (!m->medium.data || !m->cache)
		return -ENOMEM;

	disk = blk_alloc_disk(&limits, NUMA_NO_NODE);
	if (IS_ERR(disk))
		return PTR_ERR(disk);
	disk->fops = &operations;
	disk->private_data = m;
	disk->flags |= GENHD_FL_NO_PART;
	sprintf(disk->disk_name, KBUILD_MODNAME "%d", index);
	set_capacity(disk, m->medium.size >> SECTOR_SHIFT);
	err = add_disk(disk);
	if (err) {
		put_disk(disk);
		return err;
	}
	m->disk = disk;
	add_files(m, disk->disk_name + strlen(KBUILD_MODNAME));
	return 0;
}

static void destroy_all(void)
{
	debugfs_remove(directory);
	destroy_workqueue(queue);
	for (struct media *m = media; m < media + DISKS; m++) {
		if (m->disk) {
			del_gendisk(m->disk);
			put_disk(m->disk);
		}
		vfree(m->medium.data);
		vfree(m->cache);
	}
}
module_exit(destroy_all);

static int __init create_all(void)
{
	int err = 0;

	queue = alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND | WQ_MEM_RECLAIM, 0);
	if (!queue)
		return -ENOMEM;
	directory = debugfs_create_dir(KBUILD_MODNAME, NULL);
	for (int i = 0; i < DISKS && !err; i++)
		err = create(&media[i], i);
	if (err)
		destroy_all();
	return err;
}
module_init(create_all);

MODULE_DESCRIPTION("RAM disks that misbehave, for tests");
MODULE_LICENSE("GPL");
