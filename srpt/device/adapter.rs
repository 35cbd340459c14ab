// SPDX-License-Identifier: GPL-2.0

//! An adapter with its ports, whether or not the hardware is there.

use kernel::{
    cpu::nr_cpu_ids,
    fmt,
    prelude::*,
    str::BStr,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use super::port::SrptPort;
use crate::{
    bindings::{
        kext::flex::{
            Element,
            Flex, //
        },
        rdma::{
            Device,
            PortAddress,
            Srq, //
        }, //
    },
    srpt::{
        nexus::CloseReason,
        proto::{
            limits::DeviceLimits,
            name::PortId, //
        },
        shared::Shared, //
    }, //
};

/// A device and its trailing array of ports, in one allocation.
pub(crate) type DeviceRef = Flex<SrptDevice, SrptPort>;
/// A port, and through it its device.
pub(crate) type PortRef = Element<SrptDevice, SrptPort>;

/// An adapter as the configuration knows it. This is plain memory, which stays for as long as a
/// target directory refers to it, and serves again if the adapter comes back.
#[pin_data]
pub(crate) struct SrptDevice {
    /// `None` while the adapter is gone.
    #[pin]
    hca: Mutex<Option<Hca>>,
    /// Whether it only holds the targets of one port that has not been seen.
    pub(crate) is_placeholder: bool,
    logins: Atomic<u32>,
}

/// The hardware behind a [`SrptDevice`].
#[derive(Clone)]
pub(crate) struct Hca {
    /// With the protection domain.
    pub(crate) device: Device,
    pub(crate) listens_for_ib_cm: bool,
    /// Exists while a port has `use_srq` set. Each channel holds on to the one it began with.
    srq: Option<Arc<Srq>>,
}

impl Hca {
    pub(crate) fn new(device: &Device, listens_for_ib_cm: bool) -> Self {
        Self {
            device: device.clone(),
            listens_for_ib_cm,
            srq: None,
        }
    }

    pub(crate) fn limits(&self) -> DeviceLimits {
        let attributes = self.device.attributes();
        DeviceLimits {
            max_qp_wr: attributes.max_qp_wr,
            max_cqe: attributes.max_cqe,
            max_send_sge: attributes.max_send_sge,
        }
    }

    pub(crate) fn srq_size(&self, shared: &Shared) -> u32 {
        shared
            .sizes
            .srq_size
            .min(self.device.attributes().max_srq_wr)
    }
}

impl SrptDevice {
    /// A device without hardware, whose ports have the given addresses.
    pub(crate) fn new(addresses: &[PortAddress]) -> Result<DeviceRef> {
        Self::with_ports(addresses, false)
    }

    /// A place for the targets of a port that is not there yet.
    pub(super) fn placeholder(gid: PortId) -> Result<DeviceRef> {
        let address = PortAddress {
            lid: 0,
            sm_lid: 0,
            gid: gid.to_bytes(),
        };
        Self::with_ports(&[address], true)
    }

    fn with_ports(addresses: &[PortAddress], is_placeholder: bool) -> Result<DeviceRef> {
        let header = try_pin_init!(Self {
            hca <- new_mutex!(None),
            is_placeholder,
            logins: Atomic::new(0),
        });
        Flex::new(header, addresses, SrptPort::new)
    }

    /// The hardware, or `ENODEV`. Its removal waits for the result to be dropped.
    pub(crate) fn hca(&self) -> Result<Hca> {
        self.hca.lock().clone().ok_or(ENODEV)
    }

    /// Puts the hardware in or takes it out, and returns what was there.
    pub(crate) fn replace_hca(&self, hca: Option<Hca>) -> Option<Hca> {
        core::mem::replace(&mut *self.hca.lock(), hca)
    }

    pub(crate) fn is_present(&self) -> bool {
        self.hca.lock().is_some()
    }

    pub(crate) fn name(&self) -> DeviceName {
        match self.hca() {
            Ok(hca) => DeviceName::Present(hca.device.name()),
            Err(_) if self.is_placeholder => DeviceName::Absent("waiting"),
            Err(_) => DeviceName::Absent("removed"),
        }
    }

    /// The shared receive queue, which is made if there is none.
    pub(crate) fn srq(&self, shared: &Shared) -> Result<Arc<Srq>> {
        let mut hca = self.hca.lock();
        let hca = (*hca).as_mut().ok_or(ENODEV)?;
        if let Some(srq) = &hca.srq {
            return Ok(srq.clone());
        }
        let size = Some(hca.srq_size(shared))
            .filter(|&size| size > 0)
            .ok_or(EOPNOTSUPP)?;
        let srq = Srq::new(&hca.device, &shared.request_caches, size)?;
        Ok(hca.srq.insert(srq).clone())
    }

    /// Lets go of the shared receive queue, unless a port still wants it.
    fn release_srq(this: &DeviceRef) {
        if let Some(hca) = &mut *this.hca.lock() {
            hca.srq
                .take_if(|_| !this.elements().iter().any(SrptPort::uses_srq));
        }
    }

    /// Spreads channels, and so their `io_work`, over the completion vectors.
    pub(crate) fn next_vector(&self, hca: &Hca) -> u32 {
        let vectors = hca.device.completion_vectors().min(nr_cpu_ids());
        self.logins
            .fetch_add(1, Relaxed)
            .checked_rem(vectors)
            .unwrap_or(0)
    }

    /// Whether `this` is gone, and an adapter with these addresses is the same one again.
    pub(crate) fn has_returned(this: &DeviceRef, addresses: &[PortAddress]) -> bool {
        let ports = this.elements();
        let is_same = |(port, address): (&SrptPort, &PortAddress)| {
            let (old, new) = (port.lock().gid, PortId::from_bytes(address.gid));
            // A port that comes up on InfiniBand does not know its subnet prefix yet. On iWARP
            // the low half of a GID is zero.
            old == new || (old.guid() == new.guid() && new.guid().0 != 0)
        };
        !(this.is_present() || this.is_placeholder)
            && ports.len() == addresses.len()
            && ports.iter().zip(addresses).any(is_same)
    }
}

/// A device's name at one moment.
#[derive(Clone, Copy)]
pub(crate) enum DeviceName {
    Present([u8; 64]),
    Absent(&'static str),
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Present(name) => name.split(|&byte| byte == 0).next().unwrap_or(name),
            Self::Absent(word) => word.as_bytes(),
        };
        fmt::Display::fmt(BStr::from_bytes(name), f)
    }
}

/// A port's name in messages, such as `mlx5_0/1`.
pub(crate) struct PortName(DeviceName, u32);

impl PortName {
    pub(crate) fn of(port: &PortRef) -> Self {
        Self(port.owner().name(), port.number)
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_fmt(fmt!("{}/{}", self.0, self.1))
    }
}

/// A change closes the port's channels, so that they come back with the new kind of queue.
pub(crate) fn set_use_srq(port: &PortRef, shared: &Shared, use_srq: bool) -> Result {
    let mut state = port.lock();
    let device = port.owner();
    match use_srq {
        _ if device.is_placeholder => (),
        true => drop(device.srq(shared)?),
        false => drop(device.hca()?),
    }
    if port.switch_srq(&mut state, use_srq) {
        state.close_channels(CloseReason::SrqChanged);
        SrptDevice::release_srq(device);
    }
    Ok(())
}
