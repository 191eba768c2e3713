//! The reduce engine on the CPU. It ignores every hint: a false `unique` would be a data race.

use std::ops::Range;

use gatherix_kernels::params::LEAF;

use super::arithmetic::{Accumulator, Arithmetic, for_kind};
use super::lookup::{Lookup, Outcome, plan_error};
use super::parallel::{any_of_pieces, join};
use super::plan::{build_plan, groups, key_of, pairs, position_of};
use super::strip::{STRIP, Strip, TASK_ELEMENTS, scaled};
use crate::engine::{Call, Columns, Combine, Needs, Plan, Reduce, Share};
use crate::error::Result;
use crate::runtime::Stream;
use crate::tensor::Scratch;

/// # Safety
///
/// The operands must be on the CPU, and the outputs writable and overlapping nothing.
pub(crate) unsafe fn reduce(call: &Call, reduce: &Reduce, columns: &Columns) -> Result<()> {
    let (route, via) = (&reduce.route, reduce.terms.via.map(|via| Lookup::new(&via, call.bounds)));
    let task = Task { combine: &reduce.combine, share: &reduce.terms.share, via };
    if reduce.combine.arg().is_some() {
        // SAFETY: it is an element of `arg`.
        for_each_element(route.rows, columns, |strip, row, at| unsafe {
            *strip.tags(row, at) = -1i64
        });
    }
    // SAFETY: the plans are built, a plan's groups go to different rows, and the rest is passed on.
    let with_plan = |plan: &Plan| unsafe {
        reduce.terms.verdict.iter().try_for_each(|judge| plan_error(call, 0, judge))?;
        let pairs = pairs(call, plan)?;
        if let Combine::Product(kind) = reduce.combine {
            let one = kind.one();
            for_each_element(route.rows, columns, |strip, row, at| {
                strip.target::<u8>(row, at).copy_from_nonoverlapping(one.as_ptr(), one.len());
            });
        }
        for_each_share(pairs, columns, |pairs, strip| match reduce.combine.kind() {
            Some(kind) => for_kind!(kind, fold_groups)(&task, pairs, strip),
            None => copy_last(pairs, strip),
        });
        Ok(())
    };
    match route.index.plan {
        Some(plan) => with_plan(&plan),
        None => Scratch::allocated(&Stream::cpu(), Plan::room(route, 0)?, |mut scratch| {
            let plan = Plan::within(&mut scratch, route, call.bounds)?;
            // SAFETY: the plan is our own.
            unsafe { build_plan(call, route, &plan, Needs::Pairs) }.and_then(|()| with_plan(&plan))
        }),
    }
}

fn for_each_element(rows: usize, columns: &Columns, task: impl Fn(&Strip, usize, usize) + Sync) {
    for strip in (0..if rows == 0 { 0 } else { Strip::count(columns) })
        .map(|number| Strip::new(columns, number))
    {
        any_of_pieces(rows, TASK_ELEMENTS / strip.len(), |rows| {
            rows.for_each(|row| (0..strip.len()).for_each(|at| task(&strip, row, at)));
            false
        });
    }
}

/// Calls `task` on whole groups of about equal work, and on every strip of their columns.
fn for_each_share(pairs: &[u64], columns: &Columns, task: impl Fn(&[u64], &Strip) + Sync) {
    let grain = TASK_ELEMENTS.div_ceil(columns.len().clamp(1, 16 * STRIP));
    let next_group = |at: usize| match at.checked_sub(1) {
        Some(before) => {
            at + pairs[at..].partition_point(|pair| key_of(*pair) == key_of(pairs[before]))
        }
        None => 0,
    };
    any_of_pieces(pairs.len(), grain, |Range { start, end }| {
        let share = &pairs[next_group(start)..next_group(end)];
        let strips = if share.is_empty() { 0 } else { Strip::count(columns) };
        any_of_pieces(
            strips,
            TASK_ELEMENTS.div_ceil(STRIP * share.len().max(1)).max(16),
            |numbers| {
                numbers.for_each(|number| task(share, &Strip::new(columns, number)));
                false
            },
        )
    });
}

/// # Safety
///
/// The pairs must name rows of the strip's operands, whose columns are bytes.
unsafe fn copy_last(pairs: &[u64], strip: &Strip) {
    for last in groups(pairs).filter_map(<[u64]>::last) {
        let (from, to) = (position_of(*last), key_of(*last) as usize);
        // SAFETY: passed on to the caller.
        (0..strip.len())
            .for_each(|at| unsafe { *strip.target::<u8>(to, at) = *strip.source(from, at) });
    }
}

/// What all of a call's groups have in common.
struct Task<'a> {
    combine: &'a Combine<'a>,
    share: &'a Share<'a>,
    via: Option<Lookup>,
}

