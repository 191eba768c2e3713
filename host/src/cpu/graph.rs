//! A graph's plan on the CPU. One that is bad has its status and nothing else.

use gatherix_kernels::params::{ErrorRecord, ListName, NO_ROW, NumberKind};

use super::lookup::{Lookup, Outcome};
use super::parallel::any_of_pieces;
use super::plan::{TASK_ENTRIES, groups, key_of, pairs, position_of};
use super::status::{plan_error, status};
use super::strip::item;
use crate::error::Result;
use crate::problem::{IndexMap, Route};
use crate::runtime::RawView;
use crate::tensor::{Adjacency, EdgeList, End, Plan};

/// Gives the plan `to` the status of `from`, and returns that error.
///
/// # Safety
///
/// Both must be on the CPU; `from` has its status, and `to` is writable.
unsafe fn copy_status(from: &Plan, to: &Plan) -> Result<()> {
    // SAFETY: a plan starts with its status.
    unsafe {
        *to.memory.address.0.cast::<ErrorRecord>() = *from.memory.address.0.cast();
        plan_error(to)
    }
}

/// Skips the edge unless it has both ends.
///
/// # Safety
///
/// The list must be on the CPU and writable, and have this edge.
unsafe fn setter(list: &EdgeList) -> impl Fn(usize, Option<[usize; 2]>) + Sync {
    let keys = [list.keys(false).address, list.keys(true).address];
    move |edge, ends| {
        for (keys, key) in
            keys.iter().zip(ends.map_or([NO_ROW; 2], |ends| ends.map(|it| it as u32)))
        {
            // SAFETY: passed on to the caller.
            unsafe { keys.0.cast::<u32>().add(edge).write(key) };
        }
    }
}

/// What the list has beyond the given edges is self-loops, which take the place of given ones.
///
/// # Safety
///
/// All must be on the CPU, and the ends equally long. The list must be writable, have a status, and
/// be longer by at most the number of nodes.
pub(crate) unsafe fn check_edges(
    source: &IndexMap,
    target: &IndexMap,
    list: &EdgeList,
) -> Result<()> {
    let lookups = [source, target].map(Lookup::new);
    // SAFETY: passed on to the caller; the pieces are disjoint.
    unsafe {
        let (head, set) = (list.head(target.rows), setter(list));
        plan_error(&head)?;
        let (given, loops) = (source.len(), list.len - source.len());
        (0..loops).for_each(|node| set(given + node, Some([node, node])));
        let any_bad = any_of_pieces(given, TASK_ENTRIES, |edges| {
            edges.fold(false, |any_bad, edge| {
                let ends = lookups.map(|lookup| lookup.find(edge));
                let kept = match ends {
                    [Outcome::Row(from), Outcome::Row(to)] if loops == 0 || from != to => {
                        Some([from, to])
                    }
                    _ => None,
                };
                set(edge, kept);
                any_bad || ends.iter().any(|end| matches!(end, Outcome::Bad { .. }))
            })
        });
        if any_bad {
            *head.memory.address.0.cast() = match status(source) {
                found if found.published != 0 => ErrorRecord { list: ListName::SOURCE, ..found },
                _ => ErrorRecord { list: ListName::TARGET, ..status(target) },
            };
        }
        plan_error(&head)
    }
}

/// # Safety
///
/// All must be on the CPU and made for the route, with `plan` built and the outputs writable.
pub(crate) unsafe fn route(route: &Route, plan: &Plan, list: &EdgeList) -> Result<()> {
    // SAFETY: passed on to the caller. A plan's positions are the list's edges.
    unsafe {
        copy_status(plan, &list.head(route.tokens))?;
        let (pairs, set) = (pairs(plan)?, setter(list));
        for (place, &pair) in pairs.iter().enumerate() {
            let token = position_of(pair) / (plan.len / route.tokens);
            set(position_of(pair), (key_of(pair) != NO_ROW).then_some([place, token]));
        }
        for expert in 0..=plan.size {
            *item(&route.offsets, expert) =
                pairs.partition_point(|it| (key_of(*it) as usize) < expert) as i64;
        }
    }
    Ok(())
}

/// Writes the status, the neighbours and the sizes.
///
/// # Safety
///
/// Both must be on the CPU, and `sorted` be writable and hold the plan of the end's keys.
pub(crate) unsafe fn schedule(end: &End, sorted: &Adjacency) -> Result<()> {
    let (others, neighbours, sizes) =
        (end.list.keys(!end.is_target), sorted.neighbours(), sorted.sizes());
    // SAFETY: passed on to the caller; the pieces are disjoint, and keys are rows.
    unsafe {
        copy_status(&end.list.head(0), &sorted.plan())?;
        let pairs = pairs(&sorted.plan())?;
        any_of_pieces(pairs.len(), TASK_ENTRIES, |edges| {
            edges.for_each(|edge| {
                *item::<u32>(&neighbours, edge) = *item(&others, position_of(pairs[edge]))
            });
            false
        });
        sizes.address.0.write_bytes(0, sizes.layout.bytes());
        groups(pairs)
            .for_each(|group| *item(&sizes, key_of(group[0]) as usize) = group.len() as u32);
    }
    Ok(())
}

/// # Safety
///
/// All must be on the CPU. The `list`'s ends are among the same nodes, and its edges are `sorted`.
/// `out` must be writable, and have an `f32` or `f64` of this `kind` for each edge.
pub(crate) unsafe fn gcn_weights(
    kind: NumberKind,
    list: &EdgeList,
    sorted: &Adjacency,
    out: &RawView,
) -> Result<()> {
    let (keys, degrees) = ([false, true].map(|it| list.keys(it)), sorted.sizes());
    // SAFETY: passed on to the caller; the pieces are disjoint, and keys are nodes.
    unsafe {
        plan_error(&sorted.plan())
            .inspect_err(|_| out.address.0.write_bytes(0, out.layout.bytes()))?;
        let degree = |end: usize, edge| match *item::<u32>(&keys[end], edge) {
            NO_ROW => 0,
            node => u64::from(*item::<u32>(&degrees, node as usize)),
        };
        any_of_pieces(list.len, TASK_ENTRIES, |edges| {
            for edge in edges {
                let product = match degree(0, edge) * degree(1, edge) {
                    0 => f64::INFINITY,
                    product => product as f64,
                };
                match kind {
                    NumberKind::F32 => *item(out, edge) = (product as f32).sqrt().recip(),
                    _ => *item(out, edge) = product.sqrt().recip(),
                }
            }
            false
        });
    }
    Ok(())
}
