//! The sddmm primitive: a dot product for each edge and head.
//!
//! Each element of a thread's vector is one chain of columns, summed left to right, and the chains
//! combine in adjacent pairs. A short row has fewer threads, as the chains that it lacks would add
//! nothing. A thread takes a few consecutive edges, whose group's row is mostly the same one.

use crate::arch::{self, Accumulator, Params, Shared, Word};
use crate::block::{offset, own_item};
use crate::number::{Number, Sum, pairwise};
use crate::params::{
    IndexKind, NO_ROW, Operands, OutList, SDDMM_CHAINS, SddmmParams, TransformKind, UNSORT_ITEMS,
    UnsortParams,
};
use crate::reduce::State;
use crate::sort::Pair;
use crate::unroll::unrolled;

/// A thread has `STEPS` vectors of `ITEMS` edges in flight. More than one step needs the columns to
/// be adjacent, and takes no transform.
///
/// # Safety
///
/// The parameters must describe memory that is valid for the whole launch.
#[inline(always)]
pub(crate) unsafe fn sddmm<T: Number, W: Word, const ITEMS: usize, const STEPS: usize>(
    params: Params<SddmmParams>,
    _: Shared,
) {
    let (batch, head) = params.heads.div_rem(arch::global_thread() >> params.chain_bits);
    let (first, turn) = (batch * ITEMS as u64, arch::thread_id() % (1 << params.chain_bits));
    // SAFETY: passed on to the caller. Whole warps reach each shuffle.
    unsafe {
        let edges = Edges::<ITEMS>::new(&params, first);
        let stays_sorted =
            params.sorted.address != 0 && are_shuffled(params.pairs, params.rows.len);
        let chains = edges.chains::<T, W, STEPS>(&params, head, turn);
        let mut sums = [T::Sum::ZERO; ITEMS];
        unrolled!(item in ITEMS => { sums[item] = pairwise::<T, W>(chains[item]); });
        unrolled!(round in (SDDMM_CHAINS * T::Word::BYTES / W::BYTES).ilog2() => {
            if (round as u32) < params.chain_bits {
                unrolled!(item in ITEMS => {
                    sums[item] = sums[item].plus(sums[item].shuffled(arch::thread_id() + (1 << round)));
                });
            }
        });
        if turn != 0 || first >= params.rows.len {
            return;
        }

        let Operands { start, row_strides, .. } = params.operands;
        let address = start.advanced(head, params.head_strides).target as u64;
        let out = if stays_sorted {
            params.sorted
        } else {
            OutList { address, stride: row_strides.target }
        };
        let target = |item: usize| {
            let place = if stays_sorted { edges.place(item) } else { edges.pairs[item].position() };
            offset(out.address, place.into(), out.stride)
        };
        let kept = |item: usize, sum| if edges.rows[item] == NO_ROW { T::Sum::ZERO } else { sum };
        if params.output == SddmmParams::PRODUCTS && W::BYTES > T::Word::BYTES {
            unrolled!(item in ITEMS => { T::pack::<W>(|at| kept(item, chains[item][at])).store_once(target(item)); });
        } else if params.output == SddmmParams::WIDE && T::DROPS > 0 {
            unrolled!(item in ITEMS => { State::store(kept(item, sums[item]), target(item)); });
        } else {
            unrolled!(item in ITEMS => { T::pack::<T::Word>(|_| kept(item, sums[item])).store(target(item)); });
        }
    }
}

/// A thread's consecutive edges. Past the last one they repeat it.
struct Edges<const ITEMS: usize> {
    first: u32,
    /// How many edges follow the first.
    later: u32,
    /// [`NO_ROW`] for an edge that is skipped.
    rows: [u32; ITEMS],
    /// Of a group and a position.
    pairs: [Pair; ITEMS],
}

/// Each unsafe method needs `params` to be valid.
#[allow(clippy::missing_safety_doc)]
impl<const ITEMS: usize> Edges<ITEMS> {
    #[inline(always)]
    fn place(&self, item: usize) -> u32 {
        self.first + self.later.min(item as u32)
    }

    #[inline(always)]
    unsafe fn new(params: &SddmmParams, first: u64) -> Self {
        let last = params.rows.len - 1;
        let (first, later) = (first.min(last) as u32, last.saturating_sub(first) as u32);
        let mut edges = Self { first, later, rows: [0; ITEMS], pairs: [Pair(0); ITEMS] };
        // SAFETY: places are clamped to the lists.
        unsafe {
            if params.pairs != 0 {
                // The neighbours are checked already, and a bad plan has none.
                unrolled!(item in ITEMS => {
                    let place = edges.place(item).into();
                    edges.rows[item] = u32::load(offset(params.rows.address, place, 4));
                    edges.pairs[item] = Pair(u64::load(offset(params.pairs, place, 8)));
                });
                if arch::global_thread() == 0 {
                    params.reporter.check_status(params.status);
                }
                return edges;
            }
            let mut values = [0; ITEMS];
            unrolled!(item in ITEMS => {
                let own = edges.place(item);
                let group = if params.groups == 0 { own } else { u32::load(offset(params.groups, own.into(), 4)) };
                (values[item], edges.pairs[item]) = (own.into(), Pair::new(group, own));
            });
            if params.rows.kind != IndexKind::ABSENT {
                values = params.rows.read_many(|item| edges.place(item).into());
            }
            let is_good = params.status == 0 || params.reporter.check_status(params.status);
            let rows = params.rows.keys(values).keys;
            unrolled!(item in ITEMS => {
                let joins = is_good && edges.pairs[item].key() != NO_ROW;
                edges.rows[item] = if joins { rows[item] } else { NO_ROW };
            });
        }
        edges
    }

