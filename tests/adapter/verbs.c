// SPDX-License-Identifier: GPL-2.0
/* The adapter's verbs. Each can fail on demand, holds its caller to the limits, and calls on. */

#include <linux/module.h>

#include "rig.h"

static bool silent_arm;
module_param(silent_arm, bool, 0444);
MODULE_PARM_DESC(silent_arm, "Arming reports no missed completion, but raises an event for it");

static unsigned int moderations;
module_param(moderations, uint, 0444);
MODULE_PARM_DESC(moderations, "How often a driver has changed the moderation of its own queue");

/* The watched queue pairs. Holding the mutex keeps each from being destroyed. */
static LIST_HEAD(qps);
static DEFINE_MUTEX(qps_mutex);

void rig_visit_qps(void (*visit)(struct ib_qp *qp))
{
	struct rig_qp *state;

	guard(mutex)(&qps_mutex);
	list_for_each_entry(state, &qps, node)
		visit(state->qp);
}

static bool exceeds(const char *what, u32 value, u32 limit)
{
	return rig_breach(value > limit, "%s of %u is beyond the limit of %u", what, value, limit);
}

static int query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr)
{
	return rig_fails(__func__) ? -EIO : rig.provider.query_port(device, port, attr);
}

static int modify_port(struct ib_device *device, u32 port, int mask, struct ib_port_modify *change)
{
	return rig_fails(__func__) ? -EPERM : rig.provider.modify_port(device, port, mask, change);
}

static int alloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	return rig_fails(__func__) ? -EIO : rig.provider.alloc_pd(pd, udata);
}

static int dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	return rig_fails(__func__) ? -EIO : rig.provider.dealloc_pd(pd, udata);
}

static int create_ah(struct ib_ah *ah, struct rdma_ah_init_attr *attr, struct ib_udata *udata)
{
	return rig_fails(__func__) ? -EIO : rig.provider.create_ah(ah, attr, udata);
}

static int destroy_ah(struct ib_ah *ah, u32 flags)
{
	return rig_fails(__func__) ? -EIO : rig.provider.destroy_ah(ah, flags);
}

/* The size is checked once a watched queue pair uses it: ib_mad takes no notice of the limit. */
static int create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attr,
		     struct uverbs_attr_bundle *bundle)
{
	if (exceeds("a vector", attr->comp_vector, cq->device->num_comp_vectors - 1))
		return -EINVAL;
	rig_cq(cq)->size = attr->cqe;
	rig_cq(cq)->is_bare = !bundle && !cq->wc && strcmp(cq->res.kern_name, "ib_ipoib");
	return rig_fails(__func__) ? -EIO : rig.provider.create_cq(cq, attr, bundle);
}

/* Providers wait for a handler that is running, so one can run until this returns. */
static int destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	rig_cq(cq)->is_destroyed = true;
	if (rig_cq(cq)->is_bare)
		cq->comp_handler(cq, cq->cq_context);
	return rig_fails(__func__) ? -EIO : rig.provider.destroy_cq(cq, udata);
}

/* mlx5 waits for its firmware here, which has 16 bits for the count and 12 for the period. */
static int modify_cq(struct ib_cq *cq, u16 count, u16 period)
{
	might_sleep();
	if (!rig_cq(cq)->is_bare)
		return 0;
	rig_breach(rig_cq(cq)->is_destroyed, "a completion queue is moderated after its destruction");
	rig_breach(!count || !period || period > 32, "a moderation of %u completions or %u us",
		   count, period);
	WRITE_ONCE(moderations, READ_ONCE(moderations) + 1);
	return rig_fails(__func__) ? -EIO : 0;
}

/* hns, ionic, mlx4 and mthca arm without the lock that they poll under. */
static bool enter(struct rig_cq *state)
{
	return !rig_breach(atomic_inc_return(&state->callers) > 1 && state->is_bare,
			   "two callers poll or arm a completion queue at once");
}

static int poll_cq(struct ib_cq *cq, int entries, struct ib_wc *wc)
{
	struct rig_cq *state = rig_cq(cq);
	int count = 0;

	if (!state->is_watched)
		return rig.provider.poll_cq(cq, entries, wc);
	if (enter(state) && !READ_ONCE(state->withholds_flushes))
		count = rig_fails(__func__) ? -EIO : rig.provider.poll_cq(cq, entries, wc);
	for (int i = 0; i < count; i++) {
		rig_complete(&wc[i]);
		/* Many providers leave these as they were, and ocrdma the queue pair too. */
		if (state->is_bare && wc[i].status != IB_WC_SUCCESS) {
			wc[i].opcode = IB_WC_RECV;
			wc[i].byte_len = U32_MAX;
			wc[i].qp = NULL;
		}
	}
	atomic_dec(&state->callers);
	return count;
}

