// SPDX-License-Identifier: GPL-2.0
/* The tracepoints, and functions through which Rust fires them. */

#include "bindings.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

void srpt_rs_trace_login(u32 channel, const u8 *peer, const u8 *initiator, const char *acl)
{
	trace_srpt_login(channel, peer, initiator, acl);
}

void srpt_rs_trace_refusal(const u8 *peer, const u8 *initiator, const char *reason, size_t len)
{
	trace_srpt_refusal(peer, initiator, reason, len);
}

void srpt_rs_trace_command(u32 channel, u64 tag, u64 lun, u8 opcode, u32 length)
{
	trace_srpt_command(channel, tag, lun, opcode, length);
}

void srpt_rs_trace_task_mgmt(u32 channel, u64 tag, u64 lun, const char *function, size_t len)
{
	trace_srpt_task_mgmt(channel, tag, lun, function, len);
}

void srpt_rs_trace_response(u32 channel, u64 tag, u8 status, u32 credits)
{
	trace_srpt_response(channel, tag, status, credits);
}

void srpt_rs_trace_disconnect(u32 channel, const char *reason, size_t len)
{
	trace_srpt_disconnect(channel, reason, len);
}
