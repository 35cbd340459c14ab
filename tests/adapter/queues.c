// SPDX-License-Identifier: GPL-2.0
/*
 * The work requests that the adapter has. As in hardware, one keeps its place and its memory until
 * its completion has been polled, or that of a later one if it is not signalled.
 */

#include <linux/module.h>

#include "rig.h"

static int write_sges, read_sges;
module_param(write_sges, int, 0644);
MODULE_PARM_DESC(write_sges, "The most SGEs that a WRITE has had");
module_param(read_sges, int, 0644);
MODULE_PARM_DESC(read_sges, "The most SGEs that a READ has had");

struct request {
	struct list_head node;
	/* In region_reads if it READs into a memory region, whose key is then @lkey. */
	struct list_head read_node;
	u32 lkey;
	u64 id;
	bool is_signalled;
	int count;
	struct rig_mapping *mappings[] __counted_by(count);
};

static LIST_HEAD(region_reads);

void rig_queue_init(struct rig_queue *queue, u32 size, u32 max_sge, struct ib_cq *cq)
{
	INIT_LIST_HEAD(&queue->requests);
	queue->size = size;
	queue->max_sge = max_sge;
	if (cq) {
		queue->cq = rig_cq(cq);
		queue->cq->is_watched = true;
	}
}

static bool has_signalled(struct rig_queue *queue)
{
	struct request *request;

	list_for_each_entry(request, &queue->requests, node) {
		if (request->is_signalled)
			return true;
	}
	return false;
}

/* Takes a place for a request, of whose SGEs the first @count have DMA addresses. */
static int add(struct rig_queue *queue, u64 id, bool is_signalled, const struct ib_sge *sges,
	       int count, enum dma_data_direction direction, bool uses_region)
{
	struct request *request;

	guard(spinlock_irqsave)(&rig_lock);
	if (rig_breach(queue->count == queue->size, "a work queue of %u overflows", queue->size))
		return -ENOMEM;
	if (rig_breach(!is_signalled && queue->count + 1 == queue->size && !has_signalled(queue),
		       "a send queue is full, and nothing in it is signalled"))
		return -ENOMEM;
	if (queue->cq && rig_breach(queue->cq->due == queue->cq->size,
				    "a completion queue of %u could overflow", queue->cq->size))
		return -ENOMEM;
	if (rig_breach(count > queue->max_sge, "%d SGEs in a queue for %u", count, queue->max_sge))
		return -EINVAL;

	request = kzalloc(struct_size(request, mappings, count), GFP_ATOMIC);
	if (!request)
		return -ENOMEM;
	request->id = id;
	request->is_signalled = is_signalled;
	request->count = count;
	for (int i = 0; i < count; i++)
		request->mappings[i] = rig_dma_get(sges[i].addr, sges[i].length, direction);

	INIT_LIST_HEAD(&request->read_node);
	if (uses_region) {
		request->lkey = sges->lkey;
		list_add(&request->read_node, &region_reads);
	}
	list_add_tail(&request->node, &queue->requests);
	queue->count++;
	if (queue->cq)
		queue->cq->due++;
	return 0;
}

static void retire(struct rig_queue *queue, struct request *request)
{
	for (int i = 0; i < request->count; i++)
		rig_dma_put(request->mappings[i]);
	list_del(&request->read_node);
	list_del(&request->node);
	kfree(request);
	queue->count--;
	if (queue->cq)
		queue->cq->due--;
}

void rig_queue_clear(struct rig_queue *queue)
{
	struct request *request, *next;

	guard(spinlock_irqsave)(&rig_lock);
	list_for_each_entry_safe(request, next, &queue->requests, node)
		retire(queue, request);
}

/* cxgb4, erdma, irdma and qedr leave the list of pages for the adapter to fetch later. */
void rig_check_idle(struct ib_mr *mr)
{
	struct request *request;

	guard(spinlock_irqsave)(&rig_lock);
	list_for_each_entry(request, &region_reads, read_node)
		rig_breach(request->lkey == mr->lkey, "a memory region changes under its READ");
}

static bool breaches_iwarp(struct ib_qp *qp, const struct ib_send_wr *wr, bool is_read)
{
	/* cxgb4 looks at the first SGE of both; erdma and siw refuse any other READ. */
	return rig_breach(is_read ? wr->num_sge != 1 :
			  wr->opcode == IB_WR_RDMA_WRITE && wr->next && !wr->num_sge,
			  "iWARP gets a request of %d SGEs", wr->num_sge) ||
	       rig_breach(is_read && wr->sg_list->length &&
			  wr->sg_list->lkey == qp->pd->local_dma_lkey,
			  "iWARP gets a READ without a memory region");
}

