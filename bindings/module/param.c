// SPDX-License-Identifier: GPL-2.0
/* The module's version and parameters. Rust's module! has no way to show either in sysfs. */

#include "bindings.h"

MODULE_VERSION(SRPT_VERSION);

struct srpt_rs_parameters srpt_rs_parameters = {
	.srp_max_req_size = 8276,
	.srpt_srq_size = 4095,
	.max_channels = 16384,
	.initiator_timeout = 60,
};

#define srpt_rs_param(name, type, perm, text)				\
	module_param_named(name, srpt_rs_parameters.name, type, perm);	\
	MODULE_PARM_DESC(name, text)

srpt_rs_param(srp_max_req_size, long, 0444, "Largest request in bytes (996..1048576)");
srpt_rs_param(srpt_srq_size, long, 0444, "Buffers in a shared receive queue (4..65535)");
srpt_rs_param(max_channels, long, 0444, "Channels on one port (1..1048576)");
srpt_rs_param(rdma_cm_port, long, 0444, "RDMA/CM port to listen on from the start (0: none)");

module_param_call(initiator_timeout, srpt_set_initiator_timeout, param_get_uint,
		  &srpt_rs_parameters.initiator_timeout, 0644);
MODULE_PARM_DESC(initiator_timeout,
		 "Seconds for which an idle initiator may be unreachable (0: for ever)");

static int guid_get(char *page, const struct kernel_param *kp)
{
	return sysfs_emit(page, "0x%016llx\n", READ_ONCE(*(u64 *)kp->arg));
}

module_param_call(srpt_service_guid, srpt_set_service_guid, guid_get,
		  &srpt_rs_parameters.srpt_service_guid, 0444);
MODULE_PARM_DESC(srpt_service_guid,
		 "The id_ext, ioc_guid and service_id of logins (0: the first device's node GUID)");
