//! A few columns of a reduction's operands, which a task takes for many rows.

use gatherix_kernels::params::Steps;

use super::arithmetic::{Accumulator, Arithmetic};
use crate::engine::{Columns, Factors, Share};
use crate::tensor::{Address, RawView};

/// The most columns in a strip.
pub(super) const STRIP: usize = 64;

/// The elements that one task takes.
pub(super) const TASK_ELEMENTS: usize = 1 << 16;

/// Element `at` of the one-dimensional `list`.
pub(super) fn item<T>(list: &RawView, at: usize) -> *mut T {
    list.address.offset(at as isize * list.layout.byte_stride(0)).0.cast()
}

/// Its methods count columns from the strip's first, and give addresses without following them.
pub(super) struct Strip<'a> {
    columns: &'a Columns,
    offsets: Vec<Steps>,
}

macro_rules! operands {
    ($($name:ident: $start:expr;)+) => {$(
        #[inline(always)]
        pub(super) fn $name<T>(&self, row: usize, column: usize) -> *mut T {
            let start: fn(&Columns) -> Address = $start;
            let skip = row as i64 * self.columns.row_steps.$name + self.offsets[column].$name;
            start(self.columns).offset(skip as isize).0.cast()
        }
    )+};
}

impl<'a> Strip<'a> {
    pub(super) fn count(columns: &Columns) -> usize {
        columns.len().div_ceil(STRIP)
    }

    pub(super) fn new(columns: &'a Columns, number: usize) -> Self {
        let range = number * STRIP..columns.len().min((number + 1) * STRIP);
        Self { columns, offsets: range.map(|column| columns.offsets(column)).collect() }
    }

    pub(super) fn len(&self) -> usize {
        self.offsets.len()
    }

    operands! {
        source: |columns| columns.source;
        target: |columns| columns.target;
        scale: |columns| columns.scale.unwrap_or(Address::on_gpu(0));
        tags: |columns| columns.tags.unwrap_or(Address::on_gpu(0));
    }

    /// Reads what the entry at `position` takes of the source's `row`. [`Share::Others`] is left to
    /// the caller.
    ///
    /// # Safety
    ///
    /// The source's elements must be `T`, and the row and the position must exist.
    #[inline(always)]
    pub(super) unsafe fn read<T: Arithmetic>(
        &self,
        share: &Share,
        position: usize,
        row: usize,
        values: &mut [T::Sum],
    ) {
        let adjacent =
            matches!(self.columns.axes[..], [axis] if axis.steps.source == size_of::<T>() as i64);
        // SAFETY: passed on to the caller.
        unsafe {
            if adjacent {
                let source = std::slice::from_raw_parts(self.source::<T>(row, 0), values.len());
                values.iter_mut().zip(source).for_each(|(value, element)| *value = element.widen());
            } else {
                (0..values.len()).for_each(|at| values[at] = (*self.source::<T>(row, at)).widen());
            }
            match share {
                Share::Whole | Share::Others(_) => {}
                Share::Weighted(weights) => {
                    let weight = (*item::<T>(weights, position)).widen();
                    values.iter_mut().for_each(|value| *value = weight.times(*value));
                }
                Share::Divided(sizes) => {
                    let size = *item::<u32>(sizes, row) as usize;
                    values.iter_mut().for_each(|value| *value = value.over(size));
                }
                Share::Won(_) => {
                    let lost =
                        |(at, _): &(usize, _)| *self.tags::<i64>(row, *at) != position as i64;
                    values
                        .iter_mut()
                        .enumerate()
                        .filter(lost)
                        .for_each(|(_, value)| *value = T::Sum::ZERO);
                }
            }
        }
    }

    /// The scale's element, if there is a scale.
    ///
    /// # Safety
    ///
    /// Its elements must be `T`, and it must have that one.
    #[inline(always)]
    pub(super) unsafe fn factor<T: Arithmetic>(&self, row: usize, column: usize) -> Option<T::Sum> {
        // SAFETY: passed on to the caller.
        self.columns.scale.map(|_| unsafe { *self.scale::<T>(row, column) }.widen())
    }
}

/// `alpha * (scale * value)`.
#[inline(always)]
pub(super) fn scaled<S: Accumulator>(factors: &Factors, scale: Option<S>, value: S) -> S {
    S::from_bits(factors.alpha_bits()).times(scale.map_or(value, |scale| scale.times(value)))
}
