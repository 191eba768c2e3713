//! Graph attention: a fused pass over the edges for the result, and one for the sources' gradients.

use gatherix_kernels::params::{AttentionOperands, Width};

use super::operation::Operation;
use crate::cpu;
use crate::error::{Result, ensure, error};
use crate::problem::{
    Attend, Attention, AttentionGradient, Edges, Factors, Fold, IndexMap, Map, Pass, Reduce,
    Scoring, Sddmm, Transform,
};
use crate::recorder::Recorder;
use crate::runtime::{Layout, RawView};
use crate::tensor::End;

/// Refuses a `view` without this `shape`, which follows from the edges and from `because`.
fn require(view: &RawView, shape: &[usize], element_bytes: usize, because: &RawView) -> Result<()> {
    let (name, own, other, its) = (view.name, view.shape(), because.name, because.shape());
    ensure!(
        own == shape,
        Shape,
        "{name} has shape {own:?}, but the edges and {other} of shape {its:?} call for {shape:?}"
    );
    view.require_element_bytes(element_bytes)
}

impl<'r> Attention<'r> {
    fn values(&self) -> &RawView<'r> {
        &self.inputs[if self.scoring == Scoring::Gatv2 { 0 } else { 2 }]
    }

    /// The layout of the normalizers.
    pub(crate) fn second_result(&self) -> Result<Layout> {
        self.result()?.resized(2, 2)?.retyped(self.kind.accumulator().bytes())
    }

    /// The elements of a head, in whole vectors that hold both a value and a key.
    fn padded_width(&self) -> usize {
        let key = if self.scoring == Scoring::Dot { self.inputs[1].shape()[2] } else { 0 };
        self.values().shape()[2]
            .max(key)
            .max(1)
            .next_multiple_of(Width::WIDEST.bytes() as usize / self.kind.bytes())
    }

    /// Whether a kernel would have nothing to read. All results are then zeros.
    fn is_empty(&self) -> bool {
        [
            self.edges.source.len(),
            self.edges.source.rows(),
            self.edges.target.rows(),
            self.values().shape()[1],
        ]
        .contains(&0)
    }

    /// A pass over the edges sorted by `end`, with the inputs declared and in whole vectors.
    fn pass(&self, recorder: &mut Recorder<'r>, pass: Pass, end: &End<'r>) -> Result<Attend<'r>> {
        let Self { kind, scoring, inputs: [first, second, third], bias, weights, factor, .. } =
            *self;
        let width = self.padded_width();
        let heads = self.values().shape()[1];
        let mut staged = |view: Option<RawView<'r>>, width| {
            view.map(|view| recorder.staged_input(view, width)).transpose()
        };
        let (values, bias, weights) =
            (staged(Some(*self.values()), width)?, staged(bias, heads)?, staged(weights, heads)?);
        let mut it = AttentionOperands { values, bias, weights, ..Default::default() };
        let [first, second, third] = [first, second, third].map(Some);
        match scoring {
            Scoring::Gat => {
                (it.source_scores, it.target_scores) =
                    (staged(first, heads)?, staged(second, heads)?)
            }
            Scoring::Gatv2 => {
                (it.keys, it.queries, it.attention) =
                    (values, staged(second, width)?, staged(third, width)?)
            }
            Scoring::Dot => (it.queries, it.keys) = (staged(first, width)?, staged(second, width)?),
        }
        Ok(Attend {
            kind,
            scoring,
            pass,
            factor,
            sorted: recorder.adjacency(end)?,
            heads,
            width,
            operands: it,
        })
    }

    fn declare(&self, recorder: &mut Recorder<'r>) -> Result<()> {
        self.normalizers.require_like(&self.second_result()?)?;
        self.inputs
            .iter()
            .chain(&self.bias)
            .chain(&self.weights)
            .for_each(|view| recorder.read(view));
        Ok(())
    }

    /// Writes the results of an [empty](Self::is_empty) call.
    fn zeros(
        &self,
        recorder: &mut Recorder<'r>,
        outputs: impl IntoIterator<Item = RawView<'r>>,
    ) -> Result<()> {
        let sorted = recorder.adjacency(&self.edges.graph_ends()?[1])?;
        recorder.repeat_error(sorted.plan())?;
        outputs.into_iter().try_for_each(|view| recorder.fill(view, 0))
    }
}

