//! The softmax within groups.

use gatherix_kernels::params::{NumberKind, SoftmaxStep};

use super::columns::Columns;
use super::edges::Map;
use crate::runtime::RawView;
use crate::tensor::Plan;

/// The softmax of `scores` along `dim` within each of the `groups`, or its logarithm. An entry
/// without a group gets zero.
#[derive(Clone, Copy, Hash)]
pub struct Softmax<'a> {
    pub kind: NumberKind,
    pub scores: RawView<'a>,
    pub dim: usize,
    pub groups: Map<'a>,
    pub is_log: bool,
    pub normalizers: Normalizers<'a>,
    /// Given the result's gradient, it computes that of the scores instead.
    pub grad: Option<RawView<'a>>,
}

/// Where the two accumulators of each group and column are.
#[derive(Clone, Copy, Hash)]
#[cfg_attr(not(feature = "unstable-binding"), allow(dead_code, reason = "only Python keeps them"))]
pub enum Normalizers<'a> {
    Temporary,
    /// A second output.
    Kept(RawView<'a>),
    /// What an earlier call kept.
    Saved(RawView<'a>),
}

/// One step of a [`Softmax`] with some entries and columns, as the devices take it.
#[derive(Clone)]
pub(crate) struct Normalize<'a> {
    pub(crate) kind: NumberKind,
    pub(crate) step: SoftmaxStep,
    pub(crate) is_log: bool,
    pub(crate) groups: Plan<'a>,
    /// In the roles that `SoftmaxParams` gives them.
    pub(crate) columns: Columns,
}
