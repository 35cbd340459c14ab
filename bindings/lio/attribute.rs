// SPDX-License-Identifier: GPL-2.0

//! The files that a fabric adds to LIO's configfs tree.
//!
//! C header: [`include/linux/configfs.h`](srctree/include/linux/configfs.h)

use core::{
    marker::PhantomData,
    ptr, //
};

use kernel::{
    container_of,
    error::from_result,
    fmt,
    prelude::*,
    str::Formatter,
    sync::Arc,
    types::Opaque, //
};

use super::{
    owner::{
        instance,
        wwn_of,
        Fabric, //
    },
    tpg::{
        acl_name,
        Tpg, //
    }, //
};
use crate::bindings::raw;

/// The directories that can have attributes.
pub(crate) mod place {
    /// The fabric's own directory.
    pub(crate) enum Root {}
    /// `discovery_auth`.
    pub(crate) enum Discovery {}
    /// A TPG's directory.
    pub(crate) enum Tpg {}
    /// `attrib` in a TPG's directory.
    pub(crate) enum Attrib {}
    /// An ACL's directory.
    pub(crate) enum Acl {}
    /// `auth` in an ACL's directory.
    pub(crate) enum AclAuth {}
}

const PLACES: usize = 6;
/// The most that configfs shows of a file, whatever the size of a page.
const MAX_LEN: usize = 4096;

/// A kind of directory in the tree of `F`.
///
/// # Safety
///
/// [`Place::owner`] is sound for the directories whose attributes LIO takes from list
/// [`Place::LIST`], as [`Attributes::install`] assigns them.
pub(crate) unsafe trait Place<F: Fabric> {
    /// The argument of an attribute in such a directory.
    type Owner<'a>;
    const LIST: usize;

    /// # Safety
    ///
    /// `item` is such a directory of the registered fabric `F`, and outlives `'a`.
    unsafe fn owner<'a>(item: *mut c_void) -> Self::Owner<'a>;
}

/// Implements [`Place`]. `$owner` may assume what [`Place::owner`] requires.
macro_rules! place {
    ($place:ident, $list:literal, $type:ty, |$group:pat_param| $owner:expr) => {
        // SAFETY: Each use names the `config_group` that gets the attributes of list `$list`.
        unsafe impl<F: Fabric> Place<F> for place::$place {
            type Owner<'a> = $type;
            const LIST: usize = $list;

            unsafe fn owner<'a>(item: *mut c_void) -> Self::Owner<'a> {
                let $group = item.cast::<raw::config_group>();
                // SAFETY: The caller keeps `item`, which is `cg_item`, the first field of its
                // `config_group`. That is in the struct that `$owner` names, and configfs removes
                // children before their parent.
                unsafe { $owner }
            }
        }
    };
}

place!(Root, 0, &'a Arc<F>, |_| instance());
place!(Discovery, 1, &'a Arc<F>, |_| instance());
place!(Tpg, 2, &'a F::Wwn, |group| {
    wwn_of::<F>(container_of!(group, raw::se_portal_group, tpg_group))
});
place!(Attrib, 3, &'a F::Wwn, |group| {
    wwn_of::<F>(container_of!(group, raw::se_portal_group, tpg_attrib_group))
});
place!(Acl, 4, (&'a F::Wwn, &'a Tpg, &'a CStr), |group| {
    let acl = container_of!(group, raw::se_node_acl, acl_group);
    let tpg = (*acl).se_tpg;
    (wwn_of::<F>(tpg), Tpg::from_raw(tpg), acl_name(acl))
});
place!(AclAuth, 5, &'a F::Wwn, |group| {
    wwn_of::<F>((*container_of!(group, raw::se_node_acl, acl_auth_group)).se_tpg)
});

/// A file in the directories of kind `P`.
///
/// # Examples
///
/// ```
/// use crate::bindings::lio::{place, Attribute, Attributes, Fabric};
///
/// struct Version;
///
/// impl<F: Fabric> Attribute<F, place::Tpg> for Version {
///     const NAME: &'static CStr = c"version";
///
///     fn show(_: &F::Wwn, out: &mut dyn kernel::fmt::Write) -> Result {
///         Ok(writeln!(out, "1.0")?)
///     }
/// }
///
/// fn attributes<F: Fabric>() -> Result<Attributes<F>> {
///     Attributes::new().with::<place::Tpg, Version>()
/// }
/// ```
pub(crate) trait Attribute<F: Fabric, P: Place<F>> {
    const NAME: &'static CStr;
    const READABLE: bool = true;
    const WRITABLE: bool = false;

