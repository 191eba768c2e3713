//! Shapes and strides, and the arithmetic on them.

use std::hash::{Hash, Hasher};

use crate::error::{Result, ensure, error};

/// The most dimensions that a tensor can have. A later release may raise it.
pub const MAX_RANK: usize = 8;

/// A shape with strides, in elements.
///
/// Invariants: the rank is at least 1; the product of the extents other than 0, and the distance
/// between any two elements, fit an `isize` even when counted in bytes.
#[derive(Clone, Copy)]
pub struct Layout {
    rank: usize,
    element_bytes: usize,
    shape: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
}

impl Hash for Layout {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.element_bytes, self.shape(), self.strides()).hash(state);
    }
}

impl Layout {
    pub(crate) const NO_BYTES: Self =
        Self { rank: 1, element_bytes: 1, shape: [0; _], strides: [1; _] };

    /// One contiguous dimension.
    pub(crate) fn list(len: usize, element_bytes: usize) -> Result<Self> {
        Self::contiguous(&[len], element_bytes)
    }

    /// The row-major layout of `shape`.
    pub(crate) fn contiguous(shape: &[usize], element_bytes: usize) -> Result<Self> {
        let rank = shape.len();
        ensure!(
            (1..=MAX_RANK).contains(&rank),
            Shape,
            "shape {shape:?} has {rank} dimensions, but a tensor has 1 to {MAX_RANK}"
        );
        let mut layout = Self { rank, element_bytes, shape: [0; _], strides: [0; _] };
        let limit = isize::MAX as usize / element_bytes.max(1);
        let mut stride = 1usize;
        for (dim, &extent) in shape.iter().enumerate().rev() {
            (layout.shape[dim], layout.strides[dim]) = (extent, stride as isize);
            stride = stride.saturating_mul(extent.max(1));
            ensure!(
                stride <= limit,
                Shape,
                "the size of shape {shape:?}, with elements of {element_bytes} bytes, overflows"
            );
        }
        Ok(layout)
    }

    pub(crate) fn strided(
        shape: &[usize],
        strides: &[isize],
        element_bytes: usize,
    ) -> Result<Self> {
        let mut layout = Self::contiguous(shape, element_bytes)?;
        ensure!(
            strides.len() == shape.len(),
            Shape,
            "shape {shape:?} and strides {strides:?} differ in length"
        );
        let span = shape.iter().zip(strides).fold(1usize, |span, (extent, stride)| {
            span.saturating_add(extent.saturating_sub(1).saturating_mul(stride.unsigned_abs()))
        });
        ensure!(
            span <= isize::MAX as usize / element_bytes.max(1),
            Shape,
            "the span of shape {shape:?} with strides {strides:?} overflows"
        );
        layout.strides[..strides.len()].copy_from_slice(strides);
        Ok(layout)
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    pub(crate) fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    pub(crate) fn element_bytes(&self) -> usize {
        self.element_bytes
    }

    pub(crate) fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// The size of the elements, gaps not counted.
    pub(crate) fn bytes(&self) -> usize {
        self.len() * self.element_bytes
    }

    /// The stride of `dim` in bytes, or 0 if there is never a step to take along it.
    pub(crate) fn byte_stride(&self, dim: usize) -> isize {
        if self.shape[dim] > 1 { self.strides[dim] * self.element_bytes as isize } else { 0 }
    }

    /// The lowest and the highest offset of an element from the first, in elements.
    pub(crate) fn reach(&self) -> (isize, isize) {
        self.shape().iter().zip(self.strides()).fold((0, 0), |(low, high), (extent, stride)| {
            let last = extent.saturating_sub(1) as isize * stride;
            (low + last.min(0), high + last.max(0))
        })
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub(crate) fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.len() == 0
            || self.shape().iter().zip(self.strides()).rev().all(|(&extent, &stride)| {
                let fits = extent == 1 || stride == expected;
                expected *= extent as isize;
                fits
            })
    }

    /// The number of the dimension `dim`, which counts from the end if it is negative.
    pub(crate) fn dim(&self, dim: isize) -> Result<usize> {
        let rank = self.rank as isize;
        ensure!(
            (-rank..rank).contains(&dim),
            Shape,
            "dim {dim} is outside -{rank}..{rank}, for shape {:?}",
            self.shape()
        );
        Ok(dim.rem_euclid(rank) as usize)
    }

    /// The contiguous layout of this shape, with other elements.
    pub(crate) fn retyped(&self, element_bytes: usize) -> Result<Self> {
        Self::contiguous(self.shape(), element_bytes)
    }

    /// The contiguous layout of this shape with `extent` entries along `dim`.
    pub(crate) fn resized(&self, dim: usize, extent: usize) -> Result<Self> {
        let mut shape = self.shape;
        shape[dim] = extent;
        Self::contiguous(&shape[..self.rank], self.element_bytes)
    }
}

/// A layout made from another, and how many elements its first lies past the other's first.
pub(crate) type Derived = (Layout, isize);

/// The transformations behind the methods of the same names on views. None leads to an element that
/// `self` does not have.
impl Layout {
    pub(crate) fn narrow(mut self, dim: isize, start: usize, len: usize) -> Result<Derived> {
        let dim = self.dim(dim)?;
        let extent = self.shape[dim];
        ensure!(
            start <= extent && len <= extent - start,
            Shape,
            "{len} entries from {start} do not fit in the {extent} of dim {dim}"
        );
        self.shape[dim] = len;
        Ok((self, if len == 0 { 0 } else { start as isize * self.strides[dim] }))
    }

