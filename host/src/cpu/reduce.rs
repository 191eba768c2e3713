//! The reduce engine on the CPU. It ignores every hint: a false `unique` would be a data race.

use std::ops::Range;

use gatherix_kernels::params::{LEAF, Steps};
use half::{bf16, f16};

use super::lookup::{Lookup, Outcome, first_bad};
use super::parallel::{any_of_pieces, join};
use super::plan::{build_plan, groups, key_of, pairs, position_of};
use crate::engine::{Call, Columns, Combine, Factors, Plan, Reduce, Weigh};
use crate::error::Result;
use crate::runtime::Stream;
use crate::tensor::{Address, Arithmetic, NumberKind, Scratch};

/// Columns whose sums are held at once.
const STRIP: usize = 64;

/// The elements that one task takes.
const TASK_ELEMENTS: usize = 1 << 16;

macro_rules! for_kind {
    ($kind:expr, $function:ident) => {
        match $kind {
            NumberKind::F16 => $function::<f16>,
            NumberKind::BF16 => $function::<bf16>,
            NumberKind::F32 => $function::<f32>,
            NumberKind::F64 => $function::<f64>,
            NumberKind::I32 => $function::<i32>,
            NumberKind::I64 => $function::<i64>,
        }
    };
}

/// # Safety
///
/// The operands must be on the CPU, and the target writable and overlapping nothing.
pub(crate) unsafe fn reduce(call: &Call, reduce: &Reduce, columns: &Columns) -> Result<()> {
    let route = &reduce.route;
    let combine = |plan: &Plan| {
        // SAFETY: the plan is built, and its groups go to different rows.
        unsafe {
            for_each_share(pairs(call, plan)?, columns, |share, strip| match &reduce.combine {
                Combine::Last => copy_last(share, strip),
                Combine::Add(factors) => {
                    for_kind!(factors.kind, sum_groups)(share, strip, factors, true)
                }
                Combine::Sum(factors) => {
                    for_kind!(factors.kind, sum_groups)(share, strip, factors, false)
                }
            });
        }
        Ok(())
    };
    match route.index.plan {
        Some(plan) => combine(&plan),
        None => {
            Scratch::allocated(&Stream::cpu(), Plan::room(route, 0)?, |mut scratch| {
                let plan = Plan::within(&mut scratch, route, call.bounds)?;
                // SAFETY: the plan is our own.
                unsafe { build_plan(call, route, &plan) }.and_then(|()| combine(&plan))
            })
        }
    }
}

/// Up to [`STRIP`] columns.
struct Strip<'a> {
    columns: &'a Columns,
    offsets: Vec<Steps>,
}

impl<'a> Strip<'a> {
    fn new(columns: &'a Columns, number: usize) -> Self {
        let range = number * STRIP..columns.len().min((number + 1) * STRIP);
        Self { columns, offsets: range.map(|column| columns.offsets(column)).collect() }
    }

    fn source(&self, row: usize) -> Address {
        self.columns.source.offset(row as isize * self.columns.row_steps.source as isize)
    }

    fn target(&self, row: usize) -> Address {
        self.columns.target.offset(row as isize * self.columns.row_steps.target as isize)
    }

    /// `alpha * (scale * value)`, with the scale of `row` at `offsets`.
    ///
    /// # Safety
    ///
    /// The scale, if there is one, must have that element.
    #[inline(always)]
    unsafe fn scaled<T: Arithmetic>(
        &self,
        factors: &Factors,
        row: usize,
        offsets: &Steps,
        value: T::Sum,
    ) -> T::Sum {
        let alpha = match size_of::<T::Sum>() {
            4 => bytemuck::cast(factors.alpha_bits() as u32),
            _ => bytemuck::cast(factors.alpha_bits()),
        };
        let skip = row as i64 * self.columns.row_steps.scale + offsets.scale;
        // SAFETY: passed on to the caller.
        let scale =
            self.columns.scale.map(|scale| unsafe { element::<T>(scale, skip).read() }.widen());
        T::times(alpha, scale.map_or(value, |scale| T::times(scale, value)))
    }
}

fn element<T>(row: Address, offset: i64) -> *mut T {
    row.offset(offset as isize).0.cast()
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
        let strips = if share.is_empty() { 0 } else { columns.len().div_ceil(STRIP) };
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
        let (from, to) = (strip.source(position_of(*last)), strip.target(key_of(*last) as usize));
        for offsets in &strip.offsets {
            // SAFETY: passed on to the caller.
            unsafe {
                element::<u8>(to, offsets.target).write(element::<u8>(from, offsets.source).read())
            };
        }
    }
}

