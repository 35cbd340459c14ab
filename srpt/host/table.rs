// SPDX-License-Identifier: GPL-2.0

//! The hosts that have a channel, and the limits that the admin has set.
//!
//! A limit goes by a name, and not by a directory. So it covers all ports, and is in force before the
//! first login under an ACL that is made later.

use core::ops::Deref;

use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use super::limiter::Host;
use crate::srpt::proto::{
    host::{
        HostName,
        HostNames,
        Limit, //
    },
    limits::MAX_LIMITS, //
};

struct Entry {
    name: HostName,
    host: Arc<Host>,
    /// How many [`HostRef`]s it has. Never zero.
    users: usize,
}

#[derive(Default)]
struct Table {
    limits: KVVec<(HostName, Limit)>,
    hosts: KVVec<Entry>,
    next_id: u32,
}

#[pin_data]
pub(crate) struct Hosts {
    /// `io_work` never takes this lock.
    #[pin]
    table: Mutex<Table>,
}

impl Hosts {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self { table <- new_mutex!(Table::default()), });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Replaces the limit of `name`, for later calls of [`Hosts::join`]. Fails with `ENOSPC` beyond
    /// [`MAX_LIMITS`].
    pub(crate) fn set_limit(&self, name: HostName, limit: Limit) -> Result {
        let limits = &mut self.table.lock().limits;
        if !limit.is_set() {
            limits.retain(|entry| entry.0 != name);
        } else if let Some(entry) = limits.iter_mut().find(|entry| entry.0 == name) {
            entry.1 = limit;
        } else if limits.len() < MAX_LIMITS {
            limits.push((name, limit), GFP_KERNEL)?;
        } else {
            return Err(ENOSPC);
        }
        Ok(())
    }

    pub(crate) fn try_for_each_limit<E>(
        &self,
        visit: impl FnMut(&(HostName, Limit)) -> Result<(), E>,
    ) -> Result<(), E> {
        self.table.lock().limits.iter().try_for_each(visit)
    }

    /// The host of a channel that has these `names`.
    pub(crate) fn join(self: &Arc<Self>, names: &HostNames) -> Result<HostRef> {
        let table = &mut *self.table.lock();
        let (name, limit) = names.resolve(|name| {
            let entry = table.limits.iter().find(|entry| entry.0 == name);
            entry.map(|entry| entry.1)
        });
        let is_same = |entry: &&mut Entry| entry.name == name && entry.host.limit == limit;
        let host = match table.hosts.iter_mut().find(is_same) {
            Some(entry) => {
                entry.users += 1;
                entry.host.clone()
            }
            None => {
                table.next_id = table.next_id.wrapping_add(1);
                let host = Host::new(table.next_id, limit)?;
                let entry = Entry {
                    name,
                    host: host.clone(),
                    users: 1,
                };
                table.hosts.push(entry, GFP_KERNEL)?;
                host
            }
        };
        Ok(HostRef {
            hosts: self.clone(),
            host,
        })
    }
}

/// Keeps a [`Host`] in [`Hosts`], where its other channels find it.
pub(crate) struct HostRef {
    hosts: Arc<Hosts>,
    host: Arc<Host>,
}

impl Deref for HostRef {
    type Target = Arc<Host>;

    fn deref(&self) -> &Arc<Host> {
        &self.host
    }
}

impl Drop for HostRef {
    fn drop(&mut self) {
        self.hosts.table.lock().hosts.retain(|entry| {
            entry.users -= usize::from(Arc::ptr_eq(&entry.host, &self.host));
            entry.users > 0
        });
    }
}