impl<'r> Recorder<'r> {
    /// # Safety
    ///
    /// The operands that the pass needs must be there, checked and declared, and not be empty.
    unsafe fn attend(&mut self, pass: Attend<'r>) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.scope(|recorder| unsafe {
            recorder.dispatch(|gpu| gpu.attend(&pass), move || cpu::attend(&pass))
        })
    }
}

impl Operation for Attention<'_> {
    fn result(&self) -> Result<Layout> {
        let (Self { kind, inputs: [first, second, third], edges, .. }, values) =
            (self, self.values());
        ensure!(kind.is_float(), Argument, "the rows must be floats");
        let &[sources, heads, width] = values.shape() else {
            return Err(error!(
                Shape,
                "{} must be [nodes, heads, width], but has shape {:?}",
                values.name,
                values.shape()
            ));
        };
        edges.source.require_rows(values, 0)?;
        let (targets, narrow, wide) =
            (edges.target.rows(), kind.bytes(), kind.accumulator().bytes());
        values.require_element_bytes(narrow)?;
        match self.scoring {
            Scoring::Gat => {
                require(first, &[sources, heads], wide, values)?;
                require(second, &[targets, heads], wide, values)?;
            }
            Scoring::Gatv2 => {
                ensure!(self.bias.is_none(), Argument, "GATv2 takes no bias");
                require(second, &[targets, heads, width], narrow, values)?;
                require(third, &[heads, width], wide, values)?;
            }
            Scoring::Dot => {
                let width = second.shape()[second.shape().len() - 1];
                require(second, &[sources, heads, width], narrow, values)?;
                require(first, &[targets, heads, width], narrow, second)?;
            }
        }
        ensure!(
            heads.saturating_mul(self.padded_width()) < 1 << 28,
            Shape,
            "a row must have fewer than 2^28 elements"
        );
        for view in self.bias.iter().chain(&self.weights) {
            require(view, &[edges.source.len(), heads], wide, values)?;
        }
        values.layout.resized(0, targets)
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        out.require_like(&self.result()?)?;
        self.declare(recorder)?;
        if self.is_empty() {
            return self.zeros(recorder, [out, self.normalizers]);
        }
        let mut pass = self.pass(recorder, Pass::Forward, &self.edges.graph_ends()?[1])?;
        let (result, normalizers) = (
            recorder.staged_output(out, pass.width)?,
            recorder.staged_output(self.normalizers, 2)?,
        );
        (pass.operands.out, pass.operands.normalizers) = (Some(result), Some(normalizers));
        // SAFETY: all is checked and declared above.
        unsafe { recorder.attend(pass)? };
        recorder.unstage(result, out)?;
        recorder.unstage(normalizers, self.normalizers)
    }
}

