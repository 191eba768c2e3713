//! A sum in the fixed order, by an index so short that only its latency counts. It needs no sort,
//! and so only one launch.
//!
//! ```text
//! every block checks the whole index, and keeps its keys in shared memory
//! a warp takes one entry and a chunk of its row, and finds the entries with the same key
//! the warp of a group's first entry lists those, and sums their rows
//! if they are more than a leaf, each warp of the block sums a part of them
//! ```

use crate::arch::{self, Accumulator, Half, Params, Quad, Shared, Word};
use crate::block::WARPS;
use crate::number::{Number, Sum};
use crate::operands::Column;
use crate::params::{
    BLOCK_THREADS, DIRECT_ITEMS, LEAF, Lookup, NO_ROW, NODE_ENTRIES, SELF_CHECKED_ENTRIES,
    ShortSumParams, WARP,
};
use crate::unroll::unrolled;

const ENTRIES: u32 = SELF_CHECKED_ENTRIES as u32;

// A thread has a bit for each of its entries. A group is at most one node of the tree, of which a
// warp's part is at most two leaves.
const _: () = assert!(ENTRIES == WARP * u32::BITS && ENTRIES <= NODE_ENTRIES);
const _: () = assert!(ENTRIES <= 2 * LEAF * WARPS && WARPS == 8);

/// A gap after each thread's keys keeps the threads off one bank.
#[inline(always)]
const fn padded(entry: u32) -> u32 {
    entry + entry / u32::BITS * 4
}

/// Where shared memory has, after the keys, each warp's group, their sizes, and the sums of parts.
const GROUPS: u32 = 4 * padded(ENTRIES);
const SIZES: u32 = GROUPS + WARPS * 2 * ENTRIES;
const PARTS: u32 = SIZES + WARPS * 4;

/// A thread's sums are at most twice the size of its vector.
pub(crate) const SHORT_SHARED_BYTES: usize = (PARTS + BLOCK_THREADS * 2 * Quad::BYTES) as usize;

/// Rows that a thread has in flight.
const BATCH: usize = 8;

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn sum_short<T: Number, W: Word>(params: Params<ShortSumParams>, shared: Shared) {
    let (index, operands, thread) = (&params.index, &params.operands, arch::thread_id());
    let ((tile, chunk), warp) = (params.chunks.div_rem(arch::block_id().into()), thread / WARP);
    // Long groups tend to start side by side, or at even steps, and should not share a block.
    let entry =
        u64::from(warp) * params.tiles.value + params.tiles.div_rem(tile + u64::from(warp)).1;
    let vector = chunk * u64::from(WARP) + u64::from(thread % WARP);
    let (keys, sizes) = (shared.after::<u32>(0), shared.after::<u32>(SIZES));
    let group = |warp: u32| shared.after::<Half>(GROUPS).after(warp * ENTRIES);
    // SAFETY: the entry and the vector are clamped, and a key is a checked row. A warp's threads
    // share their key, and a block's threads read the same sizes.
    unsafe {
        let share = index.read_share();
        let column = operands.column(&params, vector.min(operands.vectors.value - 1));
        // Whichever warp sums this row will find it in L2.
        arch::prefetch(column.source(entry.min(index.len - 1)));
        let found = index.keys(share);
        unrolled!(step in DIRECT_ITEMS => {
            let place = thread + step as u32 * BLOCK_THREADS;
            keys.set(padded(place), if u64::from(place) < index.len { found.keys[step] } else { NO_ROW });
        });
        if arch::barrier_or(found.any_bad) {
            return params.reporter.report_first_bad(1, |_| Lookup::direct(*index));
        }
        let key = if entry < index.len { keys.get(padded(entry as u32)) } else { NO_ROW };
        if key != NO_ROW && operands.accumulate != 0 {
            arch::prefetch(column.target(key.into()));
        }
        let size = list_group(keys, key, entry as u32, group(warp));
        if thread % WARP == 0 {
            sizes.set(warp, size);
        }
        let mut sums = [T::Sum::IDENTITY; 8];
        let mut owner = if arch::barrier_or(size > LEAF) { 0 } else { WARPS };
        while owner < WARPS {
            let (len, parts) = (sizes.get(owner), shared.after(PARTS));
            if len > LEAF {
                store_part::<T, W>(&column, group(owner), len, parts);
                arch::barrier();
                if owner == warp {
                    sums = join_parts::<T, W>(parts);
                }
                arch::barrier();
            }
            owner += 1;
        }
        if size > 0 && vector < operands.vectors.value {
            let old: W = column.old(key.into());
            if size <= LEAF {
                sums = sum::<T, W>(&column, group(warp), size);
            }
            column.finish::<T, W>(key.into(), old, &mut sums);
        }
    }
}

