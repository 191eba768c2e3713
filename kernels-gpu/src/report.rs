//! Reports a bad index to the host without trapping.
//!
//! ```text
//! a block that met a bad index tries to take the stream's claim
//! the one that gets it reads the index again from the start, to find the first bad position
//! the thread that holds that position fills in the record, and publishes it
//! ```
//!
//! So the report does not depend on the schedule, and good indices pay nothing for it. The claim
//! stays taken until the host has read the record.

use core::mem::offset_of;

use crate::arch::{self, Word};
use crate::block::is_first_to;
use crate::lookup::{Found, Row};
use crate::params::{BLOCK_THREADS, ErrorRecord, Lookup, Reporter};

impl Reporter {
    /// Reports the first bad entry of `lookup(0)` to `lookup(sources - 1)`, unless the stream
    /// already has an error.
    ///
    /// # Safety
    ///
    /// Every thread of the block must make this same call. `self` must name a live error slot, and
    /// each lookup must be fit for [`Lookup::find`].
    #[inline(always)]
    pub(crate) unsafe fn report_first_bad(&self, sources: u32, lookup: impl Fn(u32) -> Lookup) {
        let thread = arch::thread_id();
        // SAFETY: the slot is live, and every thread reaches the barrier.
        if !unsafe { arch::barrier_or(thread == 0 && arch::atomic_swap(self.claim, 1) == 0) } {
            return;
        }
        for source in 0..sources {
            let lookup = lookup(source);
            let mut start = 0;
            while start < lookup.index.len {
                // Threads past the end repeat the last entry, which a lower thread holds too.
                let position = (start + u64::from(thread)).min(lookup.index.len - 1);
                // SAFETY: `position` is in range, every thread takes the same branches to the
                // barriers, and this block holds the claim.
                unsafe {
                    let found = lookup.find(position);
                    let bad = found.row == Row::BAD;
                    if arch::barrier_or(bad) {
                        if is_first_to(bad) {
                            self.publish(source, position, found);
                        }
                        return;
                    }
                }
                start += u64::from(BLOCK_THREADS);
            }
        }
        // Someone mended the index under our feet; a claim with no record would never be freed.
        if thread == 0 {
            // SAFETY: the slot is live.
            unsafe { arch::atomic_swap(self.claim, 0) };
        }
    }

    /// # Safety
    ///
    /// `self` must name a live error slot whose claim this thread's block holds.
    #[inline(always)]
    unsafe fn publish(&self, source: u32, position: u64, found: Found) {
        macro_rules! field {
            ($name:ident) => {
                self.record + offset_of!(ErrorRecord, $name) as u64
            };
        }
        // SAFETY: the claim makes the record ours.
        unsafe {
            self.call.store(field!(call));
            (self.first_source + u64::from(source)).store(field!(source));
            position.store(field!(position));
            (found.col_position as u64).store(field!(col_position));
            (found.value as u64).store(field!(value));
            found.size.store(field!(size));
            arch::publish(field!(published), 1);
        }
    }
}