    /// For each edge, the sums of the products in the chains of the thread that has this `turn`. A
    /// skipped edge reads row 0 of both operands, so that no load needs a test.
    #[inline(always)]
    unsafe fn chains<T: Number, W: Word, const STEPS: usize>(
        &self,
        params: &Params<SddmmParams>,
        head: u64,
        turn: u32,
    ) -> [[T::Sum; 8]; ITEMS] {
        let (operands, transform) = (&params.operands, &params.transform);
        let (mut chains, mut starts) = ([[T::Sum::IDENTITY; 8]; ITEMS], [[0; 2]; ITEMS]);
        unrolled!(item in ITEMS => {
            let own = |row: u32| if self.rows[item] == NO_ROW { 0 } else { row.into() };
            starts[item] = [
                offset(0, own(self.rows[item]), operands.row_strides.source),
                offset(0, own(self.pairs[item].key()), operands.row_strides.scale),
            ];
        });
        let (mut vector, threads) =
            (u64::from(turn), u64::from(SDDMM_CHAINS * T::Word::BYTES / W::BYTES));
        while vector < operands.vectors.value {
            let exists = |step: usize| vector + step as u64 * threads < operands.vectors.value;
            let mut words = [[[W::zeroed(); 2]; STEPS]; ITEMS];
            // SAFETY: the vectors exist, and so do the rows.
            unsafe {
                let column = match STEPS {
                    1 => operands.column(params, vector),
                    _ => operands.first_column().advanced(vector, operands.outer_strides),
                }
                .advanced(head, params.head_strides);
                unrolled!(item in ITEMS => {
                    let source = column.source(0).wrapping_add(starts[item][0]);
                    let scale = column.scale_of(0).wrapping_add(starts[item][1]);
                    unrolled!(step in STEPS => {
                        if exists(step) {
                            let skip = step as u64 * threads * u64::from(W::BYTES);
                            words[item][step] = [W::load(source + skip), W::load(scale + skip)];
                        }
                    });
                });
                unrolled!(item in ITEMS => {
                    unrolled!(step in STEPS => {
                        let (left, mut right) = (T::unpack_all(words[item][step][0]), T::unpack_all(words[item][step][1]));
                        let may_transform = STEPS == 1 && W::BYTES == T::Word::BYTES;
                        if may_transform && transform.kind != TransformKind::NONE && self.rows[item] != NO_ROW {
                            let (group, position) = (self.pairs[item].key().into(), self.pairs[item].position());
                            let edge_value = transform.edge_value::<T>(position.into(), group);
                            transform.apply::<T, W>(&column, group, edge_value, &mut right);
                        }
                        if exists(step) {
                            add_products::<T, W>(&mut chains[item], &left, &right);
                        }
                    });
                });
            }
            vector += STEPS as u64 * threads;
        }
        chains
    }
}

/// Moves results from the order of the sorted edges to that in which those were given.
///
/// A scattered element that misses L2 costs a read and a write of its whole sector. So the target is
/// written a band at a time, and not while rows stream through the cache.
///
/// # Safety
///
/// As for [`sddmm`].
#[inline(always)]
pub(crate) unsafe fn unsort<W: Word>(params: Params<UnsortParams>, _: Shared) {
    let (band, tile) = params.blocks.div_rem(arch::block_id().into());
    let edge = |item| own_item::<UNSORT_ITEMS>(tile, item);
    let (mut positions, mut words) = ([0; UNSORT_ITEMS], [W::zeroed(); UNSORT_ITEMS]);
    // SAFETY: edges are clamped to the lists, and their positions are those of the target.
    unsafe {
        if !are_shuffled(params.pairs, params.len) {
            return;
        }
        unrolled!(item in UNSORT_ITEMS => {
            let edge = edge(item).min(params.len - 1);
            positions[item] = Pair(u64::load_evict_first(offset(params.pairs, edge, 8))).position();
            words[item] = W::load_evict_first(offset(params.source, edge, W::BYTES.into()));
        });
        unrolled!(item in UNSORT_ITEMS => {
            let within = u64::from(positions[item]).wrapping_sub(band * params.band_len);
            if within < params.band_len && edge(item) < params.len {
                params.target.set(positions[item].into(), words[item]);
            }
        });
    }
}

/// Whether the sort has moved some of a few sampled edges far. If not, as for a CSR matrix or a batch
/// of small graphs, results go straight to their places. Either answer gives the same results.
///
/// # Safety
///
/// There must be `len` sorted pairs, and at least one.
#[inline(always)]
unsafe fn are_shuffled(pairs: u64, len: u64) -> bool {
    let mut any_is_far = false;
    unrolled!(sample in 3 => {
        let place = (sample as u32 + 1) * (len as u32 / 4);
        // SAFETY: the place is below `len`.
        let position = Pair(unsafe { u64::load(offset(pairs, place.into(), 8)) }).position();
        any_is_far |= position.abs_diff(place) > len as u32 / 64;
    });
    any_is_far
}

#[inline(always)]
fn add_products<T: Number, W: Word>(
    sums: &mut [T::Sum; 8],
    left: &[T::Sum; 8],
    right: &[T::Sum; 8],
) {
    unrolled!(at in W::BYTES / T::Word::BYTES => { sums[at] = sums[at].plus(left[at].times(right[at])); });
}
