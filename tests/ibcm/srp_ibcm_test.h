/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The interface of /dev/srp_ibcm_test. Each open file is one IB/CM connection:
 * write() takes a command, read() gives an event, and close() destroys the CM ID.
 */
#ifndef SRP_IBCM_TEST_H
#define SRP_IBCM_TEST_H

#include <linux/types.h>

enum srp_ibcm_op {
	SRP_IBCM_SEND_REQ,
	SRP_IBCM_SEND_RTU,
	SRP_IBCM_SEND_DREQ,
};

/* Only SRP_IBCM_SEND_REQ uses more than @op. The path leads from GID 0 to itself. */
struct srp_ibcm_command {
	__u64 service_id;
	__u32 op;
	__u32 qp_num;
	__u32 psn;
	__u8 ack_timeout;
	__u8 mtu;
	__u8 reserved[2];
	__u8 netdev[16];
	__u8 login[64];
};

enum srp_ibcm_event_type {
	SRP_IBCM_GOT_REP,
	SRP_IBCM_GOT_REJ,
	SRP_IBCM_GOT_DREQ,
	SRP_IBCM_GOT_DREP,
	SRP_IBCM_TIMED_OUT,
};

struct srp_ibcm_event {
	__u32 type;
	__u32 qp_num;	/* REP */
	__u32 psn;	/* REP */
	__u32 reason;	/* REJ */
	__u8 private_data[64];
};

#endif
