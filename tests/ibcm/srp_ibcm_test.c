// SPDX-License-Identifier: GPL-2.0
/*
 * The kernel half of the test initiator: IB/CM connections from a port to itself.
 *
 * User space cannot use IB/CM, because ib_cm consumes the replies. This module
 * makes up the path record and exchanges the CM messages for a queue pair of
 * srp-initiator, whose cases thus run over both connection managers. On RoCE it
 * serves to show that nobody listens.
 */

#include <linux/kfifo.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>

#include "srp_ibcm_test.h"

#define PORT			1
#define RDMA_READS		4
#define RETRIES			6	/* For rxe, 7 would mean for ever. */
#define RNR_RETRIES		7
#define CM_RETRIES		15
#define CM_RESPONSE_TIMEOUT	20	/* 4.096 us << 20, about 4 s */

struct connection {
	struct mutex lock;	/* Serializes commands, and readers of @events. */
	struct ib_device *device;
	struct ib_cm_id *id;
	wait_queue_head_t wait;
	DECLARE_KFIFO(events, struct srp_ibcm_event, 4);
};

static int handle_event(struct ib_cm_id *id, const struct ib_cm_event *cm_event)
{
	struct connection *conn = id->context;
	struct srp_ibcm_event event = {};

	switch (cm_event->event) {
	case IB_CM_REP_RECEIVED:
		event.type = SRP_IBCM_GOT_REP;
		event.qp_num = cm_event->param.rep_rcvd.remote_qpn;
		event.psn = cm_event->param.rep_rcvd.starting_psn;
		/* Stops the target's retries, so that a test can withhold the RTU. */
		ib_prepare_cm_mra(id);
		break;
	case IB_CM_REJ_RECEIVED:
		event.type = SRP_IBCM_GOT_REJ;
		event.reason = cm_event->param.rej_rcvd.reason;
		break;
	case IB_CM_DREQ_RECEIVED:
		event.type = SRP_IBCM_GOT_DREQ;
		ib_send_cm_drep(id, NULL, 0);
		break;
	case IB_CM_DREP_RECEIVED:
		event.type = SRP_IBCM_GOT_DREP;
		break;
	case IB_CM_REQ_ERROR:
	case IB_CM_DREQ_ERROR:
		event.type = SRP_IBCM_TIMED_OUT;
		break;
	default:
		return 0;
	}
	if (event.type == SRP_IBCM_GOT_REP || event.type == SRP_IBCM_GOT_REJ)
		memcpy(event.private_data, cm_event->private_data, sizeof(event.private_data));

	WARN_ON_ONCE(!kfifo_put(&conn->events, event));
	wake_up_interruptible(&conn->wait);
	return 0;
}

static int create_id(struct connection *conn, const char *netdev)
{
	struct net_device *ndev = dev_get_by_name(&init_net, netdev);
	struct ib_device *device;
	struct ib_cm_id *id;

	if (!ndev)
		return -ENODEV;
	device = ib_device_get_by_netdev(ndev, RDMA_DRIVER_UNKNOWN);
	dev_put(ndev);
	if (!device)
		return -ENODEV;

	id = ib_create_cm_id(device, handle_event, conn);
	if (IS_ERR(id)) {
		ib_device_put(device);
		return PTR_ERR(id);
	}
	conn->device = device;
	conn->id = id;
	return 0;
}

static int set_addresses(struct sa_path_rec *path, const struct ib_gid_attr *gid)
{
	struct ib_port_attr port;
	int ret;

	path->sgid = gid->gid;
	path->dgid = gid->gid;
	if (rdma_protocol_roce(gid->device, PORT)) {
		path->rec_type = sa_conv_gid_to_pathrec_type(gid->gid_type);
		return rdma_read_gid_l2_fields(gid, NULL, path->roce.dmac);
	}

	ret = ib_query_port(gid->device, PORT, &port);
	if (ret)
		return ret;
	path->rec_type = SA_PATH_REC_TYPE_IB;
	sa_path_set_slid(path, port.lid);
	sa_path_set_dlid(path, port.lid);
	return 0;
}

