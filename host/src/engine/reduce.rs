//! The reduce engine's front: checks what every reduction needs, then picks the device.

use super::{Bounds, Call, Columns, Route, zero, zero_workspace};
use crate::error::Result;
use crate::runtime::{Access, Stream};
use crate::tensor::{Layout, Number, NumberKind, RawView, Scratch};
use crate::{cpu, gpu};

/// The factors of `alpha * (scale * x)`.
#[derive(Clone, Copy)]
pub(crate) struct Factors<'a> {
    pub(crate) kind: NumberKind,
    /// The bits of an accumulator; `None` for 1.
    pub(crate) alpha: Option<u64>,
    one: u64,
    /// With the shape of the operand whose rows the index names.
    pub(crate) scale: Option<RawView<'a>>,
}

impl<'a> Factors<'a> {
    pub(crate) fn new<T: Number>(
        alpha: Option<T::Accumulator>,
        scale: Option<RawView<'a>>,
    ) -> Self {
        let bits = |value: T::Accumulator| match *bytemuck::bytes_of(&value) {
            [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
            ref bytes => bytemuck::pod_read_unaligned(bytes),
        };
        let one = bits(<T::Accumulator as crate::tensor::Sealed>::ONE);
        Self { kind: T::KIND, alpha: alpha.map(bits).filter(|&alpha| alpha != one), one, scale }
    }

    pub(crate) fn alpha_bits(&self) -> u64 {
        self.alpha.unwrap_or(self.one)
    }

    pub(crate) fn change_nothing(&self) -> bool {
        self.alpha.is_none() && self.scale.is_none()
    }
}

/// What becomes of a group of rows.
#[derive(Clone, Copy)]
pub(crate) enum Combine<'a> {
    /// Their sum is added to the target.
    Add(Factors<'a>),
    /// Their sum is written to the target, whose other rows become zeros.
    Sum(Factors<'a>),
    /// The last is written to the target.
    Last,
}

/// What the caller has said about the order. Neither makes a call unsafe.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hints {
    pub(crate) unique: bool,
    pub(crate) any_order: bool,
}

/// `target[.., row(j), ..] ⊕= source[.., j, ..]`.
///
/// The operator vouches that the source has the index's length along `dim`, that the route is
/// sortable, and that a target will be writable and have the source's other dimensions and type.
#[derive(Clone, Copy)]
pub(crate) struct Reduce<'a> {
    pub(crate) source: RawView<'a>,
    pub(crate) dim: usize,
    pub(crate) route: Route<'a>,
    pub(crate) combine: Combine<'a>,
    pub(crate) hints: Hints,
}

impl<'a> Reduce<'a> {
    pub(crate) fn factors(&self) -> Option<&Factors<'a>> {
        match &self.combine {
            Combine::Add(factors) | Combine::Sum(factors) => Some(factors),
            Combine::Last => None,
        }
    }

    /// Elements in a row.
    pub(crate) fn row_len(&self) -> usize {
        self.source.layout.len().checked_div(self.route.len()).unwrap_or(0)
    }

    pub(crate) fn workspace(&self, stream: &Stream, bounds: Bounds) -> Result<usize> {
        let own =
            stream.gpu().map_or(Ok(0), |gpu| gpu::reduce_workspace(self, bounds, &gpu.target()))?;
        let zeros = matches!(self.combine, Combine::Sum(_));
        Ok(own.max(if zeros { zero_workspace(self.source.layout.element_bytes()) } else { 0 }))
    }
}

/// `out[.., j, ..] = alpha * (scale * table[.., row(j), ..])`, and zeros where there is no row.
///
/// The operator vouches for the shapes as for a gather. An output's elements may also be
/// accumulators.
pub(crate) struct Weigh<'a> {
    pub(crate) table: RawView<'a>,
    pub(crate) dim: usize,
    pub(crate) route: Route<'a>,
    pub(crate) factors: Factors<'a>,
    /// Whether the scale has the shape of the output, not of the table.
    pub(crate) scale_by_entry: bool,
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
        let scale = reduce.factors().and_then(|factors| factors.scale.as_ref());
        let inputs = [(&reduce.source, source_name)]
            .into_iter()
            .chain(reduce.route.views().zip(["index", "col"]));
        let inputs = inputs.chain(scale.map(|scale| (scale, "scale")));
        stream.check_apart(inputs, [(target, target_name), (&scratch.free, "the workspace")])
    }

    pub(crate) fn reduce(
        &self,
        stream: &Stream,
        reduce: &Reduce,
        target: &RawView,
        scratch: Scratch,
    ) -> Result<()> {
        self.check_reduce(stream, reduce, target, &scratch)?;
        if let Combine::Sum(_) = reduce.combine {
            zero(stream, target, scratch)?;
        }
        let scale = reduce.factors().and_then(|factors| factors.scale.as_ref());
        let columns =
            Columns::new(&reduce.source, target, scale, reduce.dim, reduce.factors().is_none());
        let Some(gpu) = stream.gpu() else {
            // SAFETY: the views are on the CPU, and the target is writable and overlaps nothing.
            return unsafe { cpu::reduce(self, reduce, &columns) };
        };
        let work = gpu::plan_reduce(self, reduce, &columns, scratch, &gpu.target())?;
        let read = reduce
            .route
            .views()
            .chain([&reduce.source])
            .chain(scale)
            .map(|view| (view, Access::Read));
        // SAFETY: the work stays within these views, which are on the stream's device.
        unsafe {
            stream
                .submit(work, read.chain([target, &scratch.free].map(|view| (view, Access::Write))))
        }
    }

    pub(crate) fn weigh(&self, stream: &Stream, weigh: &Weigh, out: &RawView) -> Result<()> {
        weigh.route.check_plan()?;
        let scale = weigh.factors.scale.as_ref();
        let scale_name = if weigh.scale_by_entry { "source" } else { "scale" };
        let inputs = [(&weigh.table, "grad")].into_iter().chain(weigh.route.views().zip(["index"]));
        let inputs = inputs.chain(scale.map(|scale| (scale, scale_name)));
        stream.check_apart(inputs.clone(), [(out, "out")])?;
        let columns = Columns::new(&weigh.table, out, scale, weigh.dim, false);
        let keep_wide = out.layout.element_bytes() != weigh.table.layout.element_bytes();
        let Some(gpu) = stream.gpu() else {
            // SAFETY: the views are on the CPU, and the output is writable and overlaps nothing.
            return unsafe { cpu::weigh(self, weigh, &columns, keep_wide) };
        };
        let work = gpu::plan_weigh(self, weigh, &columns, keep_wide, &gpu.target())?;
        let read = inputs.map(|(view, _)| (view, Access::Read));
        // SAFETY: the work stays within these views, which are on the stream's device.
        unsafe { stream.submit(work, read.chain([(out, Access::Write)])) }
    }
}

/// The contiguous layout of accumulators of `kind` in `shape`.
pub(crate) fn accumulators(shape: &[usize], kind: NumberKind) -> Result<Layout> {
    Layout::contiguous(shape, kind.accumulator_bytes())
}
