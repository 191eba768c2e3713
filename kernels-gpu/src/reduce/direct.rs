//! Kernels in which a thread takes one lane of one entry, and no group is summed. Each is unsafe as
//! those of [`super`] are.

#![allow(clippy::missing_safety_doc)]

use super::number::Sum;
use crate::arch::{self, Params, Quad, Shared, Word};
use crate::block::{store_first, unrolled};
use crate::lookup::Row;
use crate::params::{ATOMIC_DEPTH, BLOCK_THREADS, BlankParams, DirectParams, NO_ROW, ReduceParams};

/// Copies the last row of each group to the target.
#[inline(always)]
pub(crate) unsafe fn copy_last<W: Word>(params: Params<ReduceParams>, _: Shared) {
    let (entry, lane) = params.operands.lanes.div_rem(arch::global_thread());
    let len = u64::from(params.len);
    // SAFETY: the plan is built; its keys are rows of the target, and its positions of the source.
    unsafe {
        if params.reporter.admits(params.plan.verdict) && entry < len {
            let pair = params.plan.pair(entry);
            if pair.key() != NO_ROW && !params.plan.has_key(len, entry + 1, pair.key()) {
                let column = params.operands.column(&params, lane);
                W::load(column.source(pair.position().into()))
                    .store(column.target(pair.key().into()));
            }
        }
    }
}

/// Adds each element to the target with an atomic, unless the index has a bad entry.
#[inline(always)]
pub(crate) unsafe fn add_atomic<S: Sum>(params: Params<DirectParams>, _: Shared) {
    let index = &params.lookup.index;
    // A thread keeps one column, and takes entries that are a quarter of the index apart.
    let (first, lane) = params.operands.lanes.div_rem(arch::global_thread());
    let apart = index.len.div_ceil(ATOMIC_DEPTH as u64);
    let entry = |step: usize| first + step as u64 * apart;
    let spread = |step: usize| u64::from(arch::thread_id() + step as u32 * BLOCK_THREADS);
    // SAFETY: positions are clamped to the index, and each entry is judged as it was read. Every
    // thread gets the same `any_bad`.
    unsafe {
        let entries = index.read_many::<ATOMIC_DEPTH>(|step| entry(step).min(index.len - 1));
        let column = params.operands.column(&params, lane);
        let mut values = [S::NOTHING; ATOMIC_DEPTH];
        unrolled!(step in ATOMIC_DEPTH => {
            values[step] = S::read(column.source(entry(step).min(index.len - 1)));
        });

        let any_bad = if params.any_bad != 0 {
            u32::load(params.any_bad) != 0
        } else {
            let all = index.read_many::<ATOMIC_DEPTH>(|step| spread(step).min(index.len - 1));
            let mut bad = false;
            unrolled!(step in ATOMIC_DEPTH => { bad |= index.judge(all[step]) == Row::BAD; });
            arch::barrier_or(bad)
        };
        if any_bad {
            if arch::block_id() == 0 {
                params.reporter.report_first_bad(1, |_| params.lookup);
            }
            return;
        }
        unrolled!(step in ATOMIC_DEPTH => {
            let is_mine = first < apart && entry(step) < index.len;
            if is_mine && let Some(row) = index.judge(entries[step]).number() {
                values[step].add_atomically(column.target(row));
            }
        });
    }
}

/// Sets one lane of the target in each thread.
#[inline(always)]
pub(crate) unsafe fn blank(params: Params<BlankParams>, _: Shared) {
    let (number, [a, b, c, d]) = (arch::global_thread(), params.value);
    let (row, lane) = params.operands.lanes.div_rem(number);
    // SAFETY: the lane is within the target.
    unsafe {
        let good = params.verdict == 0 || params.reporter.admits(params.verdict);
        if good && number < params.total_lanes {
            let target = params.operands.column(&params, lane).target(row);
            store_first(Quad(a, b, c, d), params.lane_bytes as u32, target);
        }
    }
}
