//! The reduce on the CPU. It ignores `unique`, as a false one would be a data race.

use super::arithmetic::{for_float, for_kind};
use super::direct::add_directly;
use super::fold::{Sources, Task, fold_groups, normalize_groups};
use super::lookup::Lookup;
use super::narrow::sum_narrow_rows;
use super::parallel::any_of_pieces;
use super::plan::{build_plan, groups, key_of, pairs, position_of, whole_groups};
use super::spmm::sum_plain_rows;
use super::status::first_bad;
use super::strip::{STRIP, Strip, TASK_ELEMENTS};
use super::transposed::with_adjacent_columns;
use crate::error::Result;
use crate::problem::{Columns, Fold, IndexMap, Needs, Reduce, Update};
use crate::runtime::RawView;
use crate::tensor::{Adjacency, Plan, zeroed_vec};

/// `map` is the edges' target. A bad `gate` stops it as a bad map does.
///
/// # Safety
///
/// The operands must be on the CPU, and the outputs writable and overlapping nothing.
pub(crate) unsafe fn reduce(
    reduce: &Reduce,
    map: &IndexMap,
    gate: Option<&IndexMap>,
    out: &RawView,
) -> Result<()> {
    let (columns, via) = (&reduce.columns(out), reduce.edges.source.index().map(Lookup::new));
    let (transform, accumulates) = (&reduce.edges.transform, reduce.accumulates());
    let task = Task {
        fold: &reduce.fold,
        accumulates,
        transform,
        sources: via.map_or(Sources::Own, Sources::Via),
    };
    let mut own_memory;
    // SAFETY: passed on to the caller. The plan is built, and its groups go to different rows.
    unsafe {
        gate.map_or(Ok(()), |gate| first_bad(gate))?;
        let unsorted = add_directly(reduce, map, columns);
        if let Some(result) = unsorted.or_else(|| sum_narrow_rows(reduce, map, columns)) {
            return result;
        }
        let plan = if let Some(plan) = map.plan() {
            *plan
        } else {
            let layout = Plan::layout(map.len())?;
            own_memory = zeroed_vec::<u64>(layout.len())?;
            let plan = map.plan_in(RawView::on_cpu(own_memory.as_mut_ptr(), layout));
            build_plan(map, &plan, Needs::Pairs).map(|()| plan)?
        };
        let pairs = pairs(&plan)?;
        // A broadcast source may have any number of columns.
        if out.layout.len() == 0 {
            return Ok(());
        }
        if let (Fold::Product(kind), Update::Overwrite) = (reduce.fold, reduce.update) {
            fill(out, kind.one());
        }
        let fold = |pairs: &[u64], strip: &Strip| match reduce.fold.kind() {
            Some(kind) if matches!(reduce.fold, Fold::LogSumExp { .. }) => {
                for_float!(kind, normalize_groups)(&task, pairs, strip)
            }
            Some(kind) => for_kind!(kind, fold_groups)(&task, pairs, strip),
            None => copy_last(pairs, strip),
        };
        with_adjacent_columns(reduce, columns, |columns| for_each_share(pairs, columns, fold))
    }
}

/// The reduction over a graph's edges, which are `sorted` by target.
///
/// # Safety
///
/// As for [`reduce`].
pub(crate) unsafe fn spmm(reduce: &Reduce, sorted: &Adjacency, out: &RawView) -> Result<()> {
    let (columns, transform) = (&reduce.columns(out), &reduce.edges.transform);
    // SAFETY: passed on to the caller. A good plan has a neighbour for each pair.
    unsafe {
        let clear = || {
            fill(out, 0);
            reduce.fold.arg().inspect(|arg| fill(arg, -1i64 as u64));
        };
        let pairs = pairs(&sorted.plan()).inspect_err(|_| clear())?;
        if out.layout.len() == 0 {
            return Ok(());
        }
        let sizes = std::slice::from_raw_parts(sorted.sizes().address.0.cast(), sorted.rows);
        let neighbours =
            std::slice::from_raw_parts(sorted.neighbours().address.0.cast(), pairs.len());
        let task = Task {
            fold: &reduce.fold,
            accumulates: false,
            transform,
            sources: Sources::Beside(pairs, neighbours),
        };
        if let Some(kind) = reduce.fold.kind()
            && !for_float!(kind, sum_plain_rows)(&task, columns, sizes)
        {
            clear();
            for_each_share(pairs, columns, |pairs, strip| {
                for_kind!(kind, fold_groups)(&task, pairs, strip)
            });
        }
    }
    Ok(())
}

/// Sets every element to the low end of `bits`.
///
/// # Safety
///
/// The view must be on the CPU and writable, with elements of 2, 4 or 8 bytes.
pub(crate) unsafe fn fill(view: &RawView, bits: u64) {
    if bits == 0 && view.layout.is_contiguous() && view.layout.len() > 0 {
        // The first touch of a new page costs more than the zeros do.
        any_of_pieces(view.layout.bytes(), 16 * TASK_ELEMENTS, |bytes| {
            // SAFETY: passed on to the caller; the pieces are disjoint.
            unsafe { view.address.offset(bytes.start as isize).0.write_bytes(0, bytes.len()) };
            false
        });
        return;
    }
    let columns = Columns::new(view, view, [None; 3], None, false);
    any_of_pieces(Strip::count(&columns), TASK_ELEMENTS / STRIP, |numbers| {
        for strip in numbers.map(|number| Strip::new(&columns, number)) {
            // SAFETY: passed on to the caller; the strips are disjoint.
            (0..strip.len()).for_each(|at| unsafe {
                match view.layout.element_bytes() {
                    2 => *strip.target(0, at) = bits as u16,
                    4 => *strip.target(0, at) = bits as u32,
                    _ => *strip.target(0, at) = bits,
                }
            });
        }
        false
    });
}

/// Calls `task` on whole groups of about equal work, and on every strip of their columns.
fn for_each_share(pairs: &[u64], columns: &Columns, task: impl Fn(&[u64], &Strip) + Sync) {
    let grain = TASK_ELEMENTS.div_ceil(columns.len().clamp(8, 2 * STRIP));
    any_of_pieces(pairs.len(), grain, |piece| {
        let share = &pairs[whole_groups(pairs, piece)];
        let strips = if share.is_empty() { 0 } else { Strip::count(columns) };
        any_of_pieces(
            strips,
            TASK_ELEMENTS.div_ceil(STRIP * share.len().max(1)).max(2),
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
