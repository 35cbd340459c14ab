/* SPDX-License-Identifier: GPL-2.0 */
/* What Rust sees of C: the kernel's headers, and the C files in module/. */

#ifndef SRPT_RS_BINDINGS_H
#define SRPT_RS_BINDINGS_H

#include <linux/blkdev.h>
#include <linux/crc-t10dif.h>
#include <linux/dim.h>
#include <linux/if_arp.h>
#include <linux/inetdevice.h>
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <linux/sched/mm.h>
#include <linux/shrinker.h>
#include <net/addrconf.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_mad.h>
#include <rdma/rdma_cm.h>
#include <scsi/scsi_common.h>
#include <scsi/scsi_proto.h>
#include <target/target_core_base.h>
#include <target/target_core_backend.h>
#include <target/target_core_fabric.h>

/* LIO exports this, but declares it in a header that is not installed. */
struct se_dev_entry *target_nacl_find_deve(struct se_node_acl *nacl, u64 mapped_lun);

/* The numbers are wide and signed, so that it is Rust that refuses them and names the range. */
struct srpt_rs_parameters {
	long srp_max_req_size;
	long srpt_srq_size;
	long max_channels;
	long rdma_cm_port;
	u64 srpt_service_guid;
	unsigned int initiator_timeout;
};

extern struct srpt_rs_parameters srpt_rs_parameters;

/* These two are in module/param.rs. */
int srpt_set_initiator_timeout(const char *text, const struct kernel_param *kp);
int srpt_set_service_guid(const char *text, const struct kernel_param *kp);

void srpt_rs_trace_login(u32 channel, const u8 *peer, const u8 *initiator, const char *acl);
void srpt_rs_trace_refusal(const u8 *peer, const u8 *initiator, const char *reason, size_t len);
void srpt_rs_trace_command(u32 channel, u64 tag, u64 lun, u8 opcode, u32 length);
void srpt_rs_trace_task_mgmt(u32 channel, u64 tag, u64 lun, const char *function, size_t len);
void srpt_rs_trace_response(u32 channel, u64 tag, u8 status, u32 credits);
void srpt_rs_trace_disconnect(u32 channel, const char *reason, size_t len);

#endif /* SRPT_RS_BINDINGS_H */
