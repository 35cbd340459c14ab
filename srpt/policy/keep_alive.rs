// SPDX-License-Identifier: GPL-2.0

//! When to probe a quiet initiator, and when to give up on it.
//!
//! A *probe* is a request on the queue pair. Only that shows that the connection is still there, but
//! on InfiniBand and RoCE it breaks the connection within seconds if the network is out. So it is sent
//! when a *ping*, which is a datagram, has just been answered, or when none has been for the whole
//! time-out.

/// What the caller of [`KeepAlive::tick`] has to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Wait,
    /// Send a ping, and a probe as soon as that is answered.
    Ping,
    Probe,
    GiveUp,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Quiet,
    Pinging,
    Probing,
}

/// What earlier calls of [`KeepAlive::tick`] have seen of one channel.
#[derive(Default)]
pub(crate) struct KeepAlive {
    completions: usize,
    phase: Phase,
    /// When the phase began, in seconds.
    since: u64,
}

impl KeepAlive {
    /// A change of `completions` shows that the initiator is there. With a `timeout` of zero, the
    /// result is always [`Action::Wait`].
    pub(crate) fn tick(
        &mut self,
        now: u64,
        completions: usize,
        timeout: u32,
        is_iwarp: bool,
    ) -> Action {
        let (waited, timeout) = (now.saturating_sub(self.since), u64::from(timeout));
        // iWARP has no datagrams, and TCP keeps a probe through an outage. But it doubles its pauses,
        // and so may take as long again to find that the outage is over.
        let for_probe = (timeout / 12).saturating_add(match is_iwarp {
            true => timeout.saturating_mul(2),
            false => 0,
        });
        let (action, phase) = match self.phase {
            _ if completions != self.completions || timeout == 0 => (Action::Wait, Phase::Quiet),
            Phase::Quiet if waited < timeout / 6 => return Action::Wait,
            Phase::Quiet if is_iwarp => (Action::Probe, Phase::Probing),
            Phase::Quiet => (Action::Ping, Phase::Pinging),
            Phase::Pinging if waited <= timeout => return Action::Ping,
            Phase::Pinging => (Action::Probe, Phase::Probing),
            Phase::Probing if waited <= for_probe => return Action::Wait,
            Phase::Probing => return Action::GiveUp,
        };
        *self = Self {
            completions,
            phase,
            since: now,
        };
        action
    }
}
