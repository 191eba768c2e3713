//! The entries of attention and of its gradient.

use gatherix::unstable::{self, AttentionGradient, RawView, Scoring};
use pyo3::prelude::*;

use crate::call::run;
use crate::edges::Edges;
use crate::fault::{Result, raise};
use crate::operand::Operand;

/// The operator's name, its three inputs, the bias, the weights, and the slope or scale.
#[derive(FromPyObject)]
pub struct Scores<'py>(String, [Operand<'py>; 3], Option<Operand<'py>>, Option<Operand<'py>>, f64);

impl Scores<'_> {
    pub fn name(&self) -> &str {
        &self.0
    }

    /// The attention whose result is like `rows`.
    pub fn over<'a>(
        &'a self,
        edges: unstable::Edges<'a>,
        normalizers: RawView<'a>,
        rows: &Operand,
    ) -> Result<unstable::Attention<'a>> {
        let Self(name, inputs, bias, weights, factor) = self;
        let (scoring, names) = match name.as_str() {
            "gat_attention" => (Scoring::Gat, ["source_scores", "target_scores", "values"]),
            "gatv2_attention" => {
                (Scoring::Gatv2, ["source_features", "target_features", "attention"])
            }
            "dot_attention" => (Scoring::Dot, ["query", "key", "value"]),
            _ => raise!(PyValueError, "there is no attention {name:?}"),
        };
        let input = |at: usize| inputs[at].factor_of(names[at], rows);
        let of_edges = |operand: &'a Option<Operand>, name| {
            operand.as_ref().map(|it| it.factor_of(name, rows)).transpose()
        };
        Ok(unstable::Attention {
            kind: rows.kind()?,
            scoring,
            inputs: [input(0)?, input(1)?, input(2)?],
            bias: of_edges(bias, "bias")?,
            weights: of_edges(weights, "weights")?,
            factor: *factor,
            edges,
            normalizers,
        })
    }

    /// `saved` is the result's gradient, the result and the normalizers.
    pub fn gradient(
        &self,
        edges: unstable::Edges,
        [grad, result, normalizers]: &[Operand; 3],
        [first, second, third]: &[Operand; 3],
        [bias, weights]: &[Option<Operand>; 2],
    ) -> Result<()> {
        run(self.name(), result, first.output("the first gradient"), || {
            Ok(AttentionGradient {
                attention: self.over(edges, normalizers.input("normalizers")?, result)?,
                result: result.input("result")?,
                grad: grad.input_like("grad", result)?,
                of_inputs: [
                    second.output("the second gradient")?,
                    third.output("the third gradient")?,
                ],
                of_edges: [
                    bias.as_ref().map(|it| it.output("the bias's gradient")).transpose()?,
                    weights.as_ref().map(|it| it.output("the weights' gradient")).transpose()?,
                ],
            })
        })
    }
}

#[pyfunction]
pub fn attention(scores: Scores, edges: Edges, out: Operand, normalizers: Operand) -> Result<()> {
    run(scores.name(), &out, out.output("out"), || {
        scores.over(edges.edges()?, normalizers.output("normalizers")?, &out)
    })
}

#[pyfunction]
pub fn attention_gradient(
    scores: Scores,
    edges: Edges,
    saved: [Operand; 3],
    of_inputs: [Operand; 3],
    of_edges: [Option<Operand>; 2],
) -> Result<()> {
    scores.gradient(edges.edges()?, &saved, &of_inputs, &of_edges)
}