/// # Safety
///
/// The pairs must name rows of the strip's operands, whose elements are `T`.
unsafe fn sum_groups<T: Arithmetic>(
    pairs: &[u64],
    strip: &Strip,
    factors: &Factors,
    accumulate: bool,
) {
    let mut sums = [T::NOTHING; STRIP];
    let sums = &mut sums[..strip.offsets.len()];
    for group in groups(pairs) {
        let row = key_of(group[0]) as usize;
        // SAFETY: passed on to the caller.
        unsafe {
            sum_tree::<T>(group, strip, sums);
            for (sum, offsets) in sums.iter().zip(&strip.offsets) {
                let change = strip.scaled::<T>(factors, row, offsets, *sum);
                let target = element::<T>(strip.target(row), offsets.target);
                target.write(T::narrow(if accumulate {
                    T::plus(target.read().widen(), change)
                } else {
                    change
                }));
            }
        }
    }
}

/// Pairing level by level is the same as splitting at the last power of two.
///
/// # Safety
///
/// As for [`sum_groups`].
unsafe fn sum_tree<T: Arithmetic>(group: &[u64], strip: &Strip, sums: &mut [T::Sum]) {
    if group.len() > LEAF as usize {
        let (left, right) = group.split_at(group.len().next_power_of_two() / 2);
        let mut others = [T::NOTHING; STRIP];
        let others = &mut others[..sums.len()];
        let in_parallel = group.len() * sums.len() > 4 * TASK_ELEMENTS;
        // SAFETY: passed on to the caller.
        let half = |half, sums: &mut [T::Sum]| unsafe { sum_tree::<T>(half, strip, sums) };
        join(in_parallel, || half(left, sums), || half(right, others));
        return sums.iter_mut().zip(others).for_each(|(sum, other)| *sum = T::plus(*sum, *other));
    }
    sums.fill(T::NOTHING);
    let contiguous =
        matches!(strip.columns.axes[..], [axis] if axis.steps.source == size_of::<T>() as i64);
    for pair in group {
        let row = strip.source(position_of(*pair));
        let add = |sum: &mut T::Sum, value: T| *sum = T::plus(*sum, value.widen());
        // SAFETY: passed on to the caller.
        unsafe {
            if contiguous {
                let values = std::slice::from_raw_parts(
                    element::<T>(row, strip.offsets[0].source),
                    sums.len(),
                );
                sums.iter_mut().zip(values).for_each(|(sum, value)| add(sum, *value));
            } else {
                sums.iter_mut()
                    .zip(&strip.offsets)
                    .for_each(|(sum, at)| add(sum, element::<T>(row, at.source).read()));
            }
        }
    }
}

/// # Safety
///
/// The operands must be on the CPU, and the target writable and overlapping nothing.
pub(crate) unsafe fn weigh(
    call: &Call,
    weigh: &Weigh,
    columns: &Columns,
    keep_wide: bool,
) -> Result<()> {
    let lookup = Lookup::new(&weigh.route, call.bounds);
    for number in 0..columns.len().div_ceil(STRIP) {
        let strip = Strip::new(columns, number);
        any_of_pieces(weigh.route.len(), TASK_ELEMENTS / strip.offsets.len(), |entries| {
            // SAFETY: passed on to the caller; the pieces are disjoint.
            unsafe {
                for_kind!(weigh.factors.kind, weigh_entries)(
                    weigh, lookup, &strip, entries, keep_wide,
                )
            };
            false
        });
    }
    // SAFETY: passed on to the caller.
    unsafe { first_bad(call, 0, &weigh.route) }
}

/// # Safety
///
/// As for [`weigh`]; the entries must exist, and the table's elements be `T`.
unsafe fn weigh_entries<T: Arithmetic>(
    weigh: &Weigh,
    lookup: Lookup,
    strip: &Strip,
    entries: Range<usize>,
    keep_wide: bool,
) {
    for entry in entries {
        // SAFETY: passed on to the caller.
        unsafe {
            let outcome = lookup.find(entry);
            for offsets in &strip.offsets {
                let product = match outcome {
                    Outcome::Row(row) => {
                        let value = element::<T>(strip.source(row), offsets.source).read().widen();
                        strip.scaled::<T>(
                            &weigh.factors,
                            if weigh.scale_by_entry { entry } else { row },
                            offsets,
                            value,
                        )
                    }
                    _ => bytemuck::Zeroable::zeroed(),
                };
                match keep_wide {
                    true => element::<T::Sum>(strip.target(entry), offsets.target).write(product),
                    false => {
                        element::<T>(strip.target(entry), offsets.target).write(T::narrow(product))
                    }
                }
            }
        }
    }
}
