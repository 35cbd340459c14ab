// SPDX-License-Identifier: GPL-2.0

//! The service GUIDs that logins may name.
//!
//! By default the target goes by the node GUID of its first adapter, and after a reboot another
//! adapter may be the first. So it also answers to those of the others.

use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    }, //
};

use crate::bindings::module::param;

/// Software devices can come and go without end.
const MAX_GUIDS: usize = 64;

#[pin_data]
pub(crate) struct ServiceGuids {
    /// Whether the admin has chosen the one.
    is_given: bool,
    /// Those besides `srpt_service_guid`, in the order of their adapters' arrival.
    #[pin]
    others: Mutex<KVec<u64>>,
}

impl ServiceGuids {
    /// For use before the first adapter.
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            is_given: param::srpt_service_guid() != 0,
            others <- new_mutex!(KVec::new()),
        })
    }

    pub(crate) fn learn(&self, node_guid: u64) -> Result {
        param::default_service_guid(node_guid);
        let mut others = self.others.lock();
        let is_known = [0, param::srpt_service_guid()].contains(&node_guid);
        if !(self.is_given || is_known || others.contains(&node_guid)) && others.len() < MAX_GUIDS {
            others.push(node_guid, GFP_KERNEL)?;
        }
        Ok(())
    }

    /// One of the others.
    pub(crate) fn other(&self, index: usize) -> Option<u64> {
        self.others.lock().get(index).copied()
    }

    /// What to offer to a login that asks for `wanted`.
    pub(crate) fn offer(&self, wanted: u64) -> u64 {
        match self.others.lock().contains(&wanted) {
            true => wanted,
            false => param::srpt_service_guid(),
        }
    }
}