    pub(crate) fn step_by(mut self, dim: isize, step: usize) -> Result<Derived> {
        let dim = self.dim(dim)?;
        ensure!(step > 0, Shape, "the step along dim {dim} is 0");
        self.shape[dim] = self.shape[dim].div_ceil(step);
        if self.shape[dim] > 1 {
            self.strides[dim] *= step as isize;
        }
        Ok((self, 0))
    }

    pub(crate) fn flip(mut self, dim: isize) -> Result<Derived> {
        let dim = self.dim(dim)?;
        let last = self.shape[dim].saturating_sub(1) as isize * self.strides[dim];
        self.strides[dim] = self.strides[dim].wrapping_neg();
        Ok((self, last))
    }

    pub(crate) fn transpose(mut self, dim: isize, other: isize) -> Result<Derived> {
        let (dim, other) = (self.dim(dim)?, self.dim(other)?);
        self.shape.swap(dim, other);
        self.strides.swap(dim, other);
        Ok((self, 0))
    }

    pub(crate) fn reshape(self, shape: &[usize]) -> Result<Derived> {
        let added = shape.strip_prefix(self.shape());
        if !self.is_contiguous() && added.is_some_and(|added| added.iter().all(|it| *it == 1)) {
            return self.extend_to(shape);
        }
        self.require_contiguous()?;
        let layout = Self::contiguous(shape, self.element_bytes)?;
        ensure!(
            layout.len() == self.len(),
            Shape,
            "shape {shape:?} holds {} elements, but there are {}",
            layout.len(),
            self.len()
        );
        Ok((layout, 0))
    }

    /// The same elements with the first `dims` dimensions as one, if the strides allow that.
    pub(crate) fn merged(self, dims: usize) -> Option<Self> {
        let mut steps = (0..dims).rev().filter(|dim| self.shape[*dim] != 1 && self.len() > 0);
        let (mut extent, stride) =
            steps.next().map_or((1, 1), |dim| (self.shape[dim], self.strides[dim]));
        for dim in steps {
            (stride.checked_mul(extent as isize)? == self.strides[dim]).then_some(())?;
            extent *= self.shape[dim];
        }
        let shape = [&[self.shape[..dims].iter().product()], &self.shape()[dims..]].concat();
        Self::strided(&shape, &[&[stride], &self.strides()[dims..]].concat(), self.element_bytes)
            .ok()
    }

    /// This layout's one dimension, split into the shape of the equally long, contiguous `parts`.
    pub(crate) fn unflatten(self, mut parts: Self) -> Derived {
        debug_assert!(self.rank == 1 && parts.is_contiguous() && parts.len() == self.len());
        if self.len() > 1 {
            // Only the stride of an extent of 1, which nothing uses, can overflow.
            parts.strides = parts.strides.map(|stride| stride.wrapping_mul(self.strides[0]));
        }
        (parts, 0)
    }

    pub(crate) fn broadcast_to(self, shape: &[usize]) -> Result<Derived> {
        let mut layout = Self::contiguous(shape, self.element_bytes)?;
        let misfit = || error!(Shape, "shape {:?} does not broadcast to {shape:?}", self.shape());
        let added = shape.len().checked_sub(self.rank).ok_or_else(misfit)?;
        layout.strides = [0; _];
        for (dim, &extent) in self.shape().iter().enumerate() {
            if extent == shape[added + dim] {
                layout.strides[added + dim] = self.strides[dim];
            } else if extent != 1 {
                return Err(misfit());
            }
        }
        Ok((layout, 0))
    }

    /// Repeats each element along the further dimensions of `shape`, which starts with this one's.
    pub(crate) fn extend_to(self, shape: &[usize]) -> Result<Derived> {
        assert!(shape.starts_with(self.shape()));
        let mut layout = Self { strides: [0; _], ..Self::contiguous(shape, self.element_bytes)? };
        layout.strides[..self.rank].copy_from_slice(self.strides());
        Ok((layout, 0))
    }

    pub(crate) fn with_strides(
        self,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Derived> {
        self.require_contiguous()?;
        let layout = Self::strided(shape, strides, self.element_bytes)?;
        if layout.len() == 0 {
            return Ok((layout, 0));
        }
        let (low, high) = layout.reach();
        let (low, high) = (offset as i128 + low as i128, offset as i128 + high as i128);
        ensure!(
            low >= 0 && high < self.len() as i128,
            Shape,
            "shape {shape:?} with strides {strides:?} from offset {offset} reaches elements \
             {low}..={high}, outside 0..{}",
            self.len()
        );
        Ok((layout, offset as isize))
    }

    pub(crate) fn require_contiguous(&self) -> Result<()> {
        ensure!(
            self.is_contiguous(),
            Shape,
            "shape {:?} with strides {:?} is not contiguous",
            self.shape(),
            self.strides()
        );
        Ok(())
    }
}