/// Lists the positions that have `key` and counts them, if `entry` is their first. Else it gives 0.
///
/// # Safety
///
/// All threads of the warp must make this same call, with a `group` of their own, once the `keys`
/// are complete.
#[inline(always)]
unsafe fn list_group(keys: Shared<u32>, key: u32, entry: u32, group: Shared<Half>) -> u32 {
    let (lane, mut matches) = (arch::thread_id() % WARP, 0u32);
    let own = keys.after::<Quad>(padded(lane * u32::BITS));
    // SAFETY: passed on to the caller. Each thread lists its matches behind those of the lower ones.
    unsafe {
        unrolled!(four in u32::BITS / 4 => {
            let Quad(a, b, c, d) = own.get(four as u32);
            let bit = |it: u32, at: usize| u32::from(it == key) << (4 * four + at);
            matches |= bit(a, 0) | bit(b, 1) | bit(c, 2) | bit(d, 3);
        });
        if key == NO_ROW {
            matches = 0;
        }
        let mut end = matches.count_ones();
        unrolled!(round in WARP.ilog2() => {
            let lower = arch::shuffle(end, lane.wrapping_sub(1 << round));
            end += if lane >= 1 << round { lower } else { 0 };
        });
        let mut next = end - matches.count_ones();
        let earlier = next + (matches & ((1 << (entry % u32::BITS)) - 1)).count_ones();
        let (earlier, size) =
            (arch::shuffle(earlier, entry / u32::BITS), arch::shuffle(end, WARP - 1));
        while earlier == 0 && matches != 0 {
            group.set(next, Half(lane * u32::BITS + matches.trailing_zeros()));
            (next, matches) = (next + 1, matches & (matches - 1));
        }
        arch::warp_barrier();
        if earlier == 0 { size } else { 0 }
    }
}

/// The accumulators of every thread's vector, one element after another.
type Parts<T> = Shared<<<T as Number>::Sum as Number>::Word>;

/// Sums this warp's subtree of a long `group`.
///
/// # Safety
///
/// As for [`sum`], and no other thread may be reading the `parts`.
#[inline(always)]
unsafe fn store_part<T: Number, W: Word>(
    column: &Column,
    group: Shared<Half>,
    size: u32,
    parts: Parts<T>,
) {
    let (thread, most) = (arch::thread_id(), if size > WARPS * LEAF { 2 * LEAF } else { LEAF });
    let start = thread / WARP * most;
    // SAFETY: passed on to the caller.
    unsafe {
        let sums = sum::<T, W>(column, group.after(start), size.saturating_sub(start).min(most));
        unrolled!(at in W::BYTES / T::Word::BYTES => {
            parts.set(at as u32 * BLOCK_THREADS + thread, T::Sum::pack(|_| sums[at]));
        });
    }
}

/// # Safety
///
/// A barrier must part this from the stores of the `parts`.
#[inline(always)]
unsafe fn join_parts<T: Number, W: Word>(parts: Parts<T>) -> [T::Sum; 8] {
    let mut sums = [T::Sum::IDENTITY; 8];
    unrolled!(at in W::BYTES / T::Word::BYTES => {
        let first = at as u32 * BLOCK_THREADS + arch::thread_id() % WARP;
        // SAFETY: passed on to the caller.
        let part = |warp: u32| T::Sum::unpack(unsafe { parts.get(first + warp * WARP) }, 0);
        let half = |warp: u32| part(warp).plus(part(warp + 1)).plus(part(warp + 2).plus(part(warp + 3)));
        sums[at] = half(0).plus(half(4));
    });
    sums
}

/// One vector of the sum of the rows of a `group` of at most two leaves.
///
/// # Safety
///
/// It must list `size` positions in the source.
#[inline(always)]
unsafe fn sum<T: Number, W: Word>(column: &Column, group: Shared<Half>, size: u32) -> [T::Sum; 8] {
    let ([mut first_leaf, mut sums], mut done) = ([[T::Sum::IDENTITY; 8]; 2], 0);
    while done < size {
        if done == LEAF {
            (first_leaf, sums) = (sums, first_leaf);
        }
        let mut words = [T::pack::<W>(|_| T::Sum::IDENTITY); BATCH];
        unrolled!(step in BATCH => {
            if done + (step as u32) < size {
                // SAFETY: passed on to the caller.
                words[step] = unsafe { W::load(column.source(group.get(done + step as u32).0.into())) };
            }
        });
        unrolled!(step in BATCH => {
            unrolled!(at in W::BYTES / T::Word::BYTES => { sums[at] = sums[at].plus(T::unpack(words[step], at)); });
        });
        done += BATCH as u32;
    }
    unrolled!(at in W::BYTES / T::Word::BYTES => { sums[at] = first_leaf[at].plus(sums[at]); });
    sums
}
