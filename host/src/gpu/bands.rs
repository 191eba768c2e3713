//! Plans a gather that takes its table a band at a time.

use gatherix_kernels::Kernel::gather_bands;
use gatherix_kernels::params::{BandsParams, Divisor, MAX_STRETCH, Selection, SmallDivisor};

use super::lanes::Lane;
use super::{Planner, Target, tuning};
use crate::error::Result;
use crate::problem::Walk;

/// Memory is written in sectors of this size. Neighbouring rows are written at different times, and
/// sharing a sector would take `select/products-400B` from 314 µs to 430.
const SECTOR_BYTES: u64 = 32;

/// The number of bands, if they pay. The walk's only axis must be the index.
pub(super) fn band_count(walk: &Walk, lane: Lane, target: &Target) -> Option<u64> {
    let ends = walk.out.bits() | walk.axes[0].out_stride as u64 | walk.run_bytes as u64;
    let suits = lane == Lane::WIDEST && ends.is_multiple_of(SECTOR_BYTES);
    let (len, rows) = (walk.route.len() as u64, walk.route.rows as u64);
    tuning::bands(len, rows, walk.run_bytes as u64, target)
        .filter(|&count| suits && count <= MAX_STRETCH.into() && rows >> 32 == 0)
}

impl Planner<'_> {
    pub(super) fn bands(&mut self, count: u64, walk: &Walk, rows: Selection) -> Result<()> {
        let share = tuning::band_share(walk.run_bytes as u64).min(u64::from(MAX_STRETCH) / count);
        let stretches = rows.index.len.div_ceil(count * share);
        let run_lanes = Lane::WIDEST.count_in(walk.run_bytes);
        let params = BandsParams {
            stretches: Divisor::new(stretches),
            stretch_len: count * share,
            share: share as u32,
            band_factor: ((count << 32) / rows.index.size) as u32,
            span: SmallDivisor::saturating(run_lanes),
            run_lanes: Divisor::new(run_lanes),
            rows,
        };
        self.push(gather_bands, stretches.saturating_mul(count), &params)
    }
}
