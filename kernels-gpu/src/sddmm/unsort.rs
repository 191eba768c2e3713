//! Moves results from the order of the sorted edges to that in which those were given.

use crate::arch::{self, Params, Shared, Word};
use crate::block::{offset, own_item};
use crate::params::{UNSORT_ITEMS, UnsortParams};
use crate::sort::Pair;
use crate::unroll::unrolled;

/// A scattered element that misses L2 costs a read and a write of its whole sector. So the target is
/// written a band at a time, and not while rows stream through the cache.
///
/// # Safety
///
/// As for [`sddmm`](super::sddmm).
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
pub(super) unsafe fn are_shuffled(pairs: u64, len: u64) -> bool {
    let mut any_is_far = false;
    unrolled!(sample in 3 => {
        let place = (sample as u32 + 1) * (len as u32 / 4);
        // SAFETY: the place is below `len`.
        let position = unsafe { Pair::load(pairs, place.into()) }.position();
        any_is_far |= position.abs_diff(place) > len as u32 / 64;
    });
    any_is_far
}
