// SPDX-License-Identifier: GPL-2.0

//! What a peer may ask for, and how large a channel's queues are on a given device.

/// Bytes that one command may transfer.
pub(crate) const MAX_TRANSFER: u32 = 64 << 20;
/// Memory descriptors in one command.
pub(crate) const MAX_DESCRIPTORS: u32 = 4096;
/// Logins on one port that were accepted but are not yet established.
pub(crate) const MAX_LOGINS: usize = 128;
/// Hosts under the group ACLs of one TPG that are logged in, or have a reservation key.
pub(crate) const MAX_MEMBERS: usize = 4096;
/// ACLs and tags that have a limit.
pub(crate) const MAX_LIMITS: usize = 4096;
/// Seconds that an accepted login has to become established.
pub(crate) const LOGIN_SECONDS: u64 = 30;
/// Requests that a channel may have outstanding.
pub(crate) const MAX_CREDITS: u32 = 128;
/// RDMA READs that a channel has on the wire at once, in each direction.
pub(crate) const READ_DEPTH: u8 = 4;

/// One RDMA WRITE and one response for each credit. Larger transfers wait for room.
const MAX_SENDS: u32 = 2 * MAX_CREDITS;
/// The smallest send queue that fits a registered RDMA READ beside an unsignalled request.
const MIN_SENDS: u32 = 4;
/// With [`READ_DEPTH`], this keeps 256 KiB of a write on the wire when its buffer is single pages.
const MAX_SGES: u32 = 16;
/// Receive buffers beyond the credits, so that they can be reposted in batches.
const SPARE_RECEIVES: u32 = 7;

/// What an adapter reports in `struct ib_device_attr`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceLimits {
    pub(crate) max_qp_wr: u32,
    pub(crate) max_cqe: u32,
    pub(crate) max_send_sge: u32,
}

/// The sizes of one channel's queues.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct QueueSizes {
    pub(crate) credits: u32,
    /// Receive buffers of the channel's own. Zero with a shared receive queue.
    pub(crate) receives: u32,
    pub(crate) sends: u32,
    pub(crate) send_sges: u32,
    pub(crate) completions: u32,
}

impl DeviceLimits {
    /// The credits that a channel with a receive queue of its own starts with.
    pub(crate) fn credits(&self) -> u32 {
        MAX_CREDITS.min(self.max_qp_wr).min(self.max_cqe / 2)
    }

    /// Fits the `srp_sq_size` attribute to the device, or finds the device too small to serve.
    ///
    /// `srq_size` is the size of the shared receive queue, if the channel is to use one.
    pub(crate) fn fit(&self, srp_sq_size: u32, srq_size: Option<u32>) -> Option<QueueSizes> {
        // A request that finds no buffer is sent again only after more than half a second.
        let credits = self.credits().min(srq_size.unwrap_or(u32::MAX));
        let sends = srp_sq_size
            .min(MAX_SENDS)
            .min(self.max_qp_wr)
            .min(self.max_cqe / 2);
        let send_sges = self.max_send_sge.min(MAX_SGES);
        if sends < MIN_SENDS || send_sges == 0 {
            return None;
        }

        // A peer that ignores its credits can use every buffer of a shared queue. They return to
        // that queue only if their completions fit.
        let incoming = srq_size
            .unwrap_or(credits.saturating_add(SPARE_RECEIVES).min(self.max_qp_wr))
            .min(self.max_cqe.saturating_sub(sends));

        Some(QueueSizes {
            credits,
            receives: if srq_size.is_some() { 0 } else { incoming },
            sends,
            send_sges,
            completions: sends.saturating_add(incoming),
        })
    }
}