impl Operation for AttentionGradient<'_> {
    fn result(&self) -> Result<Layout> {
        let (result, first) = (self.attention.result()?, &self.attention.inputs[0].layout);
        [&self.result, &self.grad].into_iter().try_for_each(|view| view.require_like(&result))?;
        first.retyped(first.element_bytes())
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        self.result()?;
        let Self {
            attention: forward @ Attention { kind, scoring, edges, .. },
            result,
            grad,
            of_edges,
            ..
        } = *self;
        let (outputs, wide, heads) =
            ([out, self.of_inputs[0], self.of_inputs[1]], kind.accumulator(), grad.shape()[1]);
        let per_edge = Layout::contiguous(&[edges.source.len(), heads], wide.bytes())?;
        forward.declare(recorder)?;
        for (output, input) in outputs.iter().zip(&forward.inputs) {
            output.require_like(&input.layout)?;
        }
        of_edges.iter().flatten().try_for_each(|view| view.require_like(&per_edge))?;
        if forward.is_empty() {
            return forward
                .zeros(recorder, outputs.into_iter().chain(of_edges.into_iter().flatten()));
        }
        let mut staged_edges = of_edges;
        for view in staged_edges.iter_mut().flatten() {
            *view = recorder.staged_output(*view, heads)?;
            // No pass reaches a skipped edge.
            recorder.clear(view);
        }

        let [source, target] = edges.graph_ends()?;
        let mut pass = forward.pass(recorder, Pass::BySource, &source)?;
        let (width, edge_terms) = (pass.width, recorder.temporary(per_edge));
        let own_rows = Map::Identity(target.rows);
        let edges_to_self =
            Edges { source: own_rows, target: own_rows, transform: Transform::none() };
        let dots = Sddmm {
            kind,
            of_sources: grad,
            of_targets: result,
            edges: edges_to_self,
            kept: 2,
            is_wide: true,
        };
        let deltas = recorder.temporary(dots.result()?);
        dots.record(recorder, deltas)?;

        let [of_values, of_second, of_targets] = match scoring {
            Scoring::Gat => [2, 0, 1],
            Scoring::Gatv2 => [0, 2, 1],
            Scoring::Dot => [2, 1, 0],
        }
        .map(|at| outputs[at]);
        let values = recorder.staged_output(of_values, width)?;
        let targets = if scoring == Scoring::Gatv2 {
            recorder.staged_output(of_targets, width)?
        } else {
            of_targets
        };
        let second = match scoring {
            Scoring::Gat => recorder.staged_output(of_second, heads)?,
            Scoring::Dot => recorder.staged_output(of_second, width)?,
            // The targets' gradient is written only once these are summed.
            Scoring::Gatv2 if kind == wide && source.rows <= target.rows => {
                targets.derive(|layout| layout.narrow(0, 0, source.rows))?
            }
            Scoring::Gatv2 => recorder.temporary(values.layout.retyped(wide.bytes())?),
        };
        let normalizers = recorder.staged_input(forward.normalizers, 2)?;
        pass.operands = AttentionOperands {
            grad: Some(recorder.staged_input(grad, width)?),
            normalizers: Some(normalizers),
            deltas: Some(deltas),
            edge_terms: Some(edge_terms),
            bias_grad: staged_edges[0],
            weights_grad: staged_edges[1],
            out: Some(values),
            second: Some(second),
            ..pass.operands
        };
        // SAFETY: all is checked and declared above.
        unsafe { recorder.attend(pass)? };
        recorder.unstage(values, of_values)?;
        for (staged, view) in staged_edges.into_iter().flatten().zip(of_edges.into_iter().flatten())
        {
            recorder.unstage(staged, view)?;
        }

        let sum = |rows, edges, kind| Reduce::new(rows, 0, edges, Fold::Sum(Factors::one(kind)));
        match scoring {
            Scoring::Gat => {
                recorder.unstage(second, of_second)?;
                let groups = Map::Index(IndexMap::of_plan(recorder.adjacency(&target)?.plan()));
                sum(edge_terms, Edges::onto(groups)?, wide).record(recorder, of_targets)
            }
            Scoring::Dot => {
                recorder.unstage(second, of_second)?;
                let transform = Transform::none().weighted(Some(edge_terms));
                sum(forward.inputs[1], Edges { transform, ..edges }, kind)
                    .record(recorder, of_targets)
            }
            Scoring::Gatv2 => {
                let shares = second.derive(|layout| layout.narrow(2, 0, of_second.shape()[1]))?;
                let one_row = of_second
                    .derive(|layout| layout.broadcast_to(&[1, heads, of_second.shape()[1]]))?;
                let all = Edges::onto(Map::Index(recorder.one_row(source.rows)?))?;
                sum(shares, all, wide).record(recorder, one_row)?;
                let operands =
                    AttentionOperands { out: Some(targets), second: None, ..pass.operands };
                let pass = Attend {
                    pass: Pass::ByTarget,
                    sorted: recorder.adjacency(&target)?,
                    operands,
                    ..pass
                };
                // SAFETY: all is checked and declared above.
                unsafe { recorder.attend(pass)? };
                recorder.unstage(targets, of_targets)
            }
        }
    }
}
