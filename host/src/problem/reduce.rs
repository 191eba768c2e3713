//! Folding each target's edges into its row.

use gatherix_kernels::params::NumberKind;

use super::columns::Columns;
use super::edges::{Edges, Factors, Map};
use crate::runtime::RawView;

/// `out[.., target(edge), ..] ⊕= transform(source[.., source(edge), ..])`.
#[derive(Clone, Copy, Hash)]
pub struct Reduce<'a> {
    pub source: RawView<'a>,
    pub dim: usize,
    pub edges: Edges<'a>,
    pub fold: Fold<'a>,
    pub update: Update,
    pub hints: Hints,
}

impl<'a> Reduce<'a> {
    /// With no hints, into an output that it overwrites.
    pub fn new(source: RawView<'a>, dim: usize, edges: Edges<'a>, fold: Fold<'a>) -> Self {
        Self { source, dim, edges, fold, update: Update::Overwrite, hints: Hints::default() }
    }

    /// Elements in a row.
    pub(crate) fn row_len(&self) -> usize {
        let others = self.source.shape().iter().enumerate().filter(|(dim, _)| *dim != self.dim);
        others.map(|(_, extent)| extent).product()
    }

    pub(crate) fn accumulates(&self) -> bool {
        self.update == Update::Accumulate
    }

    /// Whether an edge's term is its own row of the source, as it is.
    pub(crate) fn has_plain_terms(&self) -> bool {
        matches!(self.edges.source, Map::Identity(_))
    }

    pub(crate) fn columns(&self, out: &RawView) -> Columns {
        let scale = self.fold.factors().and_then(|factors| factors.scale.as_ref());
        let aux = self.fold.arg().or(self.edges.transform.aux());
        let others = [scale, aux, self.edges.transform.weights.as_ref()];
        Columns::new(&self.source, out, others, self.dim, self.fold.kind().is_none())
    }
}

/// What a reduction does with the values that its output holds.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Update {
    /// Every row is written: zeros after a bad index, and for an empty group unless its [`Fold`]
    /// names another value.
    Overwrite,
    /// Only the rows that have edges are written.
    Replace,
    /// Likewise, and the old value counts as one more term.
    Accumulate,
}

/// What becomes of a group of rows.
#[derive(Clone, Copy, Hash)]
pub enum Fold<'a> {
    /// The scale broadcasts to the output.
    Sum(Factors<'a>),
    Mean(NumberKind),
    /// 1 for an empty group.
    Product(NumberKind),
    /// The product with its exponent kept apart, in a form that each device chooses for itself.
    ScaledProduct(NumberKind),
    /// The logarithm of the sum of the exponentials, as an accumulator; or if it is kept `apart`,
    /// the two accumulators of a softmax's normalizer.
    LogSumExp {
        kind: NumberKind,
        apart: bool,
    },
    /// The maximum, or the minimum. `arg`, of `i64`, gets the winning edge, or -1 if there is none.
    Extreme {
        kind: NumberKind,
        least: bool,
        arg: Option<RawView<'a>>,
    },
    /// The last row, moved as bytes.
    Last,
}

/// The size of an element of the result of [`Fold::ScaledProduct`].
pub(crate) const SCALED_PRODUCT_BYTES: usize = 16;

impl<'a> Fold<'a> {
    pub(crate) fn kind(&self) -> Option<NumberKind> {
        match *self {
            Self::Sum(Factors { kind, .. })
            | Self::Extreme { kind, .. }
            | Self::LogSumExp { kind, .. } => Some(kind),
            Self::Mean(kind) | Self::Product(kind) | Self::ScaledProduct(kind) => Some(kind),
            Self::Last => None,
        }
    }

    /// The size of an element of the result, unless it is the source's.
    pub(crate) fn result_bytes(&self) -> Option<usize> {
        match *self {
            Self::ScaledProduct(_) => Some(SCALED_PRODUCT_BYTES),
            Self::LogSumExp { kind, apart } => Some(kind.accumulator().bytes() << u8::from(apart)),
            _ => None,
        }
    }

    pub(crate) fn factors(&self) -> Option<&Factors<'a>> {
        if let Self::Sum(factors) = self { Some(factors) } else { None }
    }

    pub(crate) fn arg(&self) -> Option<&RawView<'a>> {
        if let Self::Extreme { arg, .. } = self { arg.as_ref() } else { None }
    }
}

/// What the caller has said about the order. None of it makes a call unsafe.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Hints {
    pub unique: bool,
    pub any_order: bool,
    /// If above 1, the entries and the rows each form so many equal runs, and an entry stays in its
    /// own.
    pub runs: usize,
}
