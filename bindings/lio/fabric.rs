// SPDX-License-Identifier: GPL-2.0

//! `struct target_core_fabric_ops`, and the directories that LIO has a fabric make.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

use core::ptr;

use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    },
    types::Opaque, //
};

use super::{
    attribute::Attributes,
    backend::SeDeviceId,
    disk::Disk,
    dynamic,
    header,
    mapping,
    owner::{
        instance,
        wwn_of,
        Fabric,
        Wwn,
        WwnEntry,
        FABRIC, //
    },
    quirks,
    session,
    tpg::{
        acl_name,
        Tpg, //
    }, //
};
use crate::bindings::{
    kext::hook::Installed,
    raw, //
};

/// All of a module but its fabric.
pub(crate) trait FabricOwner: Send + Sync + Sized {
    type Fabric: Fabric;

    fn start() -> Result<Self>;
    fn fabric(&self) -> Arc<Self::Fabric>;
    fn attributes() -> Result<Attributes<Self::Fabric>>;
}

/// A module with a fabric, as the `type` of `module!`.
///
/// LIO stops the kernel with `BUG()` if a fabric is unregistered while it has a directory. Such a
/// directory holds a reference to the module. So the registration is the last step of the start
/// that can fail, and it is a private part of the value that the module's exit drops.
///
/// [`kernel::Module::init`] is safe to call, so nobody but the kernel may get a value from it. Only
/// its first call succeeds, and only the module's own type has it:
///
/// ```compile_fail,E0277
/// use crate::bindings::lio::{FabricModule, FabricOwner};
///
/// fn start<M: FabricOwner>(module: &'static ThisModule) -> Result<FabricModule<M>> {
///     kernel::Module::init(module)
/// }
/// ```
pub(crate) struct FabricModule<M: FabricOwner> {
    _registration: Registration<M::Fabric>,
    _owner: M,
}

mod private {
    pub(crate) trait IsLocalModule {}
    impl IsLocalModule for crate::LocalModule {}
}

impl<M: FabricOwner> kernel::Module for FabricModule<M>
where
    Self: private::IsLocalModule,
{
    fn init(_: &'static ThisModule) -> Result<Self> {
        static HAS_STARTED: AtomicFlag = AtomicFlag::new(false);

        if HAS_STARTED.xchg(true, Relaxed) {
            return Err(EEXIST);
        }
        let owner = M::start()?;
        Ok(Self {
            _registration: Registration::new(owner.fabric(), M::attributes()?)?,
            _owner: owner,
        })
    }
}

/// A registered fabric.
///
/// # Invariants
///
/// `ops` is registered, and refers to `_attributes`.
struct Registration<F: Fabric> {
    ops: raw::target_core_fabric_ops,
    _attributes: Attributes<F>,
    _installed: Installed<F>,
}

// SAFETY: Any thread may call `target_unregister_template()`, and `F` is `Send` and `Sync`.
unsafe impl<F: Fabric> Send for Registration<F> {}
// SAFETY: `Registration` has no method that takes `&self`.
unsafe impl<F: Fabric> Sync for Registration<F> {}

impl<F: Fabric> Registration<F> {
    fn new(fabric: Arc<F>, mut attributes: Attributes<F>) -> Result<Self> {
        let installed = FABRIC.install(fabric)?;
        // SAFETY: `HAS_STARTED` lets only one call get here, and no session precedes the fabric.
        unsafe {
            session::init();
            super::pr_out::init();
        }

        let mut ops = raw::target_core_fabric_ops {
            module: kernel::module::this_module::<crate::LocalModule>()
                .as_ptr()
                .cast(),
            fabric_name: F::NAME.as_char_ptr(),
            fabric_make_wwn: Some(Self::make_wwn),
            fabric_drop_wwn: Some(Self::drop_wwn),
            fabric_make_tpg: Some(Self::make_tpg),
            fabric_drop_tpg: Some(Self::drop_tpg),
            fabric_enable_tpg: Some(Self::enable_tpg),
            fabric_init_nodeacl: Some(Self::init_acl),
            fabric_post_link: Some(Self::add_lun),
            fabric_pre_unlink: Some(Self::begin_lun_removal),
            fabric_post_unlink: Some(Self::end_lun_removal),
            tpg_get_wwn: Some(Self::tpg_wwn),
            tpg_get_tag: Some(Self::tpg_tag),
            tpg_check_demo_mode: Some(Self::has_dynamic_acls),
            tpg_check_demo_mode_cache: Some(Self::keeps_dynamic_acl),
            tpg_check_demo_mode_login_only: Some(Self::is_in_login),
            close_session: Some(session::close_session),
            // SAFETY: All zeroes is a valid `target_core_fabric_ops`, and means LIO's defaults.
            ..unsafe { core::mem::zeroed() }
        };
        header::install(&mut ops);
        attributes.install(&mut ops);
        // SAFETY: LIO copies `ops`. What it points to lives until `drop` has unregistered it.
        to_result(unsafe { raw::target_register_template(&ops) })?;
        // INVARIANT: `ops` has just been registered, with `attributes`.
        Ok(Self {
            ops,
            _attributes: attributes,
            _installed: installed,
        })
    }