static int send_req(struct connection *conn, const struct srp_ibcm_command *command)
{
	struct sa_path_rec path = {
		.hop_limit = 1,
		.reversible = 1,
		.pkey = cpu_to_be16(IB_DEFAULT_PKEY_FULL),
		.mtu = command->mtu,
		.packet_life_time = command->ack_timeout - 1,
	};
	struct ib_cm_req_param req = {
		.primary_path = &path,
		.service_id = cpu_to_be64(command->service_id),
		.qp_num = command->qp_num,
		.qp_type = IB_QPT_RC,
		.starting_psn = command->psn,
		.private_data = command->login,
		.private_data_len = sizeof(command->login),
		.responder_resources = RDMA_READS,
		.remote_cm_response_timeout = CM_RESPONSE_TIMEOUT,
		.local_cm_response_timeout = CM_RESPONSE_TIMEOUT,
		.flow_control = 1,
		.retry_count = RETRIES,
		.rnr_retry_count = RNR_RETRIES,
		.max_cm_retries = CM_RETRIES,
	};
	const struct ib_gid_attr *gid;
	int ret;

	if (conn->id || !memchr(command->netdev, 0, sizeof(command->netdev)))
		return -EINVAL;
	ret = create_id(conn, command->netdev);
	if (ret)
		return ret;

	gid = rdma_get_gid_attr(conn->device, PORT, 0);
	if (IS_ERR(gid))
		return PTR_ERR(gid);
	req.ppath_sgid_attr = gid;
	ret = set_addresses(&path, gid) ?: ib_send_cm_req(conn->id, &req);
	rdma_put_gid_attr(gid);
	return ret;
}

static int execute(struct connection *conn, const struct srp_ibcm_command *command)
{
	guard(mutex)(&conn->lock);

	switch (command->op) {
	case SRP_IBCM_SEND_REQ:
		return send_req(conn, command);
	case SRP_IBCM_SEND_RTU:
		return conn->id ? ib_send_cm_rtu(conn->id, NULL, 0) : -ENOTCONN;
	case SRP_IBCM_SEND_DREQ:
		return conn->id ? ib_send_cm_dreq(conn->id, NULL, 0) : -ENOTCONN;
	default:
		return -EINVAL;
	}
}

static ssize_t connection_write(struct file *file, const char __user *buf, size_t len,
				loff_t *pos)
{
	struct srp_ibcm_command command;

	if (len != sizeof(command))
		return -EINVAL;
	if (copy_from_user(&command, buf, len))
		return -EFAULT;
	return execute(file->private_data, &command) ?: len;
}

static ssize_t connection_read(struct file *file, char __user *buf, size_t len, loff_t *pos)
{
	struct connection *conn = file->private_data;
	struct srp_ibcm_event event;

	if (len != sizeof(event))
		return -EINVAL;
	scoped_guard(mutex, &conn->lock)
		if (!kfifo_get(&conn->events, &event))
			return -EAGAIN;
	return copy_to_user(buf, &event, len) ? -EFAULT : len;
}

static __poll_t connection_poll(struct file *file, poll_table *table)
{
	struct connection *conn = file->private_data;

	poll_wait(file, &conn->wait, table);
	return kfifo_is_empty(&conn->events) ? 0 : EPOLLIN | EPOLLRDNORM;
}

static int connection_open(struct inode *inode, struct file *file)
{
	struct connection *conn = kzalloc_obj(*conn);

	if (!conn)
		return -ENOMEM;
	mutex_init(&conn->lock);
	init_waitqueue_head(&conn->wait);
	INIT_KFIFO(conn->events);
	file->private_data = conn;
	return stream_open(inode, file);
}

static int connection_release(struct inode *inode, struct file *file)
{
	struct connection *conn = file->private_data;

	if (conn->id) {
		ib_destroy_cm_id(conn->id);
		ib_device_put(conn->device);
	}
	kfree(conn);
	return 0;
}

static const struct file_operations connection_fops = {
	.owner = THIS_MODULE,
	.open = connection_open,
	.release = connection_release,
	.read = connection_read,
	.write = connection_write,
	.poll = connection_poll,
};

static struct miscdevice srp_ibcm_test = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &connection_fops,
};
module_misc_device(srp_ibcm_test);

MODULE_DESCRIPTION("IB/CM for the SRP test initiator");
MODULE_LICENSE("GPL");
