//! The reduction: folds each target's edges in the fixed order.

use gatherix_kernels::params::{NumberKind, TransformKind};

use super::operation::Operation;
use crate::cpu;
use crate::error::{Result, ensure, error};
use crate::problem::{Factors, Fold, IndexMap, Map, Needs, Reduce, Update};
use crate::recorder::Recorder;
use crate::runtime::{Layout, RawView};

impl Operation for Reduce<'_> {
    fn result(&self) -> Result<Layout> {
        self.edges.source.require_rows(&self.source, self.dim)?;
        let result = self.source.layout.resized(self.dim, self.edges.target.rows())?;
        self.fold.result_bytes().map_or(Ok(result), |bytes| result.retyped(bytes))
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        let reduce = self.checked(&out)?;
        let scale = reduce.fold.factors().and_then(|factors| factors.scale.as_ref());
        [&reduce.source]
            .into_iter()
            .chain(reduce.edges.memory())
            .chain(scale)
            .for_each(|view| recorder.read(view));
        [&out].into_iter().chain(reduce.fold.arg()).for_each(|view| recorder.write(view));
        recorder.scope(|recorder| reduce.lower(recorder, out))
    }
}

impl<'r> Reduce<'r> {
    /// Refuses an `out` that it cannot update.
    pub(crate) fn require_target(&self, out: &RawView) -> Result<()> {
        let (source, expected) =
            (&self.source, out.layout.resized(self.dim, self.edges.source.rows())?);
        let (name, shape, expected) = (source.name, source.shape(), expected.shape());
        ensure!(
            shape == expected,
            Shape,
            "{name} has shape {shape:?}, but {} and the index call for {expected:?}",
            out.name
        );
        Ok(())
    }

    /// The same reduction, with its scale and weights broadcast.
    pub(super) fn checked(mut self, out: &RawView) -> Result<Self> {
        if self.update != Update::Overwrite && self.fold.result_bytes().is_none() {
            self.require_target(out)?;
        }
        out.require_like(&self.result()?)?;
        let (transform, source) = (self.edges.transform, &self.edges.source);
        let is_gradient = transform.kind != TransformKind::NONE;
        let takes_transform = match (self.fold, source) {
            _ if transform.kind == TransformKind::OTHER_FACTORS => false,
            (Fold::Sum(_), Map::End(_)) => true,
            (Fold::Mean(_) | Fold::Extreme { .. }, Map::End(_)) | (Fold::Sum(_), Map::Index(_)) => {
                !is_gradient
            }
            (_, Map::End(_)) => {
                return Err(error!(Argument, "the reduction must be sum, mean, min or max"));
            }
            (Fold::Sum(_), Map::Offsets(_)) => !is_gradient || transform.weights.is_none(),
            _ => transform.is_none(),
        };
        ensure!(takes_transform, Argument, "only a sum takes weights");
        if self.edges.ends().is_some() {
            ensure!(
                self.fold.kind().is_some_and(NumberKind::is_float),
                Argument,
                "the rows must be floats"
            );
            let is_plain = self.update == Update::Overwrite
                && self.fold.factors().is_none_or(Factors::change_nothing);
            ensure!(is_plain, Argument, "a graph's reduction neither scales nor works in place");
        }
        let Some(kind) = self.fold.kind() else {
            ensure!(
                self.has_plain_terms() && self.update != Update::Overwrite,
                Argument,
                "rows are only copied in place"
            );
            return Ok(self);
        };
        self.source.require_element_bytes(kind.bytes())?;
        self.edges.transform = transform.checked(kind, &self.source, self.dim, source)?;
        match &mut self.fold {
            Fold::Sum(factors) => *factors = factors.broadcast_to(out.shape())?,
            Fold::ScaledProduct(_) => assert!(kind.is_float() && self.update == Update::Replace),
            Fold::LogSumExp { .. } => {
                let is_served = kind.is_float() && self.update != Update::Accumulate;
                ensure!(
                    is_served && matches!(source, Map::Identity(_)),
                    Argument,
                    "only floats have a softmax"
                )
            }
            Fold::Extreme { arg: Some(arg), .. } => {
                arg.require_like(&out.layout.retyped(size_of::<i64>())?)?
            }
            // The old value is one more term.
            _ => ensure!(
                !self.accumulates() || source.len() < u32::MAX as usize,
                Shape,
                "a group must have fewer than 2^32 terms"
            ),
        }
        Ok(self)
    }

    /// Turns offsets into plans, unless a GPU can fold straight from them. It is checked and
    /// declared.
    fn lower(mut self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()> {
        let (source, target) = (self.edges.source, self.edges.target);
        let mut gate = None;
        if let Some([source, target]) = self.edges.ends().map(|ends| ends.map(|end| *end)) {
            let sorted = recorder.adjacency(&target)?;
            self.edges.transform.prepare_at(recorder, &source)?;
            // SAFETY: all is checked and declared, and the edges are sorted.
            return unsafe {
                recorder.dispatch(
                    |gpu| gpu.spmm(&self, &sorted, &out),
                    move || cpu::spmm(&self, &sorted, &out),
                )
            };
        } else if let Map::Offsets(_) = source {
            gate = Some(IndexMap::of_plan(self.edges.transform.prepare(
                recorder,
                &source,
                target.index(),
            )?));
            self.edges.source = gate.map_or(source, Map::Index);
        } else {
            self.edges.transform.declare(recorder);
        }

        // Skipped edges would move the leaves.
        let is_served = self.update == Update::Overwrite
            && out.layout.len() > 0
            && self.fold.result_bytes().is_none()
            && !source.index().is_some_and(IndexMap::can_skip);
        if let (Map::Offsets(offsets), Some(kind), true) = (&target, self.fold.kind(), is_served)
            // SAFETY: all is checked and declared.
            && let Some(mut gpu) = unsafe { recorder.launcher() }
            && gpu.prefers_offsets(offsets)
        {
            return gpu.reduce_segments(&self, kind, offsets, &out);
        }
        if self.update == Update::Overwrite {
            recorder.fill(out, 0)?;
            self.fold.arg().map_or(Ok(()), |arg| recorder.fill(*arg, -1i64 as u64))?;
        }
        let map = match target {
            Map::Index(map) => map,
            _ => IndexMap::of_plan(recorder.plan(&target, source.index(), Needs::Pairs)?),
        };
        self.edges.target = Map::Index(map);
        // SAFETY: all is checked and declared, and the plans are built.
        unsafe {
            recorder.dispatch(
                |gpu| gpu.reduce(&self, &map, gate.as_ref(), &out),
                move || cpu::reduce(&self, &map, gate.as_ref(), &out),
            )
        }
    }
}
