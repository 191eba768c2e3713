//! The reduce engine's front: checks what every reduction needs, then picks the device.

use super::{Bounds, Call, Columns, Combine, Hints, Route, Terms, zero, zero_workspace};
use crate::error::Result;
use crate::runtime::{Access, Stream};
use crate::tensor::{RawView, Scratch};
use crate::{cpu, gpu};

/// `target[.., row(j), ..] ⊕= source[.., j, ..]`, or the term that `terms` makes for `j`.
///
/// The operator vouches that the source has a row for every entry, that the route is sortable, and
/// that a target will be writable and have the source's other dimensions and type.
#[derive(Clone, Copy)]
pub(crate) struct Reduce<'a> {
    pub(crate) source: RawView<'a>,
    pub(crate) dim: usize,
    pub(crate) route: Route<'a>,
    pub(crate) terms: Terms<'a>,
    pub(crate) combine: Combine<'a>,
    pub(crate) hints: Hints,
}

impl<'a> Reduce<'a> {
    /// Elements in a row.
    pub(crate) fn row_len(&self) -> usize {
        let others = self.source.shape().iter().enumerate().filter(|(dim, _)| *dim != self.dim);
        others.map(|(_, extent)| extent).product()
    }

    pub(crate) fn workspace(&self, stream: &Stream, bounds: Bounds) -> Result<usize> {
        let own =
            stream.gpu().map_or(Ok(0), |gpu| gpu::reduce_workspace(self, bounds, &gpu.target()))?;
        let zeros = self.combine.starts_from_zeros();
        Ok(own.max(if zeros { zero_workspace(self.source.layout.element_bytes()) } else { 0 }))
    }

    fn scale(&self) -> Option<&RawView<'a>> {
        self.combine.factors()?.scale.as_ref()
    }

    /// All that is read, with what errors call it.
    fn inputs(
        &self,
        source_name: &'static str,
    ) -> impl Iterator<Item = (&RawView<'_>, &str)> + Clone {
        let Terms { via, share, verdict } = &self.terms;
        [(&self.source, source_name)]
            .into_iter()
            .chain(self.route.views().zip(["index", "col"]))
            .chain(via.iter().flat_map(Route::views).zip(["index"]))
            .chain(verdict.iter().map(|plan| (&plan.memory, "the plan")))
            .chain(self.scale().map(|scale| (scale, "scale")))
            .chain(share.named())
    }
}

impl Call<'_> {
    /// Refuses operands that are on another device, and outputs that overlap anything.
    pub(crate) fn check_reduce(
        &self,
        stream: &Stream,
        reduce: &Reduce,
        target: &RawView,
        scratch: &Scratch,
    ) -> Result<()> {
        let (source_name, target_name) = self.operator.reduce_names();
        let nothing = RawView::nothing(stream.device());
        let arg = (reduce.combine.arg().unwrap_or(&nothing), "arg");
        let outputs = [(target, target_name), arg, (&scratch.free, "the workspace")];
        stream.check_apart(reduce.inputs(source_name), outputs)
    }

    pub(crate) fn reduce(
        &self,
        stream: &Stream,
        reduce: &Reduce,
        target: &RawView,
        scratch: Scratch,
    ) -> Result<()> {
        self.check_reduce(stream, reduce, target, &scratch)?;
        if reduce.combine.starts_from_zeros() {
            zero(stream, target, scratch)?;
        }
        let (arg, as_bytes) = (reduce.combine.arg(), reduce.combine.kind().is_none());
        let beside = [reduce.scale(), arg.or(reduce.terms.share.tags())];
        let columns = Columns::new(&reduce.source, target, beside, reduce.dim, as_bytes);
        let Some(gpu) = stream.gpu() else {
            // SAFETY: the views are on the CPU, and the outputs are writable and overlap nothing.
            return unsafe { cpu::reduce(self, reduce, &columns) };
        };
        let work = gpu::plan_reduce(self, reduce, &columns, target, scratch, &gpu.target())?;
        let read = reduce.inputs("").map(|(view, _)| (view, Access::Read));
        let written = [target, &scratch.free].into_iter().chain(arg);
        // SAFETY: the work stays within these views, which are on the stream's device.
        unsafe { stream.submit(work, read.chain(written.map(|view| (view, Access::Write)))) }
    }
}