static bool breaches_infiniband(const struct ib_send_wr *wr)
{
	/* ionic takes this for 2 GiB, and mlx4 and mthca pass it to the adapter. */
	for (int i = 0; i < wr->num_sge; i++) {
		if (rig_breach(!wr->sg_list[i].length, "an SGE of no bytes"))
			return true;
	}
	return rig_breach(wr->opcode == IB_WR_RDMA_READ_WITH_INV, "only iWARP has READ_WITH_INV");
}

static int add_send(struct ib_qp *qp, const struct ib_send_wr *wr)
{
	bool is_read = wr->opcode == IB_WR_RDMA_READ || wr->opcode == IB_WR_RDMA_READ_WITH_INV;
	struct rig_qp *state = rig_qp(qp);
	int count = wr->num_sge;
	bool uses_region;
	u32 length = 0;

	/* bnxt_re drops the completion of one such ID. IPoIB knows which of them it uses. */
	if (rig_breach(wr->wr_id <= U32_MAX && (wr->wr_id || wr->send_flags & IB_SEND_SIGNALED) &&
		       strcmp(qp->pd->res.kern_name ?: "", "ib_ipoib"),
		       "the ID %#llx fits in 32 bits", wr->wr_id))
		return -EINVAL;
	/* irdma copies the first SGE of any list. */
	if (rig_breach(wr->sg_list && !count, "a list of no SGEs"))
		return -EINVAL;
	if (qp->device->node_type == RDMA_NODE_RNIC ? breaches_iwarp(qp, wr, is_read) :
						      breaches_infiniband(wr))
		return -EINVAL;
	for (int i = 0; i < count; i++)
		length += wr->sg_list[i].length;
	if (rig_breach(is_read && count > qp->device->attrs.max_sge_rd, "a READ of %d SGEs", count))
		return -EINVAL;
	if (is_read)
		read_sges = max(read_sges, count);
	else if (wr->opcode == IB_WR_RDMA_WRITE)
		write_sges = max(write_sges, count);
	if (wr->send_flags & IB_SEND_INLINE) {
		if (rig_breach(length > state->max_inline, "%u bytes inline", length))
			return -EINVAL;
		count = 0;
	}
	/* The driver's regions have the addresses of one mapping. Others' were checked earlier. */
	uses_region = count && length && wr->sg_list->lkey != qp->pd->local_dma_lkey;
	if (uses_region && !state->sends.cq->is_bare)
		count = 0;

	return add(&state->sends, wr->wr_id,
		   state->signals_all || wr->send_flags & IB_SEND_SIGNALED, wr->sg_list, count,
		   is_read ? DMA_FROM_DEVICE : DMA_TO_DEVICE, uses_region);
}

int rig_add_sends(struct ib_qp *qp, const struct ib_send_wr *wr)
{
	int err = 0;

	for (; wr && !err; wr = wr->next)
		err = add_send(qp, wr);
	return err;
}

int rig_add_receives(struct rig_queue *queue, const struct ib_recv_wr *wr)
{
	int err = 0;

	for (; wr && !err; wr = wr->next)
		err = add(queue, wr->wr_id, true, wr->sg_list, wr->num_sge, DMA_FROM_DEVICE, false);
	return err;
}

/* Retires the oldest request with @id, and those before it that are not signalled. */
static bool complete_in(struct rig_queue *queue, u64 id)
{
	struct request *request, *earlier, *next;

	list_for_each_entry(request, &queue->requests, node) {
		if (request->id != id)
			continue;
		list_for_each_entry_safe(earlier, next, &queue->requests, node) {
			if (earlier == request)
				break;
			if (!earlier->is_signalled)
				retire(queue, earlier);
		}
		retire(queue, request);
		return true;
	}
	return false;
}

/* A completion in error has no opcode, so only its ID tells which queue it is from. */
void rig_complete(const struct ib_wc *wc)
{
	struct rig_qp *state = rig_qp(wc->qp);

	guard(spinlock_irqsave)(&rig_lock);
	if (state->qp && !complete_in(&state->sends, wc->wr_id))
		complete_in(wc->qp->srq ? rig_srq(wc->qp->srq) : &state->receives, wc->wr_id);
}
