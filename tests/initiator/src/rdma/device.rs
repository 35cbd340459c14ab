// SPDX-License-Identifier: GPL-2.0

//! The RDMA device and registered memory.

use super::{check, sys, Owned};
use anyhow::{Context, Result};
use std::{cell::Cell, ffi::CStr, fs, ptr, slice};

/// The only port of a software device.
pub(super) const PORT: u8 = 1;

/// An open device with a protection domain. It lasts as long as the process.
pub struct Device {
    pub name: String,
    pub(super) pd: Owned<sys::ibv_pd>,
    pub(super) context: Owned<sys::ibv_context>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Sync for Device {}

impl Device {
    pub fn open(name: &str) -> Result<&'static Self> {
        let mut count = 0;
        // SAFETY: The list has `count` devices, and is never freed.
        let devices = unsafe {
            let list = sys::ibv_get_device_list(&mut count);
            check(if list.is_null() { -1 } else { 0 }, "ibv_get_device_list")?;
            slice::from_raw_parts(list, count as usize)
        };
        let device = devices.iter().find(|&&device| {
            // SAFETY: Each device has a name that ends with NUL.
            unsafe { CStr::from_ptr(sys::ibv_get_device_name(device)) }.to_str() == Ok(name)
        });
        let device = *device.with_context(|| format!("no RDMA device is called {name}"))?;
        // SAFETY: Each object is paired with its destructor.
        let (pd, context) = unsafe {
            let context = sys::ibv_open_device(device);
            let context = Owned::new(context, sys::ibv_close_device, "ibv_open_device")?;
            let pd = sys::ibv_alloc_pd(context.raw);
            (
                Owned::new(pd, sys::ibv_dealloc_pd, "ibv_alloc_pd")?,
                context,
            )
        };
        let name = name.to_owned();
        Ok(Box::leak(Box::new(Self { name, pd, context })))
    }

    /// Reads a file in the device's sysfs directory.
    pub fn attribute(&self, file: &str) -> Result<String> {
        let path = format!("/sys/class/infiniband/{}/{file}", self.name);
        Ok(fs::read_to_string(&path).context(path)?.trim().to_owned())
    }

    pub fn gid(&self, index: u8) -> Result<[u8; 16]> {
        let mut gid = sys::ibv_gid::default();
        // SAFETY: The context is open, and any bytes are a valid GID.
        unsafe {
            let status = sys::ibv_query_gid(self.context.raw, PORT, index.into(), &mut gid);
            check(status, "ibv_query_gid")?;
            Ok(gid.raw)
        }
    }
}

/// What the peer may do to a region.
#[derive(Clone, Copy)]
pub enum Access {
    None,
    Read,
    ReadWrite,
}

/// Registered memory. The device may change it at any time, so its bytes are only ever copied.
pub struct Region {
    mr: Owned<sys::ibv_mr>,
    bytes: Box<[Cell<u8>]>,
}

impl Region {
    pub fn new(device: &'static Device, contents: Vec<u8>, access: Access) -> Result<Self> {
        let flags = sys::IBV_ACCESS_LOCAL_WRITE
            | match access {
                Access::None => 0,
                Access::Read => sys::IBV_ACCESS_REMOTE_READ,
                Access::ReadWrite => sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE,
            };
        // SAFETY: `Cell<u8>` has the layout of `u8`, and `mr` is dropped before `bytes`.
        unsafe {
            let bytes = Box::into_raw(contents.into_boxed_slice()) as *mut [Cell<u8>];
            let bytes = Box::from_raw(bytes);
            let start = bytes.as_ptr().cast_mut().cast();
            let mr = sys::ibv_reg_mr(device.pd.raw, start, bytes.len(), flags as _);
            let mr = Owned::new(mr, sys::ibv_dereg_mr, "ibv_reg_mr")?;
            Ok(Self { mr, bytes })
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn address(&self) -> u64 {
        self.bytes.as_ptr() as u64
    }

    pub fn remote_key(&self) -> u32 {
        self.mr.get().rkey
    }

    pub(super) fn sge(&self, offset: usize, len: usize) -> sys::ibv_sge {
        sys::ibv_sge {
            addr: self.bytes[offset..][..len].as_ptr() as u64,
            length: len as u32,
            lkey: self.mr.get().lkey,
        }
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        let to = self.bytes[offset..][..data.len()].as_ptr().cast_mut();
        // SAFETY: Indexing has checked the bounds, and cells may be written when shared.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), to.cast(), data.len()) };
    }

    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let from = self.bytes[offset..][..len].as_ptr();
        let mut data = vec![0; len];
        // SAFETY: Indexing has checked the bounds.
        unsafe { ptr::copy_nonoverlapping(from.cast(), data.as_mut_ptr(), len) };
        data
    }

    pub fn contents(&self) -> Vec<u8> {
        self.read(0, self.size())
    }
}
