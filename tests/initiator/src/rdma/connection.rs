// SPDX-License-Identifier: GPL-2.0

//! A connection whose every step is taken by the caller, so that it can stop at any of them.

use super::{
    ib_cm::IbCm,
    queue_pair::{Completion, QueuePair},
    rdma_cm::RdmaCm,
    readable, sys, Device,
};
use anyhow::Result;
use std::{net::SocketAddr, os::fd::RawFd, time::Instant};

/// Asks a peer that finds no receive buffer to try again after 41 ms.
const RNR_TIMER: u8 = 24;

/// How often a packet is resent. For rxe, seven would mean for ever.
pub(super) const RETRIES: u8 = 6;

/// How to reach the peer.
#[derive(Clone, Copy)]
pub enum Route {
    RdmaCm(SocketAddr),
    IbCm { service_id: u64 },
}

/// The RDMA READs that an end offers to have in progress. IB/CM always offers the default.
#[derive(Clone, Copy, Debug)]
pub struct ReadDepths {
    pub answers: u8,
    pub sends: u8,
}

impl Default for ReadDepths {
    fn default() -> Self {
        Self {
            answers: 4,
            sends: 0,
        }
    }
}

#[derive(Debug)]
pub enum CmEvent {
    Accepted(Vec<u8>),
    Rejected { reason: u32, data: Vec<u8> },
    Disconnected,
}

#[derive(Debug)]
pub enum Event {
    Cm(CmEvent),
    Sent,
    Received(Vec<u8>),
    /// A work request ended with this `ibv_wc_status`.
    Failed(u32),
}

/// One end of a connection manager. Dropping it destroys the CM ID.
pub(super) trait Manager {
    fn fd(&self) -> RawFd;
    /// Takes the event that made `fd` readable. `None` is one that needs no action.
    fn event(&mut self) -> Result<Option<CmEvent>>;
    /// The attributes and mask that take the QP to `state`, once the peer has accepted.
    fn qp_attributes(&self, state: sys::ibv_qp_state) -> Result<(sys::ibv_qp_attr, u32)>;
    fn establish(&mut self) -> Result<()>;
    fn disconnect(&mut self) -> Result<()>;
}

pub struct Connection {
    manager: Box<dyn Manager>,
    qp: QueuePair,
}

impl Connection {
    /// Sends the connection request. Each queue has `depth` entries, and both ends resend a
    /// packet after 4.096 µs << `ack_timeout`.
    pub fn request(
        device: &'static Device,
        route: Route,
        private_data: &[u8],
        depth: usize,
        ack_timeout: u8,
        read_depths: ReadDepths,
    ) -> Result<Self> {
        let qp = QueuePair::new(device, depth)?;
        let number = qp.number();
        let manager: Box<dyn Manager> = match route {
            Route::RdmaCm(address) => Box::new(RdmaCm::request(
                address,
                number,
                private_data,
                ack_timeout,
                read_depths,
            )?),
            Route::IbCm { service_id } => Box::new(IbCm::request(
                device,
                service_id,
                number,
                private_data,
                ack_timeout,
            )?),
        };
        Ok(Self { manager, qp })
    }

    /// Makes the QP ready to send. It cannot receive until [`Self::post_receives`].
    pub fn start(&mut self) -> Result<()> {
        for state in [sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS] {
            let (mut attributes, mask) = self.manager.qp_attributes(state)?;
            attributes.min_rnr_timer = RNR_TIMER;
            self.qp.modify(attributes, mask)?;
        }
        Ok(())
    }

    /// The RDMA READs that the peer said it may have in progress, when it accepted over RDMA/CM.
    pub fn peer_read_depth(&self) -> Result<u8> {
        let (attributes, _) = self.manager.qp_attributes(sys::IBV_QPS_RTR)?;
        Ok(attributes.max_dest_rd_atomic)
    }

    pub fn post_receives(&mut self) -> Result<()> {
        self.qp.post_receives()
    }

    /// Sends the RTU.
    pub fn establish(&mut self) -> Result<()> {
        self.manager.establish()
    }

    /// Sends a DREQ.
    pub fn disconnect(&mut self) -> Result<()> {
        self.manager.disconnect()
    }

    /// Stops answering packets without a word to the peer, like a host that has lost power.
    pub fn vanish(&mut self) -> Result<()> {
        let attributes = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_ERR,
            ..Default::default()
        };
        self.qp.modify(attributes, sys::IBV_QP_STATE)
    }

    /// Posts `message`, or returns false if an [`Event::Sent`] has to come first.
    pub fn try_send(&mut self, message: &[u8]) -> Result<bool> {
        self.qp.try_send(message)
    }

    /// The number of messages that the peer's device has not acknowledged.
    pub fn sends_in_flight(&self) -> usize {
        self.qp.sends_in_flight()
    }

    /// Waits for the next event. Completions come before events of the connection manager.
    pub fn event(&mut self, deadline: Instant) -> Result<Option<Event>> {
        let mut armed = false;
        loop {
            match self.qp.poll()? {
                Some(Completion::Sent) => return Ok(Some(Event::Sent)),
                Some(Completion::Received(message)) => return Ok(Some(Event::Received(message))),
                Some(Completion::Failed(status)) => return Ok(Some(Event::Failed(status))),
                None if armed => {}
                None => {
                    self.qp.arm()?;
                    armed = true;
                    continue;
                }
            }
            let timeout = deadline.saturating_duration_since(Instant::now());
            match readable([self.qp.fd(), self.manager.fd()], timeout)? {
                [true, _] => {
                    self.qp.acknowledge()?;
                    armed = false;
                }
                [_, true] => {
                    if let Some(event) = self.manager.event()? {
                        return Ok(Some(Event::Cm(event)));
                    }
                }
                _ => return Ok(None),
            }
        }
    }
}
