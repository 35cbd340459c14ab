/* SPDX-License-Identifier: GPL-2.0 */
/* The parts of rdma_rig. They watch the kernel's RC queue pairs on one device, the adapter. */

#ifndef RIG_H
#define RIG_H

#include <rdma/ib_verbs.h>

/* device.c */

struct rig_adapter {
	struct ib_device *device;
	/* The verbs as they were before rig_wrap_verbs(). */
	struct ib_device_ops provider;
	struct device *dma_device;
	/* For the other devices of rxe. NULL unless there is an IOMMU. */
	struct device *peer_dma_device;
};

extern struct rig_adapter rig;
/* Protects all queues and mappings. */
extern spinlock_t rig_lock;

bool rig_count_breach(void);

/* Warns if @condition holds, which fails the test, and returns it. */
#define rig_breach(condition, format, ...) ({					\
	bool __breach = (condition);						\
	WARN(__breach && rig_count_breach(), "rdma_rig: " format "\n", ##__VA_ARGS__); \
	__breach;								\
})

/* bus.c */

int rig_bus_init(void);
void rig_bus_exit(void);

/* queues.c */

struct rig_cq {
	u32 size;
	/* The completions that would come if all its queue pairs failed now. */
	u32 due;
	bool is_watched, is_destroyed;
	/* Whether the driver polls it by itself. Only then does it get the providers' quirks. */
	bool is_bare;
	/* Set once its queue pair has been told to fail. */
	bool withholds_flushes;
	/* How many callers poll or arm it. */
	atomic_t callers;
};

struct rig_queue {
	struct list_head requests;
	u32 count, size, max_sge;
	/* NULL for a shared receive queue. */
	struct rig_cq *cq;
};

struct rig_qp {
	/* NULL unless it is watched. */
	struct ib_qp *qp;
	struct list_head node;
	struct rig_queue sends, receives;
	u32 max_inline;
	bool signals_all, has_raised_comm_est;
};

/* The core allocates these behind the provider's own objects. */
#define rig_state(object, size) \
	((void *)(object) + ALIGN(rig.provider.size, __alignof__(struct rig_qp)))

static inline struct rig_cq *rig_cq(struct ib_cq *cq)
{
	return rig_state(cq, size_ib_cq);
}

static inline struct rig_qp *rig_qp(struct ib_qp *qp)
{
	return rig_state(qp, size_ib_qp);
}

static inline struct rig_queue *rig_srq(struct ib_srq *srq)
{
	return rig_state(srq, size_ib_srq);
}

void rig_queue_init(struct rig_queue *queue, u32 size, u32 max_sge, struct ib_cq *cq);
void rig_queue_clear(struct rig_queue *queue);
int rig_add_sends(struct ib_qp *qp, const struct ib_send_wr *wr);
int rig_add_receives(struct rig_queue *queue, const struct ib_recv_wr *wr);
void rig_complete(const struct ib_wc *wc);
void rig_check_idle(struct ib_mr *mr);

/* verbs.c */

void rig_wrap_verbs(struct ib_device_ops *ops);
void rig_visit_qps(void (*visit)(struct ib_qp *qp));

/* faults.c */

bool rig_fails(const char *verb);
void rig_raise_qp_fatal(struct ib_qp *qp);

/* hog.c */

int rig_hog(unsigned int percent);

/* dma.c */

struct rig_mapping;

int rig_dma_init(void);
void rig_dma_exit(void);
struct rig_mapping *rig_dma_get(u64 address, u32 length, enum dma_data_direction direction);
void rig_dma_put(struct rig_mapping *mapping);
void rig_dma_check_empty(void);

#endif /* RIG_H */
