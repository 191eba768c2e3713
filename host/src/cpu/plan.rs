//! Index plans on the CPU.

use bytemuck::Zeroable;
use gatherix_kernels::params::{ErrorRecord, NO_ROW};

use super::lookup::{Lookup, Outcome, plan_error, verdict};
use super::parallel::{any_of_pieces, sort};
use crate::engine::{Call, Plan, Route};
use crate::error::Result;
use crate::tensor::{Address, zeroed_vec};

const TASK_ENTRIES: usize = 1 << 15;

pub(super) fn key_of(pair: u64) -> u32 {
    (pair >> 32) as u32
}

pub(super) fn position_of(pair: u64) -> usize {
    pair as u32 as usize
}

/// Fills `plan` in.
///
/// # Safety
///
/// The route and the plan must be on the CPU, and the plan writable and made for the route.
pub(crate) unsafe fn build_plan(call: &Call, route: &Route, plan: &Plan) -> Result<()> {
    let (lookup, keys, pairs) = (Lookup::new(route, call.bounds), plan.keys(), plan.pairs());
    // SAFETY: the position is within the plan, and no other task has it.
    let write = |position: usize, key: u32| unsafe {
        { keys }.0.cast::<u32>().add(position).write(key);
        { pairs }.0.cast::<u64>().add(position).write(u64::from(key) << 32 | position as u64);
    };
    let any_bad = any_of_pieces(plan.len, TASK_ENTRIES, |positions| {
        positions.fold(false, |any_bad, position| {
            // SAFETY: the position is within the index.
            let outcome = unsafe { lookup.find(position) };
            write(position, if let Outcome::Row(row) = outcome { row as u32 } else { NO_ROW });
            any_bad || matches!(outcome, Outcome::Bad { .. })
        })
    });
    // SAFETY: passed on to the caller. A plan starts with its verdict.
    unsafe {
        let found = if any_bad { verdict(route, call.bounds) } else { ErrorRecord::zeroed() };
        plan.memory.address.0.cast::<ErrorRecord>().write(found);
        plan_error(call, 0, plan)?;
    }
    // No two pairs are equal, so any sort is a stable one by key.
    // SAFETY: the pairs were just written, and nothing else refers to them.
    sort(unsafe { std::slice::from_raw_parts_mut(pairs.0.cast(), plan.len) });
    Ok(())
}

/// The sorted pairs, or a bad plan's error.
///
/// # Safety
///
/// The plan must be on the CPU, and built.
pub(super) unsafe fn pairs<'a>(call: &Call, plan: &Plan<'a>) -> Result<&'a [u64]> {
    // SAFETY: passed on to the caller.
    unsafe {
        plan_error(call, 0, plan)?;
        Ok(std::slice::from_raw_parts(plan.pairs().0.cast(), plan.len))
    }
}

/// The sorted `pairs` that have a row, group by group.
pub(super) fn groups(pairs: &[u64]) -> impl Iterator<Item = &[u64]> {
    pairs.chunk_by(|a, b| key_of(*a) == key_of(*b)).filter(|group| key_of(group[0]) != NO_ROW)
}

/// # Safety
///
/// The plan must be on the CPU and built, and `out` have room for an `i64` for each entry.
pub(crate) unsafe fn winners(call: &Call, plan: &Plan, out: Address) -> Result<()> {
    let out = out.0.cast::<i64>();
    // SAFETY: positions are below the plan's length.
    unsafe {
        (0..plan.len).for_each(|position| out.add(position).write(-1));
        for last in groups(pairs(call, plan)?).filter_map(<[u64]>::last) {
            out.add(position_of(*last)).write(key_of(*last).into());
        }
    }
    Ok(())
}

/// The distinct rows, each entry's place among them, and how often each occurs.
///
/// # Safety
///
/// The plan must be on the CPU, and built.
pub(crate) unsafe fn unique(call: &Call, plan: &Plan) -> Result<[Vec<i64>; 3]> {
    // SAFETY: passed on to the caller.
    let pairs = unsafe { pairs(call, plan) }?;
    let count = groups(pairs).count();
    let (mut rows, mut inverse, mut counts) =
        (zeroed_vec(count)?, zeroed_vec(plan.len)?, zeroed_vec(count)?);
    inverse.fill(-1);
    for (number, group) in groups(pairs).enumerate() {
        (rows[number], counts[number]) = (key_of(group[0]).into(), group.len() as i64);
        group.iter().for_each(|pair| inverse[position_of(*pair)] = number as i64);
    }
    Ok([rows, inverse, counts])
}
