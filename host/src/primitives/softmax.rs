//! The softmax: a reduction for each group's normalizer, and then a step for each entry.

use gatherix_kernels::params::SoftmaxStep;

use super::operation::Operation;
use crate::cpu;
use crate::error::{Result, ensure};
use crate::problem::{
    Columns, Edges, Factors, Fold, IndexMap, Map, Needs, Normalize, Normalizers, Reduce, Softmax,
    Update,
};
use crate::recorder::Recorder;
use crate::runtime::{Layout, RawView};

impl Operation for Softmax<'_> {
    fn result(&self) -> Result<Layout> {
        ensure!(self.kind.is_float(), Argument, "only floats have a softmax");
        Map::Identity(self.groups.len()).require_rows(&self.scores, self.dim)?;
        self.scores.require_element_bytes(self.kind.bytes())?;
        self.grad.iter().try_for_each(|grad| grad.require_like(&self.scores.layout))?;
        self.scores.layout.retyped(self.kind.bytes())
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        let Self { kind, scores, dim, is_log, grad, .. } = *self;
        out.require_like(&self.result()?)?;
        [&scores].into_iter().chain(&grad).for_each(|view| recorder.read(view));
        recorder.write(&out);
        let groups = recorder.plan(&self.groups, None, Needs::Both)?;
        let edges = Edges::onto(Map::Index(IndexMap::of_plan(groups)))?;
        // No entry reads the rows of an empty group, so temporaries need no clearing.
        let into_temporary = |recorder: &mut Recorder<'r>, reduce: Reduce<'r>| {
            let result = recorder.temporary(reduce.result()?);
            Reduce { update: Update::Replace, ..reduce }.record(recorder, result).map(|()| result)
        };
        let reduce = Reduce::new(scores, dim, edges, Fold::LogSumExp { kind, apart: true });
        let normalizers = match self.normalizers {
            Normalizers::Temporary => into_temporary(recorder, reduce)?,
            Normalizers::Kept(view) => reduce.record(recorder, view).map(|()| view)?,
            Normalizers::Saved(view) => {
                recorder.read(&view);
                view.require_like(&reduce.result()?).map(|()| view)?
            }
        };
        let normalize = |recorder: &mut Recorder<'r>,
                         step,
                         sums: Option<&RawView>,
                         out: &RawView| {
            let columns =
                Columns::new(&scores, out, [sums, Some(&normalizers), grad.as_ref()], dim, false);
            let on_gpu = Normalize { kind, step, is_log, groups, columns };
            let on_cpu = on_gpu.clone();
            // SAFETY: all is checked and declared above, and the plan is built.
            unsafe {
                recorder.dispatch(|gpu| gpu.normalize(&on_gpu), move || cpu::normalize(&on_cpu))
            }
        };
        if grad.is_none() {
            return normalize(recorder, SoftmaxStep::RESULT, None, &out);
        }
        let wide = kind.accumulator();
        // The terms are not needed once they are summed, so the output can hold them until then.
        let terms = match wide == kind {
            true => out,
            false => recorder.temporary(scores.layout.retyped(wide.bytes())?),
        };
        normalize(recorder, SoftmaxStep::TERMS, None, &terms)?;
        let sums = into_temporary(
            recorder,
            Reduce::new(terms, dim, edges, Fold::Sum(Factors::one(wide))),
        )?;
        normalize(recorder, SoftmaxStep::GRADIENT, Some(&sums), &out)
    }
}
