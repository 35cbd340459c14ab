// SPDX-License-Identifier: GPL-2.0
/* Verbs that fail, and asynchronous events. */

#include <linux/module.h>

#include "hooks.h"
#include "rig.h"

static char fail[32];
module_param_string(fail, fail, sizeof(fail), 0644);
MODULE_PARM_DESC(fail, "The verb that fails next, such as create_qp. It is emptied by that");

static unsigned int fail_after;
module_param(fail_after, uint, 0644);
MODULE_PARM_DESC(fail_after, "How many calls of that verb succeed first");

static unsigned int comm_est_events;
module_param(comm_est_events, uint, 0444);
MODULE_PARM_DESC(comm_est_events, "How often a queue pair got a packet while only in RTR");

bool rig_fails(const char *verb)
{
	if (!sysfs_streq(fail, verb))
		return false;

	guard(spinlock_irqsave)(&rig_lock);
	if (fail_after) {
		fail_after--;
		return false;
	}
	fail[0] = '\0';
	return true;
}

static void raise_for_qp(struct ib_qp *qp, enum ib_event_type type)
{
	struct ib_event event = { .device = qp->device, .element.qp = qp, .event = type };

	qp->event_handler(&event, qp->qp_context);
}

/* The provider calls this for a packet that finds its queue pair in RTR. */
void rig_raise_comm_est(struct ib_qp *qp)
{
	if (qp->device != READ_ONCE(rig.device) || !rig_qp(qp)->qp)
		return;
	scoped_guard(spinlock_irqsave, &rig_lock) {
		if (rig_qp(qp)->has_raised_comm_est)
			return;
		rig_qp(qp)->has_raised_comm_est = true;
		comm_est_events++;
	}
	raise_for_qp(qp, IB_EVENT_COMM_EST);
}
EXPORT_SYMBOL_GPL(rig_raise_comm_est);

void rig_raise_qp_fatal(struct ib_qp *qp)
{
	raise_for_qp(qp, IB_EVENT_QP_FATAL);
}

/* bnxt_re gives this to the queue pair that has failed, if the shared queue has no handler. */
static void raise_srq_error(struct ib_qp *qp)
{
	if (qp->srq && !qp->srq->event_handler)
		raise_for_qp(qp, IB_EVENT_SRQ_ERR);
}

static void raise_comm_est(struct ib_qp *qp)
{
	raise_for_qp(qp, IB_EVENT_COMM_EST);
}

static void raise_cq_error(struct ib_qp *qp)
{
	struct ib_cq *cq = qp->send_cq;
	struct ib_event event = { .device = cq->device, .element.cq = cq, .event = IB_EVENT_CQ_ERR };

	if (cq->event_handler)
		cq->event_handler(&event, cq->cq_context);
}

/* Only the event is raised. Broken hardware may never complete what is posted to it. */
static int raise_event(const char *name, const struct kernel_param *parameter)
{
	struct ib_event event = { .device = READ_ONCE(rig.device), .event = IB_EVENT_DEVICE_FATAL };

	if (!event.device)
		return -ENODEV;
	if (sysfs_streq(name, "qp_fatal"))
		rig_visit_qps(rig_raise_qp_fatal);
	else if (sysfs_streq(name, "srq_error"))
		rig_visit_qps(raise_srq_error);
	else if (sysfs_streq(name, "comm_est"))
		rig_visit_qps(raise_comm_est);
	else if (sysfs_streq(name, "cq_error"))
		rig_visit_qps(raise_cq_error);
	else if (sysfs_streq(name, "device_fatal"))
		ib_dispatch_event(&event);
	else
		return -EINVAL;
	return 0;
}
module_param_call(raise, raise_event, NULL, NULL, 0200);
MODULE_PARM_DESC(raise, "device_fatal, or for every queue pair qp_fatal, srq_error, comm_est or cq_error");
