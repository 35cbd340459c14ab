// SPDX-License-Identifier: GPL-2.0

//! Port addresses: LIDs, GIDs, P_Keys and IP addresses.
//!
//! C header: [`include/rdma/ib_cache.h`](srctree/include/rdma/ib_cache.h)

use core::net::Ipv6Addr;

use kernel::{
    error::to_result,
    prelude::*, //
};

use super::device::Device;
use crate::bindings::{
    kext::net::Net,
    raw, //
};

/// An IPoIB link address: flags and a QP number, the subnet prefix, and the port's GUID.
type LinkAddress = [u8; 20];

/// The addresses of a port on its fabric.
#[derive(Clone, Copy)]
pub(crate) struct PortAddress {
    pub(crate) lid: u32,
    pub(crate) sm_lid: u32,
    pub(crate) gid: [u8; 16],
}

/// # Safety
///
/// `visit` must point to an `F` that nothing else uses, `link` to 20 bytes, and `address` to 16.
unsafe extern "C" fn call<F: FnMut(&LinkAddress, Ipv6Addr)>(
    visit: *mut c_void,
    link: *const u8,
    address: *const u8,
) {
    // SAFETY: The caller guarantees the sizes of `link` and `address`. A race only garbles `link`.
    let (link, address) = unsafe {
        (
            link.cast::<LinkAddress>().read_volatile(),
            address.cast::<[u8; 16]>().read(),
        )
    };
    // SAFETY: The caller guarantees that `visit` points to an `F` that nothing else uses.
    unsafe { (*visit.cast::<F>())(&link, address.into()) }
}

/// Returns `visit` as a C callback and its context, valid for as long as `visit` is borrowed.
fn visitor<F: FnMut(&LinkAddress, Ipv6Addr)>(visit: &mut F) -> (raw::address_visitor, *mut c_void) {
    (Some(call::<F>), core::ptr::from_mut(visit).cast())
}

impl Device {
    fn port_attributes(&self, port: u32) -> Result<raw::ib_port_attr> {
        let mut attr = pin_init::zeroed();
        // SAFETY: By the type invariants, `self` is usable. `ib_query_port()` checks `port`.
        to_result(unsafe { raw::ib_query_port(self.as_ptr(), port, &mut attr) })?;
        Ok(attr)
    }

    fn gid(&self, port: u32, index: c_int) -> Result<[u8; 16]> {
        let mut gid = raw::ib_gid { raw: [0; 16] };
        // SAFETY: By the type invariants, `self` is usable. `rdma_query_gid()` checks both numbers.
        to_result(unsafe { raw::rdma_query_gid(self.as_ptr(), port, index, &mut gid) })?;
        // SAFETY: Any bits are valid for `ib_gid::raw`.
        Ok(unsafe { gid.raw })
    }

    pub(crate) fn port_address(&self, port: u32) -> Result<PortAddress> {
        let attr = self.port_attributes(port)?;
        Ok(PortAddress {
            lid: attr.lid,
            sm_lid: attr.sm_lid,
            gid: self.gid(port, 0)?,
        })
    }

    /// Returns the entries of a port's P_Key table, the empty ones too.
    pub(crate) fn pkeys(&self, port: u32) -> impl Iterator<Item = u16> + '_ {
        (0..=u16::MAX).map_while(move |index| {
            let mut pkey = 0;
            // SAFETY: A `Device` is usable, and `ib_get_cached_pkey()` checks `port` and `index`.
            let result =
                unsafe { raw::ib_get_cached_pkey(self.as_ptr(), port, index.into(), &mut pkey) };
            (result == 0).then_some(pkey)
        })
    }

    /// Calls `visit`, which must not sleep, with the IP addresses of a port. IPv4 ones are in their
    /// mapped form. An address may come more than once. On InfiniBand, they are those of IPoIB in
    /// the caller's network namespace.
    pub(crate) fn ip_addresses(&self, port: u32, mut visit: impl FnMut(Ipv6Addr)) -> Result {
        if self.is_roce(port) {
            // The GID table also has the addresses of VLANs and bonds on top of the interface.
            (0..self.port_attributes(port)?.gid_tbl_len)
                .filter_map(|index| self.gid(port, index).ok())
                .for_each(|gid| visit(gid.into()));
        } else if self.is_iwarp(port) {
            let mut any = |_: &LinkAddress, address| visit(address);
            let (call, context) = visitor(&mut any);
            // SAFETY: A `Device` is usable. `visit_port_addresses()` does not keep `context`.
            unsafe { raw::visit_port_addresses(self.as_ptr(), port, call, context) };
        } else if let (true, Some(net)) = (self.is_infiniband(port), Net::current()) {
            // The interfaces of partitions, and a bond, have the port's GUID too.
            let gid = self.gid(port, 0)?;
            let mut ours = |link: &LinkAddress, address| {
                if link.last_chunk::<8>() == gid.last_chunk() {
                    visit(address);
                }
            };
            let (call, context) = visitor(&mut ours);
            // SAFETY: `net` holds a reference. `visit_ipoib_addresses()` does not keep `context`.
            unsafe { raw::visit_ipoib_addresses(net.as_ptr(), call, context) };
        }
        Ok(())
    }
}
