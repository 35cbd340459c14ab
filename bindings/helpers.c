// SPDX-License-Identifier: GPL-2.0
/*
 * Out-of-line copies of the inline functions and macros that Rust needs. This file is also
 * bindgen's input, and Rust knows each function without its srpt_rs_ prefix.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "bindings.h"
#include "module/trace.h"

/* The log. Each call site has a rate limit of its own. */

void srpt_rs_log_debug(const char *line)
{
	pr_debug_ratelimited("%s\n", line);
}

void srpt_rs_log_login(const char *line)
{
	pr_warn_ratelimited("%s\n", line);
}

void srpt_rs_log_request(const char *line)
{
	pr_warn_ratelimited("%s\n", line);
}

void srpt_rs_log_channel(const char *line)
{
	pr_warn_ratelimited("%s\n", line);
}

/* Modules */

bool srpt_rs_module_is_listed(const char *name)
{
	struct kobject *found = NULL;

#ifdef MODULE
	if (THIS_MODULE->mkobj.kobj.kset)
		found = kset_find_obj(THIS_MODULE->mkobj.kobj.kset, name);
#endif
	kobject_put(found);
	return found;
}

bool srpt_rs_try_get_this_module(void)
{
	return try_module_get(THIS_MODULE);
}

const char *srpt_rs_module_name(struct module *mod)
{
	return module_name(mod);
}

int srpt_rs_notifier_from_errno(int error)
{
	return notifier_from_errno(error);
}

/* Work queues */

struct workqueue_struct *srpt_rs_alloc_io_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_PERCPU | WQ_HIGHPRI | WQ_MEM_RECLAIM, WQ_MAX_ACTIVE, name);
}

struct workqueue_struct *srpt_rs_alloc_blocking_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_PERCPU | WQ_MEM_RECLAIM, WQ_MAX_ACTIVE, name);
}

struct workqueue_struct *srpt_rs_alloc_unbound_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_UNBOUND, WQ_MAX_ACTIVE, name);
}

void srpt_rs_flush_workqueue(struct workqueue_struct *wq)
{
	flush_workqueue(wq);
}

void srpt_rs_init_work(struct work_struct *work, work_func_t func)
{
	INIT_WORK(work, func);
}

void srpt_rs_init_delayed_work(struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}

void srpt_rs_queue_delayed_work(struct delayed_work *work, unsigned long delay)
{
	queue_delayed_work(system_dfl_wq, work, delay);
}

void srpt_rs_mod_delayed_work(struct delayed_work *work, unsigned long delay)
{
	mod_delayed_work(system_dfl_wq, work, delay);
}

void srpt_rs_cond_resched(void)
{
	cond_resched();
}

/* Memory */

struct kmem_cache *srpt_rs_kmem_cache_create(const char *name, u32 size, u32 align)
{
	return kmem_cache_create(name, size, align, 0, NULL);
}

void *srpt_rs_kmem_cache_alloc_node(struct kmem_cache *cache, int node)
{
	return kmem_cache_alloc_node(cache, GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN, node);
}

unsigned long srpt_rs_totalram_pages(void)
{
	return totalram_pages();
}

unsigned int srpt_rs_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void srpt_rs_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

/* Never calls the OOM killer, and tries hard only for a single page. */
void *srpt_rs_get_zeroed_pages(int node, u32 order, gfp_t gfp)
{
	struct page *page = alloc_pages_node(node, gfp | __GFP_ZERO | __GFP_COMP | __GFP_NOWARN |
					     (order ? __GFP_NORETRY : __GFP_RETRY_MAYFAIL), order);

	return page ? page_address(page) : NULL;
}

void srpt_rs_sg_set_buf(struct scatterlist *sg, const void *buf, u32 len)
{
	sg_set_buf(sg, buf, len);
}

void *srpt_rs_sg_virt(struct scatterlist *sg)
{
	return sg_virt(sg);
}

void srpt_rs_sg_mark_end(struct scatterlist *sg)
{
	sg_mark_end(sg);
}

void srpt_rs_sg_unmark_end(struct scatterlist *sg)
{
	sg_unmark_end(sg);
}

/* LIO */

void srpt_rs_percpu_ref_put(struct percpu_ref *ref)
{
	percpu_ref_put(ref);
}

void srpt_rs_percpu_ref_get(struct percpu_ref *ref)
{
	percpu_ref_get(ref);
}

bool srpt_rs_percpu_ref_tryget_live(struct percpu_ref *ref)
{
	return percpu_ref_tryget_live(ref);
}

unsigned long srpt_rs_spin_lock_irqsave(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

void srpt_rs_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}

void srpt_rs_init_completion(struct completion *completion)
{
	init_completion(completion);
}

/* A disk may take any time, which is no hung task. */
void srpt_rs_wait_for_completion_idle(struct completion *completion)
{
	wait_for_completion_state(completion, TASK_IDLE);
}

struct se_dev_entry_io_stats __percpu *srpt_rs_alloc_dev_entry_stats(void)
{
	return alloc_percpu(struct se_dev_entry_io_stats);
}

