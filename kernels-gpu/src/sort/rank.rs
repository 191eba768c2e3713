//! Sorts one block's tile of pairs by one digit, stably, into shared memory.
//!
//! ```text
//! each warp takes a stretch of the tile, 32 pairs at a time
//!     ballots find the threads with an equal digit; all read the warp's bin, and the last raises it
//! each thread sums two bins over the warps
//! a scan of those sums gives each warp's place in each bin
//! each pair goes to that place, plus its rank within the warp
//! ```

use bytemuck::Zeroable;

use super::pairs::Pair;
use crate::arch::{self, Half, Quad, Shared, Word};
use crate::block::{SCAN_SHARED_BYTES, WARPS, exclusive_sum};
use crate::params::{BLOCK_THREADS, MAX_BINS, WARP};
use crate::unroll::{unrolled, unrolled_far};

const _: () = assert!(MAX_BINS == 2 * BLOCK_THREADS);

const WARP_BINS_BYTES: u32 = Half::BYTES * MAX_BINS;

/// The warps' bins, which the sorted tile later overwrites.
const fn tile_bytes(items: usize) -> u32 {
    let (bins, pairs) = (WARPS * WARP_BINS_BYTES, 8 * BLOCK_THREADS * items as u32);
    if bins > pairs { bins } else { pairs }
}

/// The tile, a word for each bin, and a scan's words.
pub(crate) const fn sort_shared_bytes(items: usize) -> usize {
    (tile_bytes(items) + 4 * MAX_BINS) as usize + SCAN_SHARED_BYTES
}

#[derive(Clone, Copy)]
pub(super) struct Digit {
    shift: u32,
    bits: u32,
}

impl Digit {
    #[inline(always)]
    pub(super) fn new(pass: u32, bits: u32) -> Self {
        Self { shift: pass * bits, bits }
    }

    #[inline(always)]
    pub(super) fn of(self, key: u32) -> u32 {
        (key >> self.shift) & ((1 << self.bits) - 1)
    }

    /// Whether this thread's two bins exist.
    #[inline(always)]
    pub(super) fn owns_bins(self) -> bool {
        2 * arch::thread_id() < 1 << self.bits
    }
}

/// `ITEMS` pairs in each thread. Counts of a thread's two bins travel as the halves of one `u64`.
pub(super) struct Tile<const ITEMS: usize> {
    pub(super) pairs: [Pair; ITEMS],
    /// Two to a word, to save registers. The later words are unused.
    ranks: [u32; ITEMS],
    shared: Shared,
}

impl<const ITEMS: usize> Tile<ITEMS> {
    pub(super) const LEN: u32 = ITEMS as u32 * BLOCK_THREADS;

    #[inline(always)]
    pub(super) fn new(shared: Shared) -> Self {
        Self { pairs: [Pair::PADDING; ITEMS], ranks: [0; ITEMS], shared }
    }

    /// Where this thread's pair `step` stands in the tile.
    #[inline(always)]
    pub(super) fn place(step: usize) -> u32 {
        let thread = arch::thread_id();
        thread / WARP * (WARP * ITEMS as u32) + thread % WARP + step as u32 * WARP
    }

    /// The pairs, once they are [scattered](Self::scatter).
    #[inline(always)]
    pub(super) fn sorted(&self) -> Shared<u64> {
        self.shared.after(0)
    }

    /// A word for each bin, then room for a scan.
    #[inline(always)]
    pub(super) fn spare(&self) -> Shared<u64> {
        self.shared.after(const { tile_bytes(ITEMS) })
    }

    /// A count of 16 bits for each bin.
    #[inline(always)]
    fn bins_of_warp<W: Word>(&self, warp: u32) -> Shared<W> {
        self.shared.after(WARP_BINS_BYTES * warp)
    }

