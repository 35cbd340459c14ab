/* SPDX-License-Identifier: GPL-2.0 */

#include <poll.h>
#include <infiniband/umad.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "../../../ibcm/srp_ibcm_test.h"