    /// Writes the contents. Past 4096 bytes, `out` fails, and the lines that fit are shown.
    fn show(_owner: P::Owner<'_>, _out: &mut dyn fmt::Write) -> Result {
        Err(EACCES)
    }

    /// Takes what the admin wrote, if the file is [`Attribute::WRITABLE`].
    fn store(_owner: P::Owner<'_>, _text: &[u8]) -> Result {
        Err(EACCES)
    }
}

/// The attributes of a fabric.
///
/// # Invariants
///
/// Each list that is not empty has pointers to `storage` and then a null pointer.
pub(crate) struct Attributes<F> {
    lists: [KVec<*mut raw::configfs_attribute>; PLACES],
    storage: KVec<KBox<Opaque<raw::configfs_attribute>>>,
    _fabric: PhantomData<F>,
}

impl<F: Fabric> Attributes<F> {
    pub(crate) fn new() -> Self {
        // INVARIANT: All `lists` are empty.
        Self {
            lists: Default::default(),
            storage: KVec::new(),
            _fabric: PhantomData,
        }
    }

    pub(crate) fn with<P: Place<F>, A: Attribute<F, P>>(mut self) -> Result<Self> {
        let attribute = raw::configfs_attribute {
            ca_name: A::NAME.as_char_ptr(),
            ca_owner: kernel::module::this_module::<crate::LocalModule>()
                .as_ptr()
                .cast(),
            ca_mode: (0o444 * u16::from(A::READABLE)) | (0o200 * u16::from(A::WRITABLE)),
            show: A::READABLE.then_some(Self::show::<P, A>),
            store: A::WRITABLE.then_some(Self::store::<P, A>),
        };
        let attribute = KBox::new(Opaque::new(attribute), GFP_KERNEL)?;
        let list = self.lists.get_mut(P::LIST).ok_or(EINVAL)?;
        // INVARIANT: `list` gets its null pointer back, or `self` is dropped with the error.
        list.pop();
        list.extend_from_slice(&[attribute.get(), ptr::null_mut()], GFP_KERNEL)?;
        self.storage.push(attribute, GFP_KERNEL)?;
        Ok(self)
    }

    /// Points `ops` at the lists, which stay where they are when `self` moves.
    pub(super) fn install(&mut self, ops: &mut raw::target_core_fabric_ops) {
        [
            ops.tfc_wwn_attrs,
            ops.tfc_discovery_attrs,
            ops.tfc_tpg_base_attrs,
            ops.tfc_tpg_attrib_attrs,
            ops.tfc_tpg_nacl_base_attrs,
            ops.tfc_tpg_nacl_auth_attrs,
        ] = self.lists.each_mut().map(|list| match list.is_empty() {
            true => ptr::null_mut(),
            false => list.as_mut_ptr(),
        });
    }

    /// # Safety
    ///
    /// Only configfs calls this, for an attribute in list `P::LIST`.
    unsafe extern "C" fn show<P: Place<F>, A: Attribute<F, P>>(
        item: *mut raw::config_item,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: configfs keeps `item`, a directory with list `P::LIST`, during the call.
        let owner = unsafe { P::owner(item.cast()) };
        // SAFETY: `fill_read_buffer()` passes a page, which has at least `MAX_LEN` bytes.
        let page = unsafe {
            page.write_bytes(0, MAX_LEN);
            core::slice::from_raw_parts_mut(page, MAX_LEN)
        };
        let mut out = Formatter::new(page);
        let result = A::show(owner, &mut out);
        let len = out.bytes_written();
        from_result(|| {
            if len <= MAX_LEN {
                return result.map(|()| len as isize);
            }
            let end = page.iter().rposition(|&byte| byte == b'\n');
            Ok(end.map_or(0, |end| end as isize + 1))
        })
    }

    /// # Safety
    ///
    /// Only configfs calls this, for an attribute in list `P::LIST`.
    unsafe extern "C" fn store<P: Place<F>, A: Attribute<F, P>>(
        item: *mut raw::config_item,
        text: *const c_char,
        len: usize,
    ) -> isize {
        // SAFETY: configfs passes `len` bytes at `text`, and keeps `item` during the call.
        let (owner, text) = unsafe {
            (
                P::owner(item.cast()),
                core::slice::from_raw_parts(text, len),
            )
        };
        from_result(|| A::store(owner, text).map(|()| len as isize))
    }
}
