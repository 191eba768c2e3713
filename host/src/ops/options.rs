//! The optional arguments of operators.

use crate::engine::{Bounds, Call, Operator};
use crate::tensor::Element;

/// The options of every gather. By default a bad index is an error, and the fill value is zero.
///
/// ```
/// # use gatherix::{Bounds, GatherOptions};
/// let options = GatherOptions::new().bounds(Bounds::Fill).fill(f32::NAN);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GatherOptions<T> {
    bounds: Bounds,
    fill: T,
}

impl<T: Element> GatherOptions<T> {
    /// The defaults.
    pub fn new() -> Self {
        Self { bounds: Bounds::Error, fill: T::zeroed() }
    }

    /// Sets what an index out of range means.
    pub fn bounds(self, bounds: Bounds) -> Self {
        Self { bounds, ..self }
    }

    /// Sets the value that is written for padding, and under [`Bounds::Fill`].
    pub fn fill(self, fill: T) -> Self {
        Self { fill, ..self }
    }

    pub(super) fn call(&self, operator: Operator) -> Call<'_> {
        Call { operator, bounds: self.bounds, fill: bytemuck::bytes_of(&self.fill) }
    }
}

impl<T: Element> Default for GatherOptions<T> {
    fn default() -> Self {
        Self::new()
    }
}
