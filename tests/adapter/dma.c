// SPDX-License-Identifier: GPL-2.0
/*
 * Follows the adapter's streaming mappings through the tracepoints of the DMA API, and knows who
 * owns each byte. Bounce buffers turn some mistakes into wrong data; this notices the others.
 */

#include <linux/module.h>
#include <linux/rbtree.h>
#include <trace/events/dma.h>

#include "rig.h"

struct rig_mapping {
	struct rb_node node;
	u64 start;
	size_t length;
	enum dma_data_direction direction;
	/* The tree, and each work request that names it. */
	unsigned int users;
	/* Higher for a newer one. */
	u64 serial;
	/* A bit for each byte that the CPU owns. NULL until the first sync. */
	unsigned long *cpu_owns;
};

static struct rb_root mappings = RB_ROOT;
static u64 next_serial;

static unsigned long mapped_bytes;
module_param(mapped_bytes, ulong, 0444);
MODULE_PARM_DESC(mapped_bytes, "How much is mapped for the adapter");

static struct rig_mapping *mapping_of(const struct rb_node *node)
{
	return rb_entry_safe(node, struct rig_mapping, node);
}

static bool is_before(struct rb_node *a, const struct rb_node *b)
{
	return mapping_of(a)->start < mapping_of(b)->start;
}

static int compare(const void *key, const struct rb_node *node)
{
	const struct rig_mapping *mapping = mapping_of(node);
	u64 address = *(const u64 *)key;

	return address < mapping->start ? -1 : address - mapping->start >= mapping->length;
}

/* A mapping stays in the tree for a moment after its address has gone to a newer one. */
static struct rig_mapping *newest(struct rig_mapping *found, u64 address)
{
	struct rb_node *neighbours[] = { rb_prev(&found->node), rb_next(&found->node) };

	for (int i = 0; i < ARRAY_SIZE(neighbours); i++) {
		struct rig_mapping *other = mapping_of(neighbours[i]);

		if (other && !compare(&address, &other->node) && other->serial > found->serial)
			found = other;
	}
	return found;
}

/* The mapping that has all of a range. It is a breach if there is none. */
static struct rig_mapping *find(const char *action, u64 address, size_t length)
{
	struct rig_mapping *mapping = mapping_of(rb_find(&address, &mappings, compare));

	if (mapping)
		mapping = newest(mapping, address);
	if (rig_breach(!mapping || address + length > mapping->start + mapping->length,
		       "%zu bytes are %s but not mapped", length, action))
		return NULL;
	return mapping;
}

/* How many of the bytes from @address on belong to the device, up to @length. */
static size_t device_bytes(const struct rig_mapping *mapping, u64 address, size_t length)
{
	size_t offset = address - mapping->start;

	if (!mapping->cpu_owns)
		return length;
	return find_next_bit(mapping->cpu_owns, offset + length, offset) - offset;
}

/* Notes that a work request will move a range in @direction. The caller holds rig_lock. */
struct rig_mapping *rig_dma_get(u64 address, u32 length, enum dma_data_direction direction)
{
	struct rig_mapping *mapping = length ? find("posted", address, length) : NULL;

	if (!mapping)
		return NULL;
	rig_breach(mapping->direction != direction && mapping->direction != DMA_BIDIRECTIONAL,
		   "memory is mapped the wrong way");
	rig_breach(device_bytes(mapping, address, length) < length,
		   "%s is posted without its sync for the device",
		   direction == DMA_TO_DEVICE ? "a send" : "a receive");
	mapping->users++;
	return mapping;
}

/* The caller holds rig_lock. */
void rig_dma_put(struct rig_mapping *mapping)
{
	if (!mapping || --mapping->users)
		return;
	bitmap_free(mapping->cpu_owns);
	kfree(mapping);
}

static void forget(struct rig_mapping *mapping)
{
	rb_erase(&mapping->node, &mappings);
	mapped_bytes -= mapping->length;
	rig_dma_put(mapping);
}

void rig_dma_check_empty(void)
{
	guard(spinlock_irqsave)(&rig_lock);
	rig_breach(mapped_bytes, "%lu bytes are left mapped", mapped_bytes);
	while (!RB_EMPTY_ROOT(&mappings))
		forget(mapping_of(mappings.rb_node));
}

