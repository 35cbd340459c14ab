// SPDX-License-Identifier: GPL-2.0

//! IB/CM from a port to itself, through the `srp_ibcm_test` module.

use super::{
    connection::{Manager, RETRIES},
    device::PORT,
    sys, CmEvent, Device,
};
use anyhow::{bail, Context, Result};
use std::{
    fs::File,
    io::{Read, Write},
    mem,
    os::fd::{AsRawFd, RawFd},
};

/// Fits an interface with any MTU from 1500 up.
const MTU: sys::ibv_mtu = sys::IBV_MTU_1024;
/// Not zero, so that a target that ignored it would be noticed.
const FIRST_PSN: u32 = 0x12_3456;

pub(super) struct IbCm {
    file: File,
    lid: u16,
    ack_timeout: u8,
    reply: sys::srp_ibcm_event,
}

impl IbCm {
    pub fn request(
        device: &Device,
        service_id: u64,
        qp_num: u32,
        data: &[u8],
        ack_timeout: u8,
    ) -> Result<Self> {
        let path = "/dev/srp_ibcm_test";
        let file = File::options().read(true).write(true).open(path);
        let lid = device.attribute(&format!("ports/{PORT}/lid"))?;
        let mut this = Self {
            file: file.context(path)?,
            lid: u16::from_str_radix(lid.trim_start_matches("0x"), 16)?,
            ack_timeout,
            reply: Default::default(),
        };
        let mut command = sys::srp_ibcm_command {
            service_id,
            qp_num,
            psn: FIRST_PSN,
            ack_timeout,
            mtu: MTU as u8,
            ..Default::default()
        };
        let netdev = device.attribute("parent")?;
        command.netdev[..netdev.len()].copy_from_slice(netdev.as_bytes());
        command.login[..data.len()].copy_from_slice(data);
        this.send(sys::SRP_IBCM_SEND_REQ, command)?;
        Ok(this)
    }

    fn send(&mut self, op: sys::srp_ibcm_op, command: sys::srp_ibcm_command) -> Result<()> {
        let command = sys::srp_ibcm_command { op, ..command };
        // SAFETY: The structure holds only integers, and has no padding.
        let bytes: [u8; size_of::<sys::srp_ibcm_command>()] = unsafe { mem::transmute(command) };
        self.file.write_all(&bytes).context("IB/CM command")
    }
}

impl Manager for IbCm {
    fn fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    fn event(&mut self) -> Result<Option<CmEvent>> {
        let mut bytes = [0; size_of::<sys::srp_ibcm_event>()];
        self.file.read_exact(&mut bytes).context("IB/CM event")?;
        // SAFETY: The structure holds only integers.
        let event: sys::srp_ibcm_event = unsafe { mem::transmute(bytes) };
        let data = event.private_data.to_vec();
        Ok(Some(match event.type_ {
            sys::SRP_IBCM_GOT_REP => {
                self.reply = event;
                CmEvent::Accepted(data)
            }
            sys::SRP_IBCM_GOT_REJ => CmEvent::Rejected {
                reason: event.reason,
                data,
            },
            sys::SRP_IBCM_GOT_DREQ | sys::SRP_IBCM_GOT_DREP => CmEvent::Disconnected,
            _ => bail!("an IB/CM message got no answer"),
        }))
    }

    fn qp_attributes(&self, qp_state: sys::ibv_qp_state) -> Result<(sys::ibv_qp_attr, u32)> {
        let mut attributes = sys::ibv_qp_attr {
            qp_state,
            port_num: PORT,
            qp_access_flags: sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE,
            path_mtu: MTU,
            dest_qp_num: self.reply.qp_num,
            rq_psn: FIRST_PSN,
            sq_psn: self.reply.psn,
            max_dest_rd_atomic: 4,
            timeout: self.ack_timeout,
            retry_cnt: RETRIES,
            rnr_retry: 7,
            ..Default::default()
        };
        attributes.ah_attr.port_num = PORT;
        attributes.ah_attr.dlid = self.lid;
        let mask = match qp_state {
            sys::IBV_QPS_INIT => {
                sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS
            }
            sys::IBV_QPS_RTR => {
                (sys::IBV_QP_AV | sys::IBV_QP_PATH_MTU | sys::IBV_QP_DEST_QPN | sys::IBV_QP_RQ_PSN)
                    | (sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER)
            }
            _ => {
                (sys::IBV_QP_SQ_PSN | sys::IBV_QP_MAX_QP_RD_ATOMIC)
                    | (sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT | sys::IBV_QP_RNR_RETRY)
            }
        };
        Ok((attributes, sys::IBV_QP_STATE | mask))
    }

    fn establish(&mut self) -> Result<()> {
        self.send(sys::SRP_IBCM_SEND_RTU, Default::default())
    }

    fn disconnect(&mut self) -> Result<()> {
        self.send(sys::SRP_IBCM_SEND_DREQ, Default::default())
    }
}
