// SPDX-License-Identifier: GPL-2.0

//! What a fabric driver implements, and how LIO's callbacks find it.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

use kernel::{
    prelude::*,
    str::CString,
    sync::Arc,
    types::Opaque, //
};

use super::{
    backend::SeDeviceId,
    disk::Caching,
    tpg::{
        Registrant,
        Tpg, //
    }, //
};
use crate::bindings::{
    kext::hook::Singleton,
    raw, //
};

/// A fabric driver.
pub(crate) trait Fabric: Send + Sync + Sized + 'static {
    /// The name of its directory, which saved reservations and ALUA state refer to.
    const NAME: &'static CStr;
    /// The protocol identifier that SPC gives its transport.
    const PROTOCOL: u8;
    /// The tag of all its TPGs, which saved reservations refer to.
    const TPG_TAG: u16;

    /// Dropped when its directory is removed.
    type Wwn: Wwn;

    /// Makes a target directory. LIO turns any error into `EINVAL`.
    fn make_wwn(this: &Arc<Self>, name: &CStr) -> Result<Self::Wwn>;

    /// Called for each new LUN. No other has the number `lun` until it is removed.
    fn add_lun(&self, lun: usize, backend: SeDeviceId, caching: Caching, blocks: u64) -> Result;

    /// Called when a new LUN could not be set up. LIO links it all the same.
    fn report_lun(error: Error);

    /// Called with the ID of its backend when a LUN has gone, and all its commands have ended.
    fn remove_lun(&self, lun: usize, backend: usize);

    /// Passes the full status descriptor of `registrant` to `out`. Called under a spin lock.
    fn describe(registrant: &Registrant<'_>, out: &mut dyn FnMut(&[u8]));
}

/// A target directory.
pub(crate) trait Wwn: Send + Sync + 'static {
    /// The name of the SCSI target port.
    fn port_name(&self) -> Result<CString>;

    fn add_tpg(&self, tpg: Arc<Tpg>) -> Result;

    fn remove_tpg(&self, tpg: &Tpg);

    /// Called when the `enable` file of any of its TPGs changes.
    fn enable(&self, enable: bool);

    /// May refuse a new ACL, which is among those of `tpg` already.
    fn check_acl(&self, tpg: &Tpg, name: &CStr) -> Result;
}

/// Several callbacks get no context, so a module can have one fabric.
pub(super) static FABRIC: Singleton = Singleton::new();

/// # Safety
///
/// The caller is a callback of the registered fabric `F`, and outlives `'a`.
pub(super) unsafe fn instance<'a, F: Fabric>() -> &'a Arc<F> {
    // SAFETY: `Registration` keeps an `Installed<F>` of `FABRIC` for as long as `F` is registered.
    unsafe { FABRIC.get() }
}

#[repr(C)]
pub(super) struct WwnEntry<F: Fabric> {
    pub(super) wwn: Opaque<raw::se_wwn>,
    pub(super) data: F::Wwn,
}

/// # Safety
///
/// `tpg` is a TPG of the fabric `F`, and keeps its directory for `'a`.
pub(super) unsafe fn wwn_of<'a, F: Fabric>(tpg: *mut raw::se_portal_group) -> &'a F::Wwn {
    // SAFETY: `se_tpg_wwn` is the first field of the `WwnEntry<F>` of the parent directory.
    unsafe { &(*(*tpg).se_tpg_wwn.cast::<WwnEntry<F>>()).data }
}
