//! Parameters of `normalize`.

use bytemuck::{Pod, Zeroable};

use super::{Operands, PlanAddresses, Reporter, have_operands};

/// The entries that each thread has in flight, if a vector has so many elements.
pub const fn softmax_items(per_vector: usize) -> usize {
    if per_vector == 1 { 2 } else { 1 }
}

/// What becomes of an entry, whose softmax is `p` and whose result's gradient is `g`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct SoftmaxStep(u32);

impl SoftmaxStep {
    /// `p`, or its logarithm.
    pub const RESULT: Self = Self(0);
    /// `g * p`, or `g` for the logarithm, as an accumulator.
    pub const TERMS: Self = Self(1);
    /// With its group's sum of those, `p * (g - sum)`, or `g - p * sum` for the logarithm.
    pub const GRADIENT: Self = Self(2);
}

/// An entry without a group gets zero, and so does every entry of a bad plan.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SoftmaxParams {
    /// The scores are the source, and `g` the weights. A group's normalizers are `aux`, and its
    /// sums the scale.
    pub operands: Operands,
    /// The groups.
    pub plan: PlanAddresses,
    /// The number of entries, at least 1.
    pub len: u64,
    /// From one of a thread's entries to the next: the threads for each vector of a row.
    pub apart: u64,
    /// What is written.
    pub step: SoftmaxStep,
    /// 1 for the logarithm of the softmax, else 0.
    pub is_log: u32,
    /// Where the plan's bad index goes.
    pub reporter: Reporter,
}

have_operands!(SoftmaxParams);