static void on_map(void *data, struct device *dev, phys_addr_t phys, dma_addr_t address,
		   size_t length, enum dma_data_direction direction, unsigned long attrs)
{
	struct rig_mapping *mapping;

	if (dev != rig.dma_device || address == DMA_MAPPING_ERROR || !length)
		return;
	mapping = kzalloc_obj(*mapping, GFP_ATOMIC);
	if (!mapping)
		return;
	mapping->start = address;
	mapping->length = length;
	mapping->direction = direction;
	mapping->users = 1;

	guard(spinlock_irqsave)(&rig_lock);
	mapping->serial = next_serial++;
	rb_add(&mapping->node, &mappings, is_before);
	mapped_bytes += length;
}

/*
 * This comes just after the bounce buffer was given back. If another CPU has mapped that again
 * already, the tree has both for a moment, and the older one is the leftmost that matches.
 */
static void on_unmap(void *data, struct device *dev, dma_addr_t address, size_t length,
		     enum dma_data_direction direction, unsigned long attrs)
{
	struct rig_mapping *mapping = NULL;
	struct rb_node *node;

	if (dev != rig.dma_device || !length)
		return;
	guard(spinlock_irqsave)(&rig_lock);
	for (node = mappings.rb_node; node;
	     node = mapping_of(node)->start < address ? node->rb_right : node->rb_left) {
		if (mapping_of(node)->start == address)
			mapping = mapping_of(node);
	}
	if (rig_breach(!mapping || mapping->length != length || mapping->direction != direction,
		       "%zu bytes are not unmapped as they were mapped", length))
		return;
	rig_breach(mapping->users > 1, "memory is unmapped while a work request names it");
	forget(mapping);
}

static void on_sync_for_cpu(void *data, struct device *dev, dma_addr_t address, size_t length,
			    enum dma_data_direction direction)
{
	struct rig_mapping *mapping;

	if (dev != rig.dma_device)
		return;
	guard(spinlock_irqsave)(&rig_lock);
	mapping = find("synced", address, length);
	if (mapping && !mapping->cpu_owns)
		mapping->cpu_owns = bitmap_zalloc(mapping->length, GFP_ATOMIC);
	if (mapping && mapping->cpu_owns)
		bitmap_set(mapping->cpu_owns, address - mapping->start, length);
}

static void on_sync_for_device(void *data, struct device *dev, dma_addr_t address, size_t length,
			       enum dma_data_direction direction)
{
	struct rig_mapping *mapping;

	if (dev != rig.dma_device)
		return;
	guard(spinlock_irqsave)(&rig_lock);
	mapping = find("synced", address, length);
	if (!mapping)
		return;
	/* What the device is to read was written just now, and the CPU had to own it for that. */
	rig_breach(direction != DMA_FROM_DEVICE && device_bytes(mapping, address, length),
		   "a send was written without its sync for the CPU");
	if (mapping->cpu_owns)
		bitmap_clear(mapping->cpu_owns, address - mapping->start, length);
}

/* The kernel does not export these, so they are found by name. */
static struct probe {
	const char *name;
	void *function;
	struct tracepoint *tracepoint;
} probes[] = {
	{ "dma_map_phys", on_map },
	{ "dma_unmap_phys", on_unmap },
	{ "dma_sync_single_for_cpu", on_sync_for_cpu },
	{ "dma_sync_single_for_device", on_sync_for_device },
};

static void attach(struct tracepoint *tracepoint, void *count)
{
	for (struct probe *probe = probes; probe < probes + ARRAY_SIZE(probes); probe++) {
		if (strcmp(tracepoint->name, probe->name) ||
		    tracepoint_probe_register(tracepoint, probe->function, NULL))
			continue;
		probe->tracepoint = tracepoint;
		++*(size_t *)count;
	}
}

int rig_dma_init(void)
{
	size_t count = 0;

	check_trace_callback_type_dma_map_phys(on_map);
	check_trace_callback_type_dma_unmap_phys(on_unmap);
	check_trace_callback_type_dma_sync_single_for_cpu(on_sync_for_cpu);
	check_trace_callback_type_dma_sync_single_for_device(on_sync_for_device);

	for_each_kernel_tracepoint(attach, &count);
	if (count == ARRAY_SIZE(probes))
		return 0;
	rig_dma_exit();
	return -ENOENT;
}

void rig_dma_exit(void)
{
	for (struct probe *probe = probes; probe < probes + ARRAY_SIZE(probes); probe++) {
		if (probe->tracepoint)
			tracepoint_probe_unregister(probe->tracepoint, probe->function, NULL);
	}
	tracepoint_synchronize_unregister();
}