    /// Ranks the pairs by a digit of at most `BITS`, and returns how many fall in this thread's
    /// bins.
    ///
    /// # Safety
    ///
    /// Every thread must make this same call, with a barrier since the sorted tile was last read.
    #[inline(always)]
    pub(super) unsafe fn rank<const BITS: u32>(&mut self, digit: Digit) -> u64 {
        let thread = arch::thread_id();
        let (lane, own) = (thread % WARP, self.bins_of_warp::<Half>(thread / WARP));
        let mut total = 0;
        self.ranks = [0; ITEMS];
        // SAFETY: all threads reach each barrier and ballot. Until the block's barrier a warp keeps
        // to its own bins, and its own barriers part each write from the reads.
        unsafe {
            unrolled!(part in WARP_BINS_BYTES / Quad::BYTES / WARP => {
                own.after::<Quad>(0).set(part as u32 * WARP + lane, Quad::zeroed());
            });
            unrolled_far!(step in ITEMS => {
                let bin = digit.of(self.pairs[step].key());
                let peers = peers_with::<BITS>(bin);
                arch::warp_barrier();
                let ranks = &mut self.ranks[step / 2];
                *ranks = (*ranks << 16) + own.get(bin).0 + (peers & ((1 << lane) - 1)).count_ones();
                arch::warp_barrier();
                if peers >> lane == 1 {
                    // Only the low half is stored; taking it from the word has that built now.
                    own.set(bin, Half(*ranks + 1));
                }
            });
            arch::barrier();
            if digit.owns_bins() {
                unrolled!(warp in WARPS => {
                    total += self.bins_of_warp::<u32>(warp as u32).get(thread);
                });
            }
        }
        u64::from(total >> 16) << 32 | u64::from(total & 0xFFFF)
    }

    /// Writes the pairs to shared memory in sorted order, given where this thread's bins `start`.
    /// A barrier must follow before they are read.
    ///
    /// # Safety
    ///
    /// Every thread must make this same call, after [`rank`](Self::rank) with the same digit.
    #[inline(always)]
    pub(super) unsafe fn scatter(&mut self, digit: Digit, start: u64) {
        let (thread, mut start) = (arch::thread_id(), ((start >> 32) as u32) << 16 | start as u32);
        // SAFETY: all threads reach each barrier, and the places are a permutation of the tile.
        unsafe {
            if digit.owns_bins() {
                unrolled!(warp in WARPS => {
                    let bins = self.bins_of_warp::<u32>(warp as u32);
                    let end = start + bins.get(thread);
                    bins.set(thread, core::mem::replace(&mut start, end));
                });
            }
            arch::barrier();
            // If the compilers could tell that these are the bins of `rank`, they would keep each
            // in a register since then, and spill.
            let digit = Digit { shift: arch::shuffle(digit.shift + thread % WARP, 0), ..digit };
            let own = self.bins_of_warp::<Half>(thread / WARP);
            unrolled_far!(step in ITEMS => {
                let start = own.get(digit.of(self.pairs[step].key())).0;
                self.ranks[step / 2] += start << half_of(step);
            });
            arch::barrier();
            unrolled_far!(step in ITEMS => {
                let rank = self.ranks[step / 2] >> half_of(step) & 0xFFFF;
                self.sorted().set(rank, self.pairs[step].0);
            });
        }
    }

    /// Sorts the threads' pairs by their lowest digits, each of so many `bits` and at most `BITS`.
    ///
    /// # Safety
    ///
    /// Every thread must make this same call.
    #[inline(always)]
    pub(super) unsafe fn sort<const BITS: u32>(&mut self, passes: u32, bits: u32) {
        for pass in 0..passes {
            let digit = Digit::new(pass, bits);
            // SAFETY: passed on to the caller.
            unsafe {
                let counts = self.rank::<BITS>(digit);
                let before = exclusive_sum(both(counts).into(), self.spare().after(BLOCK_THREADS));
                self.scatter(digit, starts(before as u32, counts));
                arch::barrier();
                unrolled_far!(step in ITEMS => {
                    self.pairs[step] = Pair(self.sorted().get(Self::place(step)));
                });
                arch::barrier();
            }
        }
    }
}

/// Where the rank of the pair `step` lies in its word.
#[inline(always)]
fn half_of(step: usize) -> u32 {
    if step.is_multiple_of(2) { 16 } else { 0 }
}

/// The threads of the warp that have this `bin`. One ballot a bit beats `match.any`, whose time
/// grows with the number of distinct values.
///
/// # Safety
///
/// Every thread of the warp must make this same call.
#[inline(always)]
unsafe fn peers_with<const BITS: u32>(bin: u32) -> u32 {
    let mut peers = u32::MAX;
    unrolled_far!(bit in BITS => {
        // SAFETY: passed on to the caller.
        peers &= unsafe { arch::ballot_same(bin & (1 << bit)) };
    });
    peers
}

/// The starts of this thread's two bins, from the `total` before them and their `counts`.
#[inline(always)]
pub(super) fn starts(total: u32, counts: u64) -> u64 {
    u64::from(total) | u64::from(total.wrapping_add(counts as u32)) << 32
}

#[inline(always)]
pub(super) fn both(counts: u64) -> u32 {
    (counts as u32).wrapping_add((counts >> 32) as u32)
}