    /// # Safety
    ///
    /// Only LIO calls this, as the `fabric_make_wwn` operation of `F`.
    unsafe extern "C" fn make_wwn(
        _: *mut raw::target_fabric_configfs,
        _: *mut raw::config_group,
        name: *const c_char,
    ) -> *mut raw::se_wwn {
        // SAFETY: This is a callback of the registered fabric `F`, and `name` is a C string.
        let (fabric, name) = unsafe { (instance::<F>(), CStr::from_char_ptr(name)) };
        let entry = F::make_wwn(fabric, name).and_then(|data| {
            let wwn = Opaque::zeroed();
            Ok(KBox::new(WwnEntry::<F> { wwn, data }, GFP_KERNEL)?)
        });
        entry.map_or_else(Error::to_ptr, |entry| KBox::into_raw(entry).cast())
    }

    /// # Safety
    ///
    /// Only LIO calls this, once for each directory that `make_wwn` made.
    unsafe extern "C" fn drop_wwn(wwn: *mut raw::se_wwn) {
        // SAFETY: `make_wwn` made `wwn` with `KBox::into_raw`, and LIO drops it only once.
        drop(unsafe { KBox::from_raw(wwn.cast::<WwnEntry<F>>()) });
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a directory that `make_wwn` made.
    unsafe extern "C" fn make_tpg(
        wwn: *mut raw::se_wwn,
        _: *const c_char,
    ) -> *mut raw::se_portal_group {
        // SAFETY: `make_wwn` made `wwn` from a `WwnEntry<F>`, which configfs keeps during the call.
        let parent = unsafe { &(*wwn.cast::<WwnEntry<F>>()).data };
        let made = parent.port_name().and_then(|name| {
            // SAFETY: configfs keeps `wwn` until `drop_tpg`, and that or we call `deregister`.
            let tpg = unsafe { Tpg::register(wwn, name, F::PROTOCOL.into(), F::describe) }?;
            if let Err(error) = parent.add_tpg(tpg.clone()) {
                // SAFETY: `tpg` never got a directory, so it has no ACLs.
                unsafe { tpg.deregister() };
                return Err(error);
            }
            Ok(Arc::into_raw(tpg).cast_mut().cast())
        });
        made.unwrap_or(ptr::null_mut())
    }

    /// # Safety
    ///
    /// Only LIO calls this, once for each TPG that `make_tpg` made.
    unsafe extern "C" fn drop_tpg(tpg: *mut raw::se_portal_group) {
        // SAFETY: `make_tpg` made `tpg` with `Arc::into_raw`. configfs has removed its ACLs, and
        // still has its `se_tpg_wwn`.
        unsafe {
            let this = Arc::from_raw(tpg.cast::<Tpg>());
            wwn_of::<F>(tpg).remove_tpg(&this);
            this.deregister();
        }
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a TPG of this fabric.
    unsafe extern "C" fn enable_tpg(tpg: *mut raw::se_portal_group, enable: bool) -> c_int {
        // SAFETY: `tpg` is of `F`, and configfs keeps its directory while `enable` is written.
        unsafe { wwn_of::<F>(tpg) }.enable(enable);
        0
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a new ACL of this fabric and its name.
    unsafe extern "C" fn init_acl(acl: *mut raw::se_node_acl, _: *const c_char) -> c_int {
        // SAFETY: `target_fabric_make_nodeacl()` keeps `acl` during this call.
        let (tpg, name) = unsafe { ((*acl).se_tpg, acl_name(acl)) };
        // SAFETY: `tpg` is of `F`, and configfs keeps its directory during the `mkdir` of `acl`.
        let (wwn, tpg) = unsafe { (wwn_of::<F>(tpg), Tpg::from_raw(tpg)) };
        // SAFETY: This is the `fabric_init_nodeacl` operation for `acl`.
        let result = unsafe { mapping::init(acl) }.and_then(|()| wwn.check_acl(tpg, name));
        if result.is_err() {
            // SAFETY: This is the `fabric_init_nodeacl` operation for `acl`.
            unsafe { quirks::free_acl_name(acl) };
        }
        from_result(|| result.map(|()| 0))
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a TPG of this fabric. It does not write to the result.
    unsafe extern "C" fn tpg_wwn(tpg: *mut raw::se_portal_group) -> *mut c_char {
        // SAFETY: LIO passes a `tpg` from `make_tpg`, and keeps it during the call.
        unsafe { Tpg::from_raw(tpg) }.wwn().as_char_ptr().cast_mut()
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a TPG of this fabric.
    unsafe extern "C" fn has_dynamic_acls(tpg: *mut raw::se_portal_group) -> c_int {
        // SAFETY: LIO passes a `tpg` from `make_tpg`, and keeps it during the call.
        unsafe { Tpg::from_raw(tpg) }.has_dynamic_acls().into()
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a TPG of this fabric.
    unsafe extern "C" fn keeps_dynamic_acl(tpg: *mut raw::se_portal_group) -> c_int {
        // SAFETY: LIO passes a `tpg` from `make_tpg`, and keeps it during the call.
        unsafe { Tpg::from_raw(tpg) }.keeps_dynamic_acl().into()
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a TPG of this fabric.
    unsafe extern "C" fn is_in_login(tpg: *mut raw::se_portal_group) -> c_int {
        // SAFETY: LIO passes a `tpg` from `make_tpg`, and keeps it during the call.
        unsafe { Tpg::from_raw(tpg) }.is_in_login().into()
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a TPG of this fabric and a LUN that has just been linked.
    unsafe extern "C" fn add_lun(tpg: *mut raw::se_portal_group, lun: *mut raw::se_lun) -> c_int {
        // SAFETY: This is `fabric_post_link` of `F`, so configfs keeps `tpg` and the link of `lun`.
        let (fabric, tpg, disk) = unsafe { (instance::<F>(), Tpg::from_raw(tpg), Disk::get(lun)) };
        let caching = disk.caching();
        let added =
            caching.and_then(|it| fabric.add_lun(lun.addr(), disk.backend(), it, disk.blocks()));
        if let Err(error) = added.and(dynamic::restore(tpg, &disk)) {
            F::report_lun(error);
        }
        0
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a TPG of this fabric and a LUN that it is about to unlink.
    unsafe extern "C" fn begin_lun_removal(tpg: *mut raw::se_portal_group, lun: *mut raw::se_lun) {
        // SAFETY: This is `fabric_pre_unlink` for `lun`, and LIO passes its `lun_tpg` as `tpg`.
        unsafe { Tpg::from_raw(tpg).begin_lun_removal(lun) };
    }

    /// # Safety
    ///
    /// Only LIO calls this, with a TPG of this fabric and a LUN that it has just unlinked.
    unsafe extern "C" fn end_lun_removal(tpg: *mut raw::se_portal_group, lun: *mut raw::se_lun) {
        // SAFETY: This is `fabric_post_unlink` of `F`, so configfs keeps `tpg` and `lun`, whose
        // `lun_index` is still the `dev_index` of the device.
        let (fabric, tpg, index) =
            unsafe { (instance::<F>(), Tpg::from_raw(tpg), (*lun).lun_index) };
        tpg.end_lun_removal();
        fabric.remove_lun(lun.addr(), SeDeviceId::id_of(index));
    }

    extern "C" fn tpg_tag(_: *mut raw::se_portal_group) -> u16 {
        F::TPG_TAG
    }
}

impl<F: Fabric> Drop for Registration<F> {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `ops` is registered. LIO finds it by `fabric_name`.
        unsafe { raw::target_unregister_template(&self.ops) }
    }
}

#[cfg(CONFIG_KUNIT = "y")]
#[kunit_tests(lio_fabric)]
mod tests {
    use super::*;

    #[test]
    fn the_module_starts_only_once() {
        // SAFETY: `init` does not use its argument, and null is what built-in code passes.
        static NO_MODULE: ThisModule = unsafe { ThisModule::from_ptr(ptr::null_mut()) };
        let again = <crate::LocalModule as kernel::Module>::init(&NO_MODULE);
        assert_eq!(again.err(), Some(EEXIST));
    }
}
