//! Sums a leaf of plain rows, a block of columns at a time in registers.

use std::mem::MaybeUninit;
use std::ops::Range;

use gatherix_kernels::params::{LEAF, TransformKind};

use super::arithmetic::{Accumulator, Arithmetic};
use super::prefetch::{LOOKAHEAD, prefetch};
use super::strip::{PREFETCHED_BYTES, Strip};
use crate::problem::Transform;
use crate::runtime::Address;

/// A strip in which an edge's term is adjacent elements, times at most one weight.
#[derive(Clone, Copy)]
pub(super) struct PlainRows<T> {
    /// The first row and the first weight, each with the bytes to the next.
    rows: (Address, isize),
    weights: Option<(Address, isize)>,
    has_wide_weights: bool,
    element: std::marker::PhantomData<T>,
}

impl<T: Arithmetic> PlainRows<T> {
    pub(super) fn new(strip: &Strip, transform: &Transform) -> Option<Self> {
        let is_plain = transform.kind == TransformKind::NONE
            && strip.strides.weights == 0
            && (strip.len() == 1 || strip.strides.source == size_of::<T>() as i64);
        let (weights, strides) = (transform.weights, strip.row_strides());
        is_plain.then(|| Self {
            rows: (Address(strip.source(0, 0)), strides.source as isize),
            weights: weights.map(|_| (Address(strip.weights(0, 0)), strides.weights as isize)),
            has_wide_weights: weights.is_some_and(|it| it.layout.element_bytes() != size_of::<T>()),
            element: std::marker::PhantomData,
        })
    }

    #[inline(always)]
    pub(super) fn starting_at(self, column: usize) -> Self {
        Self { rows: (self.rows.0.offset((column * size_of::<T>()) as isize), self.rows.1), ..self }
    }

    #[inline(always)]
    pub(super) fn row(self, row: usize) -> *const T {
        self.rows.0.offset((row as isize).wrapping_mul(self.rows.1)).0.cast()
    }

    /// # Safety
    ///
    /// The edge must exist.
    #[inline(always)]
    pub(super) unsafe fn weight(self, position: usize) -> T::Sum {
        let Some((first, stride)) = self.weights else { return T::Sum::from_f64(1.0) };
        let weight = first.offset(position as isize * stride).0;
        let is_wide = size_of::<T>() == size_of::<T::Sum>() || self.has_wide_weights;
        // SAFETY: passed on to the caller.
        unsafe { if is_wide { *weight.cast() } else { (*weight.cast::<T>()).widen() } }
    }

    /// Sets `partials`, one for each column, to the sums of the leaf's terms.
    ///
    /// # Safety
    ///
    /// Each of the `entries` must have a `position` and a `source` row that exist.
    #[inline(always)]
    pub(super) unsafe fn fold<P: Copy>(
        self,
        entries: Range<usize>,
        position: impl Fn(usize) -> usize,
        source: impl Fn(usize) -> Option<usize>,
        term: impl Fn(T::Sum) -> P + Copy,
        merge: &impl Fn(P, P) -> P,
        partials: &mut [P],
    ) {
        let mut rows = [MaybeUninit::uninit(); LEAF as usize];
        let (rows, bytes) = (&mut rows[..entries.len()], partials.len() * size_of::<T>());
        // SAFETY: passed on to the caller. Every row is written.
        unsafe {
            for (row, entry) in rows.iter_mut().zip(entries) {
                let later = self.row(source(entry + LOOKAHEAD).unwrap_or(0));
                prefetch(later.cast(), bytes.min(PREFETCHED_BYTES));
                row.write((self.row(source(entry).unwrap_or(0)), self.weight(position(entry))));
            }
            let (rows, mut done) = (rows.assume_init_ref(), 0);
            done = fold_blocks::<T, P, 64>(rows, term, merge, partials, done);
            done = fold_blocks::<T, P, 16>(rows, term, merge, partials, done);
            done = fold_blocks::<T, P, 4>(rows, term, merge, partials, done);
            fold_blocks::<T, P, 1>(rows, term, merge, partials, done);
        }
    }
}

/// Folds the weighted `rows` in blocks of `N` columns from `start`, and returns where it stopped.
///
/// # Safety
///
/// Each row must have a column for each of the `partials`.
#[inline(always)]
unsafe fn fold_blocks<T: Arithmetic, P: Copy, const N: usize>(
    rows: &[(*const T, T::Sum)],
    term: impl Fn(T::Sum) -> P,
    merge: &impl Fn(P, P) -> P,
    partials: &mut [P],
    mut start: usize,
) -> usize {
    for block in partials[start..].as_chunks_mut::<N>().0 {
        let (mut values, mut sums) = ([T::Sum::ZERO; N], [term(T::Sum::IDENTITY); N]);
        for &(row, weight) in rows {
            // SAFETY: passed on to the caller.
            T::widen_all(unsafe { std::slice::from_raw_parts(row.add(start), N) }, &mut values);
            for (sum, value) in sums.iter_mut().zip(&values) {
                *sum = merge(*sum, term(weight.times(*value)));
            }
        }
        (*block, start) = (sums, start + N);
    }
    start
}