void srpt_rs_init_dev_entry(struct se_dev_entry *entry)
{
	spin_lock_init(&entry->ua_lock);
	INIT_LIST_HEAD(&entry->ua_list);
	kref_init(&entry->pr_kref);
	init_completion(&entry->pr_comp);
}

void srpt_rs_hlist_add_head_rcu(struct hlist_node *node, struct hlist_head *head)
{
	hlist_add_head_rcu(node, head);
}

void srpt_rs_list_add_tail(struct list_head *node, struct list_head *head)
{
	list_add_tail(node, head);
}

void srpt_rs_list_del_init(struct list_head *node)
{
	list_del_init(node);
}

struct file *srpt_rs_bdev_open_to_read(u32 major, u32 minor)
{
	return bdev_file_open_by_dev(MKDEV(major, minor), BLK_OPEN_READ, NULL, NULL);
}

bool srpt_rs_bdev_file_has_fua(struct file *file)
{
	return bdev_fua(file_bdev(file));
}

bool srpt_rs_mutex_is_locked(struct mutex *lock)
{
	return mutex_is_locked(lock);
}

long srpt_rs_atomic_long_read(const atomic_long_t *value)
{
	return atomic_long_read(value);
}

/* Network namespaces */

struct net *srpt_rs_current_net(void)
{
	return current->nsproxy ? current->nsproxy->net_ns : NULL;
}

void srpt_rs_get_net(struct net *net)
{
	get_net(net);
}

void srpt_rs_put_net(struct net *net)
{
	put_net(net);
}

bool srpt_rs_is_init_net(struct net *net)
{
	return net_eq(net, &init_net);
}

int srpt_rs_net_active_refs(struct net *net)
{
	return ns_ref_active_read(net);
}

/* Is called under RCU, with MAX_ADDR_LEN bytes of link address and an IPv6 or mapped IPv4 one. */
typedef void (*address_visitor)(void *context, const u8 *link, const u8 *address);

static void visit_addresses(struct net_device *ndev, address_visitor visit, void *context)
{
	struct inet6_dev *in6_dev = __in6_dev_get(ndev);
	struct in_device *in_dev = __in_dev_get_rcu(ndev);
	const struct inet6_ifaddr *ifa6;
	const struct in_ifaddr *ifa;
	struct in6_addr mapped;

	if (in_dev) {
		in_dev_for_each_ifa_rcu(ifa, in_dev) {
			ipv6_addr_set_v4mapped(ifa->ifa_local, &mapped);
			visit(context, ndev->dev_addr, mapped.s6_addr);
		}
	}
	if (in6_dev) {
		list_for_each_entry_rcu(ifa6, &in6_dev->addr_list, if_list)
			visit(context, ndev->dev_addr, ifa6->addr.s6_addr);
	}
}

void srpt_rs_visit_port_addresses(struct ib_device *device, u32 port, address_visitor visit,
				  void *context)
{
	struct net_device *ndev = ib_device_get_netdev(device, port);

	if (!ndev)
		return;

	rcu_read_lock();
	visit_addresses(ndev, visit, context);
	rcu_read_unlock();
	dev_put(ndev);
}

void srpt_rs_visit_ipoib_addresses(struct net *net, address_visitor visit, void *context)
{
	struct net_device *ndev;

	rcu_read_lock();
	for_each_netdev_rcu(net, ndev) {
		if (ndev->type == ARPHRD_INFINIBAND)
			visit_addresses(ndev, visit, context);
	}
	rcu_read_unlock();
}

/* Devices */

int srpt_rs_ibdev_to_node(struct ib_device *device)
{
	return ibdev_to_node(device);
}

bool srpt_rs_rdma_cap_ib_switch(struct ib_device *device)
{
	return rdma_cap_ib_switch(device);
}

bool srpt_rs_rdma_protocol_ib(struct ib_device *device, u32 port)
{
	return rdma_protocol_ib(device, port);
}

bool srpt_rs_rdma_protocol_iwarp(struct ib_device *device, u32 port)
{
	return rdma_protocol_iwarp(device, port);
}

bool srpt_rs_rdma_protocol_roce(struct ib_device *device, u32 port)
{
	return rdma_protocol_roce(device, port);
}

bool srpt_rs_rdma_cap_ib_mad(struct ib_device *device, u32 port)
{
	return rdma_cap_ib_mad(device, port);
}

void srpt_rs_init_ib_event_handler(struct ib_event_handler *handler, struct ib_device *device,
				   void (*func)(struct ib_event_handler *, struct ib_event *))
{
	INIT_IB_EVENT_HANDLER(handler, device, func);
}

/* Verbs */

struct ib_pd *srpt_rs_ib_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

void srpt_rs_ib_dealloc_pd(struct ib_pd *pd)
{
	ib_dealloc_pd(pd);
}

struct ib_cq *srpt_rs_ib_create_cq(struct ib_device *device, ib_comp_handler completion,
				   void (*event)(struct ib_event *, void *), void *context,
				   const struct ib_cq_init_attr *attr)
{
	return ib_create_cq(device, completion, event, context, attr);
}

