//! Graph attention, and its gradient.

use std::hash::{Hash, Hasher};

use gatherix_kernels::params::{AttentionOperands, NumberKind};

use super::edges::Edges;
use crate::runtime::RawView;
use crate::tensor::Adjacency;

/// How an edge is scored, and so what the three inputs of [`Attention`] are.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Scoring {
    /// The sources' scores and the targets', as accumulators, and the values.
    Gat,
    /// The sources' features and the targets', and `attention` as accumulators.
    Gatv2,
    /// The queries, the keys and the values.
    Dot,
}

/// For each target, the sum of its sources' values, weighted by the softmax of the scores.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub kind: NumberKind,
    pub scoring: Scoring,
    pub inputs: [RawView<'a>; 3],
    /// Accumulators for each edge and head.
    pub bias: Option<RawView<'a>>,
    pub weights: Option<RawView<'a>>,
    /// The negative slope, or the scale.
    pub factor: f64,
    pub edges: Edges<'a>,
    /// Two accumulators for each target and head: a second output, which the gradient reads.
    pub normalizers: RawView<'a>,
}

impl Hash for Attention<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { kind, scoring, inputs, bias, weights, factor, edges, normalizers } = self;
        (kind, scoring, inputs, bias, weights, factor.to_bits(), edges, normalizers).hash(state);
    }
}

/// The gradient of the first input of an [`Attention`].
#[derive(Clone, Copy, Hash)]
pub struct AttentionGradient<'a> {
    pub attention: Attention<'a>,
    pub result: RawView<'a>,
    pub grad: RawView<'a>,
    /// Further outputs: the gradients of the other two inputs, and if they are wanted those of the
    /// bias and of the weights.
    pub of_inputs: [RawView<'a>; 2],
    pub of_edges: [Option<RawView<'a>>; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    Forward,
    BySource,
    ByTarget,
}

/// One pass over some edges and heads, as the devices take it.
#[derive(Clone, Copy)]
pub(crate) struct Attend<'a> {
    pub(crate) kind: NumberKind,
    pub(crate) scoring: Scoring,
    pub(crate) pass: Pass,
    pub(crate) factor: f64,
    pub(crate) sorted: Adjacency<'a>,
    pub(crate) heads: usize,
    /// The elements of a head, which fill whole vectors.
    pub(crate) width: usize,
    pub(crate) operands: AttentionOperands<Option<RawView<'a>>>,
}
