//! Lookups in many tables, and an optimizer's step on them.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

use gatherix_kernels::params::NumberKind;

use super::Offsets;
use crate::runtime::RawView;
use crate::tensor::{Bounds, Indices};

/// What a step does to each row that was used, given the sum `g` of that row's gradients.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Optimizer {
    /// `row -= rate * g`. It has no state.
    Sgd,
    /// `state += g * g`, and then `row -= rate * (g / (sqrt(state) + eps))`.
    Adagrad {
        /// PyTorch's default is 1e-10.
        eps: f64,
    },
    /// `state += mean(g * g)`, with one number for each row, and then
    /// `row -= rate / (sqrt(state) + eps) * g`.
    RowWiseAdagrad {
        /// FBGEMM's default is 1e-8.
        eps: f64,
    },
    /// PyTorch's `SparseAdam`. Its two states are the averages of `g * g` and of `g`, in that
    /// order.
    Adam {
        /// The decay of the average of `g`, and of that of `g * g`.
        betas: [f64; 2],
        /// PyTorch's default is 1e-8.
        eps: f64,
    },
}

impl Optimizer {
    pub(crate) fn eps(self) -> f64 {
        match self {
            Self::Sgd => 0.0,
            Self::Adagrad { eps } | Self::RowWiseAdagrad { eps } | Self::Adam { eps, .. } => eps,
        }
    }

    /// Zeros need no correction of the rate.
    pub(crate) fn betas(self) -> [f64; 2] {
        if let Self::Adam { betas, .. } = self { betas } else { [0.0; 2] }
    }
}

#[derive(Clone, Copy, Hash)]
pub struct Table<'a> {
    pub rows: RawView<'a>,
    /// An optimizer's, of accumulators.
    pub state: [Option<RawView<'a>>; 2],
    /// Whether a step leaves it alone.
    pub is_frozen: bool,
}

impl<'a> Table<'a> {
    pub fn new(rows: RawView<'a>) -> Self {
        Self { rows, state: [None; 2], is_frozen: false }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.shape()[0]
    }

    pub(crate) fn width(&self) -> usize {
        self.rows.shape()[1]
    }

    /// The rows, and then the state.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = &RawView<'a>> {
        [&self.rows].into_iter().chain(self.state.iter().flatten())
    }
}

/// The tables, and what all lookups in them have in common.
#[derive(Clone, Hash)]
pub struct Tables<'a> {
    pub kind: NumberKind,
    /// Shared, as it may be long and each step of a call holds it.
    pub list: Arc<Vec<Table<'a>>>,
    pub bounds: Bounds,
    pub is_mean: bool,
}

impl<'a> Tables<'a> {
    pub(crate) fn widest(&self) -> usize {
        self.list.iter().map(Table::width).max().unwrap_or(0)
    }

    /// Each table, after the rows and the columns of those before it.
    pub(crate) fn placed(&self) -> impl Iterator<Item = (usize, usize, &Table<'a>)> {
        self.list.iter().scan((0usize, 0usize), |(rows, columns), table| {
            let before = (*rows, *columns, table);
            (*rows, *columns) = (rows.saturating_add(table.len()), *columns + table.width());
            Some(before)
        })
    }

    pub(crate) fn any_in_host(&self) -> bool {
        self.list.iter().any(|table| table.rows.allocation.is_some_and(|it| it.is_on_host()))
    }
}

/// One lookup: the bags of table 0, then those of table 1, and so on.
#[derive(Clone, Copy, Hash)]
pub struct Bags<'a> {
    pub index: Indices<'a>,
    pub offsets: Indices<'a>,
    /// Of the tables' type, or of its accumulator.
    pub weights: Option<RawView<'a>>,
}

/// For each sample, the sum or the mean of its bag in each table, side by side.
#[derive(Clone, Hash)]
pub struct Pool<'a> {
    pub tables: Tables<'a>,
    pub bags: Bags<'a>,
    /// Whether the result is of accumulators.
    pub is_wide: bool,
    /// Further outputs, which can stand for the index and the offsets in a later step: a `u32` for
    /// each entry, and a copy.
    pub kept: Option<[RawView<'a>; 2]>,
}

/// The gradient of a [`Pool`]'s weights, from that of its result.
#[derive(Hash)]
pub struct BagDots<'a>(pub Pool<'a>, pub RawView<'a>);

/// A matrix on the GPU that holds each row which the bags name, once. It has a row for each entry,
/// in whole vectors of the widest table, and anything where it is unused.
#[derive(Hash)]
pub struct FetchBags<'a> {
    pub tables: Tables<'a>,
    pub bags: Bags<'a>,
    /// Written too: for each entry an `i64`, its row in the result or -1.
    pub slots: RawView<'a>,
}

/// One step of an optimizer. Its output is the `i64` that counts the steps.
pub struct TrainTables<'a> {
    pub tables: Tables<'a>,
    /// Each with the gradient of its result.
    pub lookups: Vec<(Bags<'a>, RawView<'a>)>,
    pub optimizer: Optimizer,
    pub rate: f64,
    /// One `f64` that multiplies the rate.
    pub rate_factor: Option<RawView<'a>>,
}

impl Hash for TrainTables<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { tables, lookups, optimizer, rate, rate_factor } = self;
        let [first_beta, second_beta] = optimizer.betas();
        let numbers = [*rate, optimizer.eps(), first_beta, second_beta].map(f64::to_bits);
        (tables, lookups, discriminant(optimizer), numbers, rate_factor).hash(state);
    }
}

/// Lookups whose shapes are checked, as the devices take them. Samples and entries are numbered on
/// from one to the next.
#[derive(Clone)]
pub(crate) struct Lookups<'a> {
    pub(crate) tables: Tables<'a>,
    pub(crate) lists: Vec<(Indices<'a>, Offsets<'a>)>,
    pub(crate) weights: Option<RawView<'a>>,
    /// The result, or its gradient.
    pub(crate) pooled: RawView<'a>,
}

impl Lookups<'_> {
    pub(crate) fn len(&self) -> usize {
        self.lists.iter().map(|(index, _)| index.len()).sum()
    }

    pub(crate) fn bags(&self) -> usize {
        self.lists.iter().map(|(_, offsets)| offsets.groups()).sum()
    }
}

/// A [`TrainTables`] but for its lookups.
#[derive(Clone, Copy)]
pub(crate) struct Training<'a> {
    pub(crate) optimizer: Optimizer,
    pub(crate) rate: f64,
    pub(crate) rate_factor: Option<RawView<'a>>,
    pub(crate) steps: RawView<'a>,
}
