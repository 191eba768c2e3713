//! Finds the rows of a thread's edges, and the places of their results.

use super::unsort::are_shuffled;
use crate::arch::{self, Word};
use crate::block::offset;
use crate::params::{IndexKind, NO_ROW, Operands, SddmmParams};
use crate::sort::Pair;
use crate::unroll::unrolled;

/// A thread's consecutive edges. Past the last one they repeat it.
#[derive(Clone, Copy)]
pub(super) struct Edges<const ITEMS: usize> {
    pub(super) first: u32,
    /// [`NO_ROW`] for an edge that is skipped.
    pub(super) rows: [u32; ITEMS],
    pub(super) groups: [u32; ITEMS],
}

/// Each unsafe method needs `params` to be valid.
#[allow(clippy::missing_safety_doc)]
impl<const ITEMS: usize> Edges<ITEMS> {
    #[inline(always)]
    fn place(&self, params: &SddmmParams, item: usize) -> u32 {
        self.first + (params.rows.len as u32 - 1 - self.first).min(item as u32)
    }

    #[inline(always)]
    pub(super) unsafe fn position(&self, params: &SddmmParams, item: usize) -> u32 {
        let place = self.place(params, item);
        if params.pairs == 0 {
            return place;
        }
        // SAFETY: the place is clamped to the pairs.
        unsafe { Pair::load(params.pairs, place.into()) }.position()
    }

    /// The `first` edge must exist.
    #[inline(always)]
    pub(super) unsafe fn new(params: &SddmmParams, first: u32) -> Self {
        let mut edges = Self { first, rows: [0; ITEMS], groups: [0; ITEMS] };
        // SAFETY: places are clamped to the lists.
        unsafe {
            if params.pairs != 0 {
                // The neighbours are checked already, and a bad plan has none.
                unrolled!(item in ITEMS => {
                    let place = edges.place(params, item).into();
                    edges.rows[item] = u32::load(offset(params.rows.address, place, 4));
                    edges.groups[item] = Pair::load(params.pairs, place).key();
                });
                if arch::global_thread() == 0 {
                    params.reporter.check_status(params.status);
                }
                return edges;
            }
            let mut values = [0; ITEMS];
            unrolled!(item in ITEMS => {
                let own = edges.place(params, item);
                let group = if params.groups == 0 { own } else { u32::load(offset(params.groups, own.into(), 4)) };
                (values[item], edges.groups[item]) = (own.into(), group);
            });
            if params.rows.kind != IndexKind::ABSENT {
                values = params.rows.read_many(|item| edges.place(params, item).into());
            }
            let is_good = params.status == 0 || params.reporter.check_status(params.status);
            let rows = params.rows.keys(values).keys;
            unrolled!(item in ITEMS => {
                let joins = is_good && edges.groups[item] != NO_ROW;
                edges.rows[item] = if joins { rows[item] } else { NO_ROW };
            });
        }
        edges
    }

    /// Those of another thread of the warp, all of which must make this call.
    #[inline(always)]
    pub(super) unsafe fn of_thread(&self, from: u32) -> Self {
        // SAFETY: passed on to the caller.
        let of = |word: u32| unsafe { arch::shuffle(word, from) };
        let mut theirs = Self { first: of(self.first), ..*self };
        unrolled!(item in ITEMS => {
            (theirs.rows[item], theirs.groups[item]) = (of(self.rows[item]), of(self.groups[item]));
        });
        theirs
    }

    /// Where their results for a `head` go.
    #[inline(always)]
    pub(super) unsafe fn targets(&self, params: &SddmmParams, head: u64) -> [u64; ITEMS] {
        let (Operands { start, row_strides, .. }, mut targets) = (params.operands, [0; ITEMS]);
        let address = start.advanced(head, params.head_strides).target as u64;
        // SAFETY: passed on to the caller. Results stay sorted only if there are pairs.
        unsafe {
            let stays_sorted =
                params.sorted.address != 0 && are_shuffled(params.pairs, params.rows.len);
            unrolled!(item in ITEMS => {
                let position = self.position(params, item).into();
                let sorted = offset(params.sorted.address, self.place(params, item).into(), params.sorted.stride);
                targets[item] = if stays_sorted { sorted } else { offset(address, position, row_strides.target) };
            });
        }
        targets
    }
}
