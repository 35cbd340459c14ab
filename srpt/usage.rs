// SPDX-License-Identifier: GPL-2.0

//! What the initiators of an ACL have asked of each LUN, and how that went.
//!
//! Each channel counts on sheets of its own, so that CPUs share no cache line. A reader adds them up.

use kernel::{
    prelude::*,
    sync::{
        atomic::Atomic,
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use crate::bindings::kext::{
    memory::reserves_first,
    once::Once, //
};

/// Bucket `n` is for commands that took less than 16 × 4ⁿ microseconds. The last is for all others.
pub(crate) const BUCKETS: usize = 12;

/// A number that has one writer at a time.
pub(crate) struct Count(Atomic<u64>);

impl Count {
    #[inline(always)]
    pub(crate) fn get(&self) -> u64 {
        self.0.read_once()
    }

    #[inline(always)]
    pub(crate) fn add(&self, amount: u64) {
        self.0.write_once(self.get().wrapping_add(amount));
    }
}

impl Default for Count {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

/// The figures of commands that have ended.
#[derive(Default)]
pub(crate) struct Sheet {
    pub(crate) read_bytes: Count,
    pub(crate) written_bytes: Count,
    pub(crate) failures: Count,
    pub(crate) micros: Count,
    pub(crate) buckets: [Count; BUCKETS],
}

impl Sheet {
    /// Counts a command that took `micros`.
    #[inline(always)]
    pub(crate) fn time(&self, micros: u64) {
        let [.., last] = &self.buckets;
        let bucket = ((micros | 4).ilog2() as usize / 2).wrapping_sub(1);
        self.buckets.get(bucket).unwrap_or(last).add(1);
        self.micros.add(micros);
    }

    fn counts(&self) -> impl Iterator<Item = &Count> {
        let sums = [
            &self.read_bytes,
            &self.written_bytes,
            &self.failures,
            &self.micros,
        ];
        Iterator::chain(sums.into_iter(), &self.buckets)
    }

    fn add(&self, other: &Self) {
        for (sum, count) in self.counts().zip(other.counts()) {
            sum.add(count.get());
        }
    }
}

/// The sheets of one LUN.
struct Chapter {
    lun: u64,
    /// The sum of the channels that are gone.
    closed: Sheet,
    open: KVVec<Arc<Sheet>>,
}

/// The sheets of one ACL.
#[pin_data]
pub(crate) struct Book {
    /// Workers take this lock, so nothing waits for I/O under it.
    #[pin]
    chapters: Mutex<KVVec<Chapter>>,
}

impl Book {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self { chapters <- new_mutex!(KVVec::new()), });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Calls `visit` with each LUN that has had a command, and the sum of its sheets.
    pub(crate) fn read<E>(
        &self,
        mut visit: impl FnMut(u64, &Sheet) -> Result<(), E>,
    ) -> Result<(), E> {
        self.chapters.lock().iter().try_for_each(|chapter| {
            let sum = Sheet::default();
            sum.add(&chapter.closed);
            chapter.open.iter().for_each(|sheet| sum.add(sheet));
            visit(chapter.lun, &sum)
        })
    }

    fn open(&self, lun: u64) -> Result<Arc<Sheet>> {
        let sheet = Arc::new(Sheet::default(), reserves_first())?;
        let mut chapters = self.chapters.lock();
        let index = chapters.partition_point(|chapter| chapter.lun < lun);
        if chapters.get(index).is_none_or(|chapter| chapter.lun != lun) {
            let chapter = Chapter {
                lun,
                closed: Sheet::default(),
                open: KVVec::new(),
            };
            chapters.reserve(1, reserves_first())?;
            chapters.insert_within_capacity(index, chapter)?;
        }
        let chapter = chapters.get_mut(index).ok_or(EINVAL)?;
        chapter.open.push(sheet.clone(), reserves_first())?;
        Ok(sheet)
    }

    fn close(&self, lun: u64, sheet: &Arc<Sheet>) {
        let mut chapters = self.chapters.lock();
        if let Some(chapter) = chapters.iter_mut().find(|chapter| chapter.lun == lun) {
            chapter.closed.add(sheet);
            chapter.open.retain(|other| !Arc::ptr_eq(other, sheet));
        }
    }
}

/// The sheets of one channel.
pub(crate) struct Journal {
    book: Arc<Book>,
    /// In the order of their LUNs.
    sheets: KVVec<(u64, Arc<Sheet>)>,
    /// The index that was used last.
    last: usize,
}

impl Journal {
    pub(crate) fn new(book: &Arc<Book>) -> Self {
        Self {
            book: book.clone(),
            sheets: KVVec::new(),
            last: 0,
        }
    }

    /// The sheet of `lun`. Only a LUN that `is_mapped` gets one, and only if memory allows.
    #[inline(always)]
    pub(crate) fn sheet(&mut self, lun: u64, is_mapped: impl FnOnce() -> bool) -> Option<&Sheet> {
        if self.sheets.get(self.last).is_none_or(|last| last.0 != lun) {
            self.turn_to(lun, is_mapped)?;
        }
        self.sheets.get(self.last).map(|last| &*last.1)
    }

    #[inline(never)]
    fn turn_to(&mut self, lun: u64, is_mapped: impl FnOnce() -> bool) -> Option<()> {
        self.last = self.sheets.partition_point(|sheet| sheet.0 < lun);
        if self.sheets.get(self.last).is_some_and(|next| next.0 == lun) {
            return Some(());
        }
        is_mapped().then(|| self.sheets.reserve(1, reserves_first()).ok())??;
        let sheet = (lun, self.book.open(lun).ok()?);
        self.sheets.insert_within_capacity(self.last, sheet).ok()
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        for (lun, sheet) in &self.sheets {
            self.book.close(*lun, sheet);
        }
    }
}