/// # Safety
///
/// The pairs must name rows of the strip's operands, whose elements are `T`.
unsafe fn fold_groups<T: Arithmetic>(task: &Task, pairs: &[u64], strip: &Strip) {
    let groups = Groups { task, pairs, strip };
    let sum = |value: T::Sum, _| value;
    // SAFETY: passed on to the caller.
    unsafe {
        let write = |row, at, value| *strip.target(row, at) = T::narrow(value);
        match *task.combine {
            Combine::Add(factors) | Combine::Sum(factors) => {
                let accumulates = matches!(task.combine, Combine::Add(_));
                groups.fold::<T, _>(sum, T::Sum::plus, |row, at, _, sum| {
                    let change = scaled(&factors, strip.factor::<T>(row, at), sum);
                    let old = || (*strip.target::<T>(row, at)).widen();
                    write(row, at, if accumulates { old().plus(change) } else { change });
                })
            }
            Combine::Mean(_) => groups.fold::<T, _>(sum, T::Sum::plus, |row, at, size, sum| {
                write(row, at, sum.over(size))
            }),
            Combine::Product(_) => {
                groups
                    .fold::<T, _>(sum, T::Sum::times, |row, at, _, product| write(row, at, product))
            }
            Combine::Tally(_) => groups.fold::<T, _>(
                |value, _| if value == T::Sum::ZERO { (T::Sum::ONE, 1) } else { (value, 0) },
                |left, right| (left.0.times(right.0), left.1 + right.1),
                |row, at, _, (product, zeros)| *strip.target(row, at) = [product.bits(), zeros],
            ),
            Combine::Extreme { least, arg, .. } => groups.fold::<T, _>(
                |value, position| (value, position as u32),
                |left, right| {
                    let is_better = if least { right.0 < left.0 } else { right.0 > left.0 };
                    if is_better || (right.0.is_nan() && !left.0.is_nan()) { right } else { left }
                },
                |row, at, _, (value, position)| {
                    write(row, at, value);
                    if arg.is_some() {
                        *strip.tags(row, at) = i64::from(position);
                    }
                },
            ),
            Combine::Last => {}
        }
    }
}

/// Some whole groups, in one strip. Each method needs what [`fold_groups`] does.
struct Groups<'a> {
    task: &'a Task<'a>,
    pairs: &'a [u64],
    strip: &'a Strip<'a>,
}

#[allow(clippy::missing_safety_doc)]
impl Groups<'_> {
    /// `term` gets a value and its position, and `finish` a row, a column, the group's size and
    /// what its terms came to.
    unsafe fn fold<T: Arithmetic, P: Copy + Send>(
        &self,
        term: impl Fn(T::Sum, usize) -> P + Sync,
        merge: impl Fn(P, P) -> P + Sync,
        finish: impl Fn(usize, usize, usize, P),
    ) {
        let mut partials = [term(T::Sum::ZERO, 0); STRIP];
        let partials = &mut partials[..self.strip.len()];
        for group in groups(self.pairs) {
            // SAFETY: passed on to the caller.
            unsafe { self.tree::<T, P>(group, &term, &merge, partials) };
            let row = key_of(group[0]) as usize;
            (0..).zip(&*partials).for_each(|(at, partial)| finish(row, at, group.len(), *partial));
        }
    }

    /// Pairing level by level is the same as splitting at the last power of two.
    unsafe fn tree<T: Arithmetic, P: Copy + Send>(
        &self,
        group: &[u64],
        term: &(impl Fn(T::Sum, usize) -> P + Sync),
        merge: &(impl Fn(P, P) -> P + Sync),
        partials: &mut [P],
    ) {
        if group.len() > LEAF as usize {
            let (left, right) = group.split_at(group.len().next_power_of_two() / 2);
            let mut others = [partials[0]; STRIP];
            let others = &mut others[..partials.len()];
            let in_parallel = group.len() * partials.len() > 4 * TASK_ELEMENTS;
            // SAFETY: passed on to the caller.
            let half = |half, into: &mut [P]| unsafe { self.tree::<T, P>(half, term, merge, into) };
            join(in_parallel, || half(left, partials), || half(right, others));
            return partials
                .iter_mut()
                .zip(others)
                .for_each(|(own, other)| *own = merge(*own, *other));
        }
        let mut values = [T::Sum::ZERO; STRIP];
        let values = &mut values[..partials.len()];
        for (number, position) in group.iter().copied().map(position_of).enumerate() {
            // SAFETY: passed on to the caller; `via` has an entry for each position.
            unsafe {
                let row = self.task.via.map_or(Outcome::Row(position), |via| via.find(position));
                if let Outcome::Row(row) = row {
                    self.strip.read::<T>(self.task.share, position, row, values);
                }
            }
            let terms = partials.iter_mut().zip(values.iter().map(|value| term(*value, position)));
            match number {
                0 => terms.for_each(|(partial, term)| *partial = term),
                _ => terms.for_each(|(partial, term)| *partial = merge(*partial, term)),
            }
        }
    }
}
