// SPDX-License-Identifier: GPL-2.0

//! The usage of a port's ACLs, which outlives their channels.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use crate::{
    bindings::lio::Tpg,
    srpt::usage::Book, //
};

/// A book for each ACL that has had a login, with its serial number.
#[derive(Default)]
pub(crate) struct Books(KVVec<(u32, Arc<Book>)>);

impl Books {
    pub(crate) fn get(&self, serial: u32) -> Option<&Arc<Book>> {
        let book = self.0.iter().find(|book| book.0 == serial);
        book.map(|book| &book.1)
    }

    /// The book of an ACL of one of the port's `tpgs`. LIO does not tell when an ACL is removed, so
    /// a new book is the occasion to let go of theirs.
    pub(crate) fn open<'a>(
        &mut self,
        serial: u32,
        tpgs: impl Iterator<Item = &'a Arc<Tpg>>,
    ) -> Result<Arc<Book>> {
        if let Some(book) = self.get(serial) {
            return Ok(book.clone());
        }
        let book = Book::new()?;
        let mut kept = KVVec::with_capacity(self.0.len() + 1, GFP_KERNEL)?;
        kept.push_within_capacity((serial, book.clone()))?;
        for tpg in tpgs {
            tpg.for_each_acl(|acl| {
                if let Some(book) = self.get(acl.serial) {
                    let _ = kept.push_within_capacity((acl.serial, book.clone()));
                }
            });
        }
        self.0 = kept;
        Ok(book)
    }
}