/* bnxt_re leaves a queue unarmed when it reports a missed completion. */
static int arm(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	/* With this flag alone, rxe only looks. */
	int missed = rig.provider.req_notify_cq(cq, IB_CQ_REPORT_MISSED_EVENTS) ?:
		     rig.provider.req_notify_cq(cq, flags);

	if (missed <= 0 || !silent_arm)
		return missed;
	cq->comp_handler(cq, cq->cq_context);
	return 0;
}

static int req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	struct rig_cq *state = rig_cq(cq);
	int result = 0;

	if (state->is_watched && rig_fails(__func__))
		return -EIO;
	if (!state->is_bare)
		return rig.provider.req_notify_cq(cq, flags);
	if (enter(state) && !READ_ONCE(state->withholds_flushes))
		result = arm(cq, flags);
	atomic_dec(&state->callers);
	return result;
}

static int create_srq(struct ib_srq *srq, struct ib_srq_init_attr *init, struct ib_udata *udata)
{
	if (exceeds("a shared queue", init->attr.max_wr, srq->device->attrs.max_srq_wr))
		return -EINVAL;
	rig_queue_init(rig_srq(srq), init->attr.max_wr, init->attr.max_sge, NULL);
	return rig_fails(__func__) ? -EIO : rig.provider.create_srq(srq, init, udata);
}

static int destroy_srq(struct ib_srq *srq, struct ib_udata *udata)
{
	int err = rig_fails(__func__) ? -EIO : rig.provider.destroy_srq(srq, udata);

	if (!err)
		rig_queue_clear(rig_srq(srq));
	return err;
}

static int post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
			 const struct ib_recv_wr **bad)
{
	int err = rig_fails(__func__) ? -EIO : rig_add_receives(rig_srq(srq), wr);

	*bad = wr;
	return err ?: rig.provider.post_srq_recv(srq, wr, bad);
}

/* The queues are as small as was asked for, however far the provider rounds them up. */
static int create_qp(struct ib_qp *qp, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	const struct ib_device_attr *limits = &qp->device->attrs;
	const struct ib_qp_cap cap = init->cap;
	struct rig_qp *state = rig_qp(qp);
	int err;

	if (udata || init->qp_type != IB_QPT_RC)
		return rig.provider.create_qp(qp, init, udata);
	if (exceeds("a send queue", cap.max_send_wr, limits->max_qp_wr) ||
	    exceeds("a receive queue", cap.max_recv_wr, limits->max_qp_wr) ||
	    exceeds("an SGE count", cap.max_send_sge, limits->max_send_sge) ||
	    exceeds("an SGE count", cap.max_recv_sge, limits->max_recv_sge) ||
	    exceeds("a completion queue", rig_cq(init->send_cq)->size, limits->max_cqe) ||
	    exceeds("a completion queue", rig_cq(init->recv_cq)->size, limits->max_cqe))
		return -EINVAL;
	err = rig_fails(__func__) ? -EIO : rig.provider.create_qp(qp, init, udata);
	if (err)
		return err;

	rig_queue_init(&state->sends, cap.max_send_wr, cap.max_send_sge, init->send_cq);
	rig_queue_init(&state->receives, cap.max_recv_wr, cap.max_recv_sge, init->recv_cq);
	state->max_inline = cap.max_inline_data;
	state->signals_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;
	state->qp = qp;
	guard(mutex)(&qps_mutex);
	list_add_tail(&state->node, &qps);
	return 0;
}

static int modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	const struct ib_device_attr *limits = &qp->device->attrs;

	if (rig_qp(qp)->qp && rig_fails(__func__))
		return -EIO;
	if (mask & IB_QP_MAX_QP_RD_ATOMIC &&
	    exceeds("a READ depth", attr->max_rd_atomic, limits->max_qp_init_rd_atom))
		return -EINVAL;
	if (mask & IB_QP_MAX_DEST_RD_ATOMIC &&
	    exceeds("a peer's READ depth", attr->max_dest_rd_atomic, limits->max_qp_rd_atom))
		return -EINVAL;
	/* irdma and erdma leave some flushes to a delayed work item, which destroying cancels. */
	if (rig_qp(qp)->qp && rig_cq(qp->send_cq)->is_bare && !qp->srq && mask & IB_QP_STATE &&
	    attr->qp_state == IB_QPS_ERR)
		WRITE_ONCE(rig_cq(qp->send_cq)->withholds_flushes, true);
	return rig.provider.modify_qp(qp, attr, mask, udata);
}

