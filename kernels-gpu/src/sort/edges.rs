//! Makes an edge list, of two indices or of the plan of some tokens' choices, and weighs one.

use super::Pair;
use crate::arch::{self, Params, Shared, Word};
use crate::block::{offset, own_item};
use crate::lookup::Named;
use crate::number::Float;
use crate::params::{
    CheckEdgesParams, EDGE_ITEMS, EdgeListAddresses, GcnWeightsParams, ListName, NO_ROW,
    RouteParams,
};
use crate::reduce::State;
use crate::report::copy_status;
use crate::unroll::unrolled;

impl EdgeListAddresses {
    /// Skips the edge unless both ends are rows.
    ///
    /// # Safety
    ///
    /// The list must have this edge.
    #[inline(always)]
    unsafe fn set(&self, edge: u64, source: u32, target: u32) {
        let skip = if source == NO_ROW || target == NO_ROW { NO_ROW } else { 0 };
        // SAFETY: passed on to the caller.
        unsafe {
            (source | skip).store(offset(self.sources, edge, 4));
            (target | skip).store(offset(self.targets, edge, 4));
        }
    }
}

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn check_edges(params: Params<CheckEdgesParams>, _: Shared) {
    let CheckEdgesParams { source, target, loops, list, reporter } = &*params;
    let edge = |step| own_item::<EDGE_ITEMS>(arch::block_id().into(), step);
    let mut bad = false;
    // SAFETY: positions are clamped to the lists, and every thread reaches the status.
    unsafe {
        if source.len > 0 {
            let given = |step| edge(step).min(source.len - 1);
            let sources = source.read_many::<EDGE_ITEMS>(given);
            let targets = target.read_many::<EDGE_ITEMS>(given);
            let (sources, targets) = (source.keys(sources), target.keys(targets));
            bad = sources.any_bad | targets.any_bad;
            unrolled!(step in EDGE_ITEMS => {
                if edge(step) < source.len {
                    let (from, to) = (sources.keys[step], targets.keys[step]);
                    let is_replaced = *loops > 0 && from == to;
                    list.set(edge(step), from, if is_replaced { NO_ROW } else { to });
                }
            });
        }
        unrolled!(step in EDGE_ITEMS => {
            let node = edge(step).wrapping_sub(source.len);
            if node < *loops {
                list.set(edge(step), node as u32, node as u32);
            }
        });
        let (source, target) = (Named(source, ListName::SOURCE), Named(target, ListName::TARGET));
        reporter.agree_on_status(bad, &source, &target, list.status);
    }
}

/// A thread takes one place, and the start of one expert.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn route(params: Params<RouteParams>, _: Shared) {
    let (RouteParams { plan, len, experts, choices, list, by_place, by_token, offsets }, own) =
        (&*params, arch::global_thread());
    // SAFETY: the place is within the plan, whose positions are edges of the list.
    unsafe {
        let is_good = copy_status(plan.status, list.status);
        if own < u64::from(*len) {
            let pair = plan.pair(own);
            let place = if is_good && pair.key() != NO_ROW { own as u32 } else { NO_ROW };
            let edge = u64::from(pair.position());
            let token = if place == NO_ROW { NO_ROW } else { choices.div_rem(edge).0 as u32 };
            list.set(edge, place, token);
            by_token.set_unsorted(edge, token);
            place.store(offset(by_place.keys, edge, 4));
            Pair::new(place, pair.position()).0.store(offset(by_place.pairs, own, 8));
        }
        if own <= u64::from(*experts) {
            let [start] = plan.group_starts(if is_good { *len } else { 0 }, [own as u32]);
            u64::from(start).store(offset(*offsets, own, 8));
        }
    }
}

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn gcn_weights<S: Float>(params: Params<GcnWeightsParams>, _: Shared) {
    let GcnWeightsParams { list, len, degrees, out, reporter } = &*params;
    let edge = |step| own_item::<EDGE_ITEMS>(arch::block_id().into(), step);
    let (mut ends, mut products) = ([[0; 2]; EDGE_ITEMS], [0; EDGE_ITEMS]);
    // SAFETY: edges are clamped to the list, in which an edge has two nodes or none.
    unsafe {
        unrolled!(step in EDGE_ITEMS => {
            let key = |keys| u32::load(offset(keys, edge(step).min(len - 1), 4));
            ends[step] = [key(list.sources), key(list.targets)];
        });
        let is_good = reporter.check_status(list.status);
        let degree = |node: u32| u64::from(u32::load(offset(*degrees, node.into(), 4)));
        unrolled!(step in EDGE_ITEMS => {
            if is_good && ends[step][0] != NO_ROW {
                products[step] = degree(ends[step][0]) * degree(ends[step][1]);
            }
        });
        unrolled!(step in EDGE_ITEMS => {
            let weight = match products[step] {
                0 => S::ZERO,
                product => S::ONE.div(S::of(product as f64).sqrt()),
            };
            if edge(step) < *len {
                State::store(weight, offset(*out, edge(step), <S as State>::BYTES.into()));
            }
        });
    }
}
