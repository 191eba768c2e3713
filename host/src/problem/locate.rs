//! From the entries of indices that have several dimensions to one list of rows.

use gatherix_kernels::params::ListName;

use crate::tensor::{Bounds, Indices};

/// An index that chooses one of `size` places, which lie `step` rows apart.
#[derive(Clone, Copy, Hash)]
pub struct Coordinate<'a> {
    pub index: Indices<'a>,
    pub size: usize,
    pub step: usize,
}

/// For each entry in row-major order, the sum of what its coordinates choose and of its own
/// position times `steps`. That is -1 if one is skipped, and everywhere after a bad one.
///
/// Whatever uses the rows checks them again, so no step can make it unsafe.
#[derive(Clone, Hash)]
pub struct Locate<'a> {
    /// At least one, all of one shape.
    pub coordinates: Vec<Coordinate<'a>>,
    pub steps: Vec<usize>,
    pub bounds: Bounds,
    /// Whether errors speak of `indices[k]`, or of the index.
    pub is_numbered: bool,
    /// Whether the rows are `i64`, or `i32`.
    pub is_wide: bool,
}

impl Locate<'_> {
    pub(crate) fn shape(&self) -> &[usize] {
        self.coordinates[0].index.memory().shape()
    }

    pub(crate) fn name_of(&self, number: usize) -> ListName {
        ListName::of_elements(self.is_numbered.then_some(number))
    }
}