static int destroy_qp(struct ib_qp *qp, struct ib_udata *udata)
{
	struct rig_qp *state = rig_qp(qp);
	int err;

	if (!state->qp)
		return rig.provider.destroy_qp(qp, udata);
	scoped_guard(mutex, &qps_mutex)
		list_del_init(&state->node);
	if (state->sends.cq->is_bare)
		rig_raise_qp_fatal(qp);
	err = rig_fails(__func__) ? -EIO : rig.provider.destroy_qp(qp, udata);
	if (err)
		return err;
	rig_queue_clear(&state->sends);
	rig_queue_clear(&state->receives);
	return 0;
}

/* Fails the second request of a chain. The first is carried out. */
static int post_half(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	struct ib_send_wr *first = (struct ib_send_wr *)wr, *second = wr->next;

	first->next = NULL;
	if (!rig_add_sends(qp, first))
		rig.provider.post_send(qp, first, bad);
	first->next = second;
	*bad = second;
	return -EIO;
}

static int post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	int err = 0;

	if (rig_qp(qp)->qp && wr->next && rig_fails("post_half"))
		return post_half(qp, wr, bad);
	if (rig_qp(qp)->qp)
		err = rig_fails(__func__) ? -EIO : rig_add_sends(qp, wr);
	*bad = wr;
	return err ?: rig.provider.post_send(qp, wr, bad);
}

static int post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	int err = 0;

	if (rig_qp(qp)->qp)
		err = rig_fails(__func__) ? -EIO : rig_add_receives(&rig_qp(qp)->receives, wr);
	*bad = wr;
	return err ?: rig.provider.post_recv(qp, wr, bad);
}

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	if (exceeds("a memory region", pages, pd->device->attrs.max_fast_reg_page_list_len))
		return ERR_PTR(-EINVAL);
	return rig_fails(__func__) ? ERR_PTR(-EIO) : rig.provider.alloc_mr(pd, type, pages);
}

/* A target registers memory only to READ into it. */
static int map_mr_sg(struct ib_mr *mr, struct scatterlist *list, int entries, unsigned int *offset)
{
	struct scatterlist *sg;
	int i;

	rig_check_idle(mr);
	for_each_sg(list, sg, entries, i) {
		guard(spinlock_irqsave)(&rig_lock);
		rig_dma_put(rig_dma_get(sg_dma_address(sg), sg_dma_len(sg), DMA_FROM_DEVICE));
	}
	return rig_fails(__func__) ? -EIO : rig.provider.map_mr_sg(mr, list, entries, offset);
}

static int dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	rig_check_idle(mr);
	return rig_fails(__func__) ? -EIO : rig.provider.dereg_mr(mr, udata);
}

void rig_wrap_verbs(struct ib_device_ops *ops)
{
	/* The largest of our three, and room to align it. */
	const size_t state = sizeof(struct rig_qp) + __alignof__(struct rig_qp);

	ops->size_ib_cq += state;
	ops->size_ib_qp += state;
	ops->size_ib_srq += state;

	ops->query_port = query_port;
	ops->alloc_pd = alloc_pd;
	ops->dealloc_pd = dealloc_pd;
	ops->create_cq = create_cq;
	ops->destroy_cq = destroy_cq;
	ops->modify_cq = modify_cq;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
	ops->create_srq = create_srq;
	ops->destroy_srq = destroy_srq;
	ops->post_srq_recv = post_srq_recv;
	ops->create_qp = create_qp;
	ops->modify_qp = modify_qp;
	ops->destroy_qp = destroy_qp;
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->alloc_mr = alloc_mr;
	ops->map_mr_sg = map_mr_sg;
	ops->dereg_mr = dereg_mr;
	/* iWARP has none of these. */
	if (ops->create_ah) {
		ops->modify_port = modify_port;
		ops->create_ah = create_ah;
		ops->destroy_ah = destroy_ah;
	}
}
