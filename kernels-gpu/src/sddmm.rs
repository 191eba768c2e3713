//! The sddmm primitive: a dot product for each edge and head.
//!
//! Each element of a thread's vector is one chain of columns, summed left to right, and the chains
//! combine in adjacent pairs. A short row has fewer threads, as the chains that it lacks would add
//! nothing. A thread takes a few consecutive edges, whose group's row is mostly the same one.

use crate::arch::{self, Accumulator, Params, Shared, Word};
use crate::block::offset;
use crate::number::{Number, Sum, pairwise};
use crate::params::{
    BLOCK_THREADS, IndexKind, NO_ROW, SDDMM_CHAINS, SddmmParams, TransformKind, UNSORT_ITEMS,
    UnsortParams,
};
use crate::reduce::State;
use crate::sort::{Pair, key_of};
use crate::unroll::unrolled;

/// A thread has `STEPS` vectors of `ITEMS` edges in flight. More than one step needs the columns to
/// lie along one axis.
///
/// # Safety
///
/// The parameters must describe memory that is valid for the whole launch.
#[inline(always)]
pub(crate) unsafe fn sddmm<T: Number, W: Word, const ITEMS: usize, const STEPS: usize>(
    params: Params<SddmmParams>,
    _: Shared,
) {
    let (operands, transform, bits) = (&params.operands, &params.transform, params.chain_bits);
    let (batch, head) = params.heads.div_rem(arch::global_thread() >> bits);
    let (first, turn) = (batch * ITEMS as u64, arch::thread_id() % (1 << bits));
    let mut chains = [[T::Sum::IDENTITY; 8]; ITEMS];
    // SAFETY: an edge's row is within the source and its group within the scale, unless it is
    // skipped. Whole warps reach each shuffle.
    unsafe {
        let (rows, pairs) = edges::<ITEMS>(&params, first);
        let (mut vector, threads) =
            (u64::from(turn), u64::from(SDDMM_CHAINS * T::Word::BYTES / W::BYTES));
        while vector < operands.vectors.value {
            let column = match STEPS {
                1 => operands.column(&params, vector),
                _ => operands.first_column().advanced(vector, operands.outer_strides),
            }
            .advanced(head, params.head_strides);
            let exists = |step: usize| vector + step as u64 * threads < operands.vectors.value;
            let mut words = [[[W::zeroed(); 2]; STEPS]; ITEMS];
            unrolled!(item in ITEMS => {
                let (source, scale) = (column.source(rows[item].into()), column.scale_of(pairs[item].key().into()));
                unrolled!(step in STEPS => {
                    if rows[item] != NO_ROW && exists(step) {
                        let skip = step as u64 * threads * u64::from(W::BYTES);
                        words[item][step] = [W::load(source + skip), W::load(scale + skip)];
                    }
                });
            });
            unrolled!(item in ITEMS => {
                unrolled!(step in STEPS => {
                    let (left, mut right) = (T::unpack_all(words[item][step][0]), T::unpack_all(words[item][step][1]));
                    if W::BYTES == T::Word::BYTES && transform.kind != TransformKind::NONE && rows[item] != NO_ROW {
                        let group = pairs[item].key().into();
                        let edge_value = transform.edge_value::<T>(pairs[item].position().into(), group);
                        transform.apply::<T, W>(&column, group, edge_value, &mut right);
                    }
                    // A skipped edge adds zeros, and so comes to zero.
                    if exists(step) {
                        add_products::<T, W>(&mut chains[item], &left, &right);
                    }
                });
            });
            vector += STEPS as u64 * threads;
        }

        let mut sums = [T::Sum::ZERO; ITEMS];
        unrolled!(item in ITEMS => { sums[item] = pairwise::<T, W>(chains[item]); });
        unrolled!(round in (SDDMM_CHAINS * T::Word::BYTES / W::BYTES).ilog2() => {
            if (round as u32) < bits {
                unrolled!(item in ITEMS => {
                    sums[item] = sums[item].plus(sums[item].shuffled(arch::thread_id() + (1 << round)));
                });
            }
        });
        let start = operands.start.advanced(head, params.head_strides).target as u64;
        unrolled!(item in ITEMS => {
            let place = if params.stays_sorted != 0 { first + item as u64 } else { pairs[item].position().into() };
            let target = offset(start, place, operands.row_strides.target);
            match params.output {
                _ if turn != 0 || first + item as u64 >= params.rows.len => {}
                SddmmParams::PRODUCTS => T::pack::<W>(|at| chains[item][at]).store_once(target),
                SddmmParams::WIDE => State::store(sums[item], target),
                _ => T::pack::<T::Word>(|_| sums[item]).store(target),
            }
        });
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
    let edge = |item: usize| {
        (tile * UNSORT_ITEMS as u64 + item as u64) * u64::from(BLOCK_THREADS)
            + u64::from(arch::thread_id())
    };
    let (mut positions, mut words) = ([0; UNSORT_ITEMS], [W::zeroed(); UNSORT_ITEMS]);
    // SAFETY: edges are clamped to the lists, and their positions are those of the target.
    unsafe {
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

#[inline(always)]
fn add_products<T: Number, W: Word>(
    sums: &mut [T::Sum; 8],
    left: &[T::Sum; 8],
    right: &[T::Sum; 8],
) {
    unrolled!(at in W::BYTES / T::Word::BYTES => { sums[at] = sums[at].plus(left[at].times(right[at])); });
}

/// The edges from `first` on: their rows, or [`NO_ROW`] if they are skipped, and their groups and
/// positions. Past the last edge they repeat it.
///
/// # Safety
///
/// As for [`sddmm`].
#[inline(always)]
unsafe fn edges<const ITEMS: usize>(
    params: &SddmmParams,
    first: u64,
) -> ([u32; ITEMS], [Pair; ITEMS]) {
    let edge = |item: usize| (first + item as u64).min(params.rows.len - 1);
    let (mut values, mut rows, mut pairs) = ([0; ITEMS], [0; ITEMS], [Pair(0); ITEMS]);
    // SAFETY: edges are clamped to the lists.
    unsafe {
        if params.pairs != 0 {
            // The neighbours are checked already, and a bad plan has none.
            unrolled!(item in ITEMS => {
                rows[item] = u32::load(offset(params.rows.address, edge(item), 4));
                pairs[item] = Pair(u64::load(offset(params.pairs, edge(item), 8)));
            });
            if arch::global_thread() == 0 {
                params.reporter.check_status(params.status);
            }
            return (rows, pairs);
        }
        unrolled!(item in ITEMS => {
            let own = edge(item) as u32;
            let group = if params.groups == 0 { own } else { u32::load(offset(params.groups, edge(item), 4)) };
            (values[item], pairs[item]) = (own.into(), Pair::new(group, own));
        });
        if params.rows.kind != IndexKind::ABSENT {
            values = params.rows.read_many(edge);
        }
        let is_good = params.status == 0 || params.reporter.check_status(params.status);
        unrolled!(item in ITEMS => {
            let joins = is_good && pairs[item].key() != NO_ROW;
            rows[item] = if joins { key_of(params.rows.check_bounds(values[item])) } else { NO_ROW };
        });
    }
    (rows, pairs)
}
