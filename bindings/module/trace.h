/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM srpt

#if !defined(SRPT_RS_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define SRPT_RS_TRACE_H

#include <linux/tracepoint.h>

TRACE_EVENT(srpt_login,
	TP_PROTO(u32 channel, const u8 *peer, const u8 *initiator, const char *acl),
	TP_ARGS(channel, peer, initiator, acl),
	TP_STRUCT__entry(
		__field(u32, channel)
		__array(u8, peer, 16)
		__array(u8, initiator, 16)
		__string(acl, acl)
	),
	TP_fast_assign(
		__entry->channel = channel;
		memcpy(__entry->peer, peer, 16);
		memcpy(__entry->initiator, initiator, 16);
		__assign_str(acl);
	),
	TP_printk("channel=%u peer=%pI6c initiator=0x%s acl=%s", __entry->channel, __entry->peer,
		  __print_hex_str(__entry->initiator, 16), __get_str(acl))
);

TRACE_EVENT(srpt_refusal,
	TP_PROTO(const u8 *peer, const u8 *initiator, const char *reason, size_t len),
	TP_ARGS(peer, initiator, reason, len),
	TP_STRUCT__entry(
		__array(u8, peer, 16)
		__array(u8, initiator, 16)
		__string_len(reason, reason, len)
	),
	TP_fast_assign(
		memcpy(__entry->peer, peer, 16);
		memcpy(__entry->initiator, initiator, 16);
		__assign_str(reason);
	),
	TP_printk("peer=%pI6c initiator=0x%s reason=%s", __entry->peer,
		  __print_hex_str(__entry->initiator, 16), __get_str(reason))
);

TRACE_EVENT(srpt_command,
	TP_PROTO(u32 channel, u64 tag, u64 lun, u8 opcode, u32 length),
	TP_ARGS(channel, tag, lun, opcode, length),
	TP_STRUCT__entry(
		__field(u64, tag)
		__field(u64, lun)
		__field(u32, channel)
		__field(u32, length)
		__field(u8, opcode)
	),
	TP_fast_assign(
		__entry->tag = tag;
		__entry->lun = lun;
		__entry->channel = channel;
		__entry->length = length;
		__entry->opcode = opcode;
	),
	TP_printk("channel=%u tag=%#llx lun=%llu opcode=0x%02x length=%u", __entry->channel,
		  __entry->tag, __entry->lun, __entry->opcode, __entry->length)
);

TRACE_EVENT(srpt_task_mgmt,
	TP_PROTO(u32 channel, u64 tag, u64 lun, const char *function, size_t len),
	TP_ARGS(channel, tag, lun, function, len),
	TP_STRUCT__entry(
		__field(u64, tag)
		__field(u64, lun)
		__field(u32, channel)
		__string_len(function, function, len)
	),
	TP_fast_assign(
		__entry->tag = tag;
		__entry->lun = lun;
		__entry->channel = channel;
		__assign_str(function);
	),
	TP_printk("channel=%u tag=%#llx lun=%llu function=%s", __entry->channel, __entry->tag,
		  __entry->lun, __get_str(function))
);

TRACE_EVENT(srpt_response,
	TP_PROTO(u32 channel, u64 tag, u8 status, u32 credits),
	TP_ARGS(channel, tag, status, credits),
	TP_STRUCT__entry(
		__field(u64, tag)
		__field(u32, channel)
		__field(u32, credits)
		__field(u8, status)
	),
	TP_fast_assign(
		__entry->tag = tag;
		__entry->channel = channel;
		__entry->credits = credits;
		__entry->status = status;
	),
	TP_printk("channel=%u tag=%#llx status=0x%02x credits=%u", __entry->channel, __entry->tag,
		  __entry->status, __entry->credits)
);

TRACE_EVENT(srpt_disconnect,
	TP_PROTO(u32 channel, const char *reason, size_t len),
	TP_ARGS(channel, reason, len),
	TP_STRUCT__entry(
		__field(u32, channel)
		__string_len(reason, reason, len)
	),
	TP_fast_assign(
		__entry->channel = channel;
		__assign_str(reason);
	),
	TP_printk("channel=%u reason=%s", __entry->channel, __get_str(reason))
);

#endif /* SRPT_RS_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH module
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
