//! The front of `padded_index`: a sort by bin, then a pass over the slots.

use gatherix_kernels::params::{Bin, IndexKind, Verdict};

use super::{Bounds, Call, Offsets, Operator, Plan, Route, sort_workspace};
use crate::error::Result;
use crate::runtime::{Access, Stream};
use crate::tensor::{Indices, Layout, RawView, Scratch};
use crate::{cpu, gpu};

/// A graph's rows, and at least one bin for them.
pub(crate) struct Padding<'a> {
    pub(crate) rowptr: Offsets<'a>,
    pub(crate) binptr: Offsets<'a>,
}

/// The results whose shapes do not depend on the data: writable lists of `i64`.
pub(crate) struct Bins<'a> {
    pub(crate) rows: RawView<'a>,
    pub(crate) size: RawView<'a>,
    pub(crate) length: RawView<'a>,
    pub(crate) offset: RawView<'a>,
}

impl<'a> Bins<'a> {
    fn written(&self) -> [(&RawView<'a>, Access); 4] {
        [&self.rows, &self.size, &self.length, &self.offset].map(|view| (view, Access::Write))
    }
}

/// What a GPU keeps in the workspace from one step to the other.
pub(crate) struct BinScratch<'a> {
    pub(crate) verdict: RawView<'a>,
    pub(crate) bins: RawView<'a>,
    pub(crate) row_bins: Indices<'a>,
    pub(crate) plan: Plan<'a>,
}

impl<'a> Padding<'a> {
    pub(crate) fn inputs(&self) -> [(&RawView<'a>, &'static str); 2] {
        [self.rowptr.named(), self.binptr.named()]
    }

    pub(crate) fn route<'r>(&self, row_bins: &'r Indices<'r>) -> Route<'r> {
        Route { index: row_bins, col: None, rows: self.binptr.groups() }
    }

    fn pieces(&self) -> Result<[Layout; 3]> {
        Ok([
            Layout::contiguous(&[1], size_of::<Verdict>())?,
            Layout::contiguous(&[self.binptr.list.len()], size_of::<Bin>())?,
            Layout::contiguous(&[self.rowptr.groups()], size_of::<u32>())?,
        ])
    }

    pub(crate) fn workspace(&self, stream: &Stream) -> Result<usize> {
        if stream.gpu().is_none() {
            return Ok(0);
        }
        let pieces @ [.., layout] = self.pieces()?;
        let row_bins = Indices::of(RawView::unplaced(stream.device(), layout), IndexKind::U32);
        let route = self.route(&row_bins);
        let sorting = Plan::room(&route, sort_workspace(stream, &route, Bounds::Error))?;
        Ok(sorting + pieces.iter().map(|piece| Scratch::room(piece.bytes())).sum::<usize>())
    }

    /// The same `scratch` always gives the same pieces.
    pub(crate) fn take<'s>(&self, scratch: &mut Scratch<'s>) -> Result<BinScratch<'s>> {
        let [verdict, bins, row_bins] = self.pieces()?;
        let (verdict, bins) = (scratch.take(verdict)?, scratch.take(bins)?);
        let row_bins = Indices::of(scratch.take(row_bins)?, IndexKind::U32);
        let plan = Plan::within(scratch, &self.route(&row_bins), Bounds::Error)?;
        Ok(BinScratch { verdict, bins, row_bins, plan })
    }

    /// The first step, which gives the total at the end of `out.offset`. All operands must be on
    /// the stream's device, and no output may overlap another operand.
    pub(crate) fn bin(&self, stream: &Stream, out: &Bins, scratch: Scratch) -> Result<()> {
        let call = Call::plain(Operator::PaddedIndex);
        let Some(gpu) = stream.gpu() else {
            // SAFETY: the caller vouches for the operands.
            return unsafe { cpu::bin_rows(&call, self, out) };
        };
        let work = gpu::plan_binning(&call, self, out, scratch, &gpu.target())?;
        let read = self.inputs().map(|(view, _)| (view, Access::Read));
        let written = out.written().into_iter().chain([(&scratch.free, Access::Write)]);
        // SAFETY: the work stays within these views.
        unsafe { stream.submit(work, written.chain(read)) }
    }

    /// The second step, with the operands of the first. `slots` are `index` and `mask`.
    pub(crate) fn pad(
        &self,
        stream: &Stream,
        out: &Bins,
        slots: [&RawView; 2],
        scratch: Scratch,
    ) -> Result<()> {
        let call = Call::plain(Operator::PaddedIndex);
        let Some(gpu) = stream.gpu() else {
            // SAFETY: the caller vouches for the operands.
            return unsafe { cpu::pad_rows(&call, self, out, slots) };
        };
        let work = gpu::plan_padding(&call, self, out, slots, scratch, &gpu.target())?;
        let read = [&self.rowptr.list.raw, &scratch.free].map(|view| (view, Access::Read));
        let written = slots.into_iter().chain([&out.rows]).map(|view| (view, Access::Write));
        // SAFETY: the work stays within these views.
        unsafe { stream.submit(work, written.chain(read)) }
    }
}
