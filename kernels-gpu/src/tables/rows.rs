//! Finds a table, and moves a thread's share of its rows.

use core::mem::offset_of;

use crate::arch::{self, Quad, Word};
use crate::block::offset;
use crate::number::{Number, Sum};
use crate::params::{Matrix, TableEntry, TableShape, TablesParams};
use crate::unroll::unrolled;

/// The address of a [`TableEntry`].
#[derive(Clone, Copy)]
pub(crate) struct Table(u64);

/// Each unsafe method needs the entry to exist, and an earlier launch to have written it.
#[allow(clippy::missing_safety_doc)]
impl Table {
    #[inline(always)]
    pub(crate) fn new(list: u64, number: u64) -> Self {
        Self(offset(list, number, size_of::<TableEntry>() as i64))
    }

    #[inline(always)]
    pub(crate) unsafe fn shape(self) -> TableShape {
        // SAFETY: passed on to the caller.
        let Quad(rows, width, first_key, first_column) = unsafe { Quad::load(self.0) };
        TableShape { rows, width, first_key, first_column }
    }

    /// Array 0 is the table itself.
    #[inline(always)]
    pub(crate) unsafe fn array(self, number: usize) -> Matrix {
        let start = self.0 + (offset_of!(TableEntry, arrays) + number * size_of::<Matrix>()) as u64;
        // SAFETY: passed on to the caller.
        let ((address, stride), columns) =
            unsafe { (Quad::load(start).halves(), u64::load(start + 16)) };
        Matrix { address, stride: stride as i64, column_stride: columns as i64, padding: 0 }
    }
}

impl Matrix {
    #[inline(always)]
    pub(crate) fn at(self, row: u32, column: u32) -> u64 {
        offset(offset(self.address, column.into(), self.column_stride), row.into(), self.stride)
    }
}

impl TablesParams {
    /// A table's columns of the pooled matrix.
    #[inline(always)]
    pub(crate) fn pooled_of(&self, shape: TableShape) -> Matrix {
        Matrix { address: self.pooled.at(0, shape.first_column), ..self.pooled }
    }

    /// This thread's place among those that share a row.
    #[inline(always)]
    pub(crate) fn lane(&self) -> u32 {
        arch::thread_id() % (1 << self.subgroup_bits)
    }
}

/// The columns that fill 16 bytes of a table. They move in one piece if all is `ALIGNED`, and else
/// one by one, with zeros for those beyond the row's end.
#[derive(Clone, Copy)]
pub(crate) struct Vector<const ALIGNED: bool> {
    pub(crate) column: u32,
    /// The columns from there to the row's end.
    pub(crate) left: u32,
}

/// Each unsafe method needs the matrix to have this row and some of these columns, with elements of
/// `T`, or for a wide one of its accumulator.
#[allow(clippy::missing_safety_doc)]
impl<const ALIGNED: bool> Vector<ALIGNED> {
    #[inline(always)]
    pub(crate) fn new<T: Number>(number: u32, width: u32) -> Self {
        let column = number * (Quad::BYTES / T::Word::BYTES);
        Self { column, left: width.saturating_sub(column) }
    }

    #[inline(always)]
    pub(crate) fn has(self, at: usize) -> bool {
        ALIGNED || (at as u32) < self.left
    }

    #[inline(always)]
    pub(crate) fn address<T: Number>(self, matrix: Matrix, row: u32, at: usize) -> u64 {
        let column_stride = if ALIGNED { T::Word::BYTES.into() } else { matrix.column_stride };
        offset(Matrix { column_stride, ..matrix }.at(row, self.column), at as u64, column_stride)
    }

    #[inline(always)]
    pub(crate) unsafe fn load<T: Number>(self, matrix: Matrix, row: u32) -> Quad {
        // SAFETY: passed on to the caller.
        unsafe {
            if ALIGNED {
                return Quad::load(self.address::<T>(matrix, row, 0));
            }
            T::pack(
                #[inline(always)]
                |at| {
                    if self.has(at) {
                        T::read(self.address::<T>(matrix, row, at))
                    } else {
                        T::Sum::ZERO
                    }
                },
            )
        }
    }

    /// What is written will not be read again soon, so it is the first to leave L2.
    #[inline(always)]
    pub(crate) unsafe fn store<T: Number>(self, matrix: Matrix, row: u32, values: &[T::Sum; 8]) {
        // SAFETY: passed on to the caller.
        unsafe {
            if ALIGNED {
                let word: Quad = T::pack(|at| values[at]);
                return word.store_evict_first(self.address::<T>(matrix, row, 0));
            }
            unrolled!(at in Quad::BYTES / T::Word::BYTES => {
                if self.has(at) {
                    T::pack::<T::Word>(|_| values[at]).store(self.address::<T>(matrix, row, at));
                }
            });
        }
    }

    /// The later four columns, where eight accumulators take two vectors.
    #[inline(always)]
    fn second_half(self) -> Self {
        Self { column: self.column + 4, left: self.left.saturating_sub(4) }
    }

    #[inline(always)]
    pub(crate) unsafe fn load_wide<T: Number>(self, matrix: Matrix, row: u32) -> [T::Sum; 8] {
        // SAFETY: passed on to the caller.
        unsafe {
            let mut values = T::Sum::unpack_all(self.load::<T::Sum>(matrix, row));
            if T::Word::BYTES == 2 {
                let later = T::Sum::unpack_all(self.second_half().load::<T::Sum>(matrix, row));
                unrolled!(at in 4 => { values[4 + at] = later[at]; });
            }
            values
        }
    }

    #[inline(always)]
    pub(crate) unsafe fn store_wide<T: Number>(
        self,
        matrix: Matrix,
        row: u32,
        values: &[T::Sum; 8],
    ) {
        // SAFETY: passed on to the caller.
        unsafe {
            self.store::<T::Sum>(matrix, row, values);
            if T::Word::BYTES == 2 {
                let [.., a, b, c, d] = *values;
                self.second_half().store::<T::Sum>(matrix, row, &[a, b, c, d, a, b, c, d]);
            }
        }
    }
}
