// SPDX-License-Identifier: GPL-2.0

//! The InfiniBand partitions in which a port can be reached.

/// The bit of a P_Key that makes a full member. Two limited members cannot talk to each other.
const FULL: u16 = 0x8000;
const DEFAULT: u16 = 0xffff;
const MAX_PARTITIONS: usize = 16;

/// The first few of a port's partitions. Unused places are zero.
pub(crate) struct Partitions([u16; MAX_PARTITIONS]);

impl Partitions {
    /// `table` gives the port's P_Keys. Partitions in which any member can reach it come first. An
    /// empty table counts as the default one, which a subnet manager will set.
    pub(crate) fn new<I: Iterator<Item = u16>>(table: impl Fn() -> I) -> Self {
        let mut found = [0; MAX_PARTITIONS];
        let full = table().filter(|pkey| pkey & FULL != 0);
        for pkey in full.chain(table()).filter(|pkey| pkey & !FULL != 0) {
            let pkey = pkey | FULL;
            if let Some(place) = found.iter_mut().find(|old| [0, pkey].contains(old)) {
                *place = pkey;
            }
        }
        if let [first @ 0, ..] = &mut found {
            *first = DEFAULT;
        }
        Self(found)
    }

    /// The P_Keys to log in with.
    pub(crate) fn pkeys(self) -> impl Iterator<Item = u16> {
        self.0.into_iter().filter(|&pkey| pkey != 0)
    }
}