/* The wrappers for kernel users do not tell of a failure. */
int srpt_rs_ib_destroy_cq(struct ib_cq *cq)
{
	return ib_destroy_cq_user(cq, NULL);
}

bool srpt_rs_ib_device_use_cq_dim(struct ib_device *device)
{
	return device->ops.modify_cq && device->use_cq_dim;
}

int srpt_rs_ib_poll_cq(struct ib_cq *cq, int entries, struct ib_wc *wc)
{
	return ib_poll_cq(cq, entries, wc);
}

int srpt_rs_ib_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return ib_req_notify_cq(cq, flags);
}

struct ib_qp *srpt_rs_ib_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *attr)
{
	return ib_create_qp(pd, attr);
}

int srpt_rs_ib_destroy_qp(struct ib_qp *qp)
{
	return ib_destroy_qp(qp);
}

struct ib_srq *srpt_rs_ib_create_srq(struct ib_pd *pd, struct ib_srq_init_attr *attr)
{
	return ib_create_srq(pd, attr);
}

int srpt_rs_ib_destroy_srq(struct ib_srq *srq)
{
	return ib_destroy_srq_user(srq, NULL);
}

int srpt_rs_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr)
{
	return ib_post_send(qp, wr, NULL);
}

int srpt_rs_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr)
{
	return ib_post_recv(qp, wr, NULL);
}

int srpt_rs_ib_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr)
{
	return ib_post_srq_recv(srq, wr, NULL);
}

void srpt_rs_rdma_destroy_ah(struct ib_ah *ah)
{
	rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
}

struct rdma_cm_id *srpt_rs_rdma_create_id(struct net *net, rdma_cm_event_handler handler,
					  void *context)
{
	return rdma_create_id(net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

/* Memory regions */

int srpt_rs_ib_dereg_mr(struct ib_mr *mr)
{
	return ib_dereg_mr(mr);
}

/* Makes @mr describe @len contiguous bytes at @buf, which are already mapped at @addr. */
int srpt_rs_ib_map_mr_range(struct ib_mr *mr, void *buf, u64 addr, u32 len)
{
	struct scatterlist sg;
	int mapped;

	sg_init_one(&sg, buf, len);
	sg_dma_address(&sg) = addr;
	sg_dma_len(&sg) = len;
	mapped = ib_map_mr_sg(mr, &sg, 1, NULL, PAGE_SIZE);
	if (mapped < 0)
		return mapped;
	return mapped == 1 && mr->length == len ? 0 : -EINVAL;
}

u32 srpt_rs_ib_renew_fast_reg_key(struct ib_mr *mr)
{
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->lkey));
	return mr->lkey;
}

/* Management datagrams */

struct ib_mad_agent *srpt_rs_ib_register_gsi_agent(struct ib_device *device, u32 port,
						   struct ib_mad_reg_req *request,
						   ib_mad_send_handler sent,
						   ib_mad_recv_handler received, void *context)
{
	return ib_register_mad_agent(device, port, IB_QPT_GSI, request, 0, sent, received, context,
				     0);
}

struct ib_mad_send_buf *srpt_rs_ib_create_device_mgmt_mad(struct ib_mad_agent *agent, u32 qpn,
							  u16 pkey_index)
{
	return ib_create_send_mad(agent, qpn, pkey_index, 0, IB_MGMT_DEVICE_HDR,
				  IB_MGMT_DEVICE_DATA, GFP_KERNEL, IB_MGMT_BASE_VERSION);
}

/* DMA */

u64 srpt_rs_ib_dma_map_single(struct ib_device *device, void *buf, size_t len,
			      enum dma_data_direction dir)
{
	return ib_dma_map_single(device, buf, len, dir);
}

int srpt_rs_ib_dma_mapping_error(struct ib_device *device, u64 addr)
{
	return ib_dma_mapping_error(device, addr);
}

void srpt_rs_ib_dma_unmap_single(struct ib_device *device, u64 addr, size_t len,
				 enum dma_data_direction dir)
{
	ib_dma_unmap_single(device, addr, len, dir);
}

size_t srpt_rs_ib_dma_max_mapping_size(struct ib_device *device)
{
	return ib_uses_virt_dma(device) ? SIZE_MAX : dma_max_mapping_size(device->dma_device);
}

bool srpt_rs_ib_dma_need_sync(struct ib_device *device, u64 addr)
{
	return !ib_uses_virt_dma(device) && dma_need_sync(device->dma_device, addr);
}

void srpt_rs_ib_dma_sync_single_for_cpu(struct ib_device *device, u64 addr, size_t len,
					enum dma_data_direction dir)
{
	ib_dma_sync_single_for_cpu(device, addr, len, dir);
}

void srpt_rs_ib_dma_sync_single_for_device(struct ib_device *device, u64 addr, size_t len,
					   enum dma_data_direction dir)
{
	ib_dma_sync_single_for_device(device, addr, len, dir);
}
