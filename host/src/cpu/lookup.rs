//! From a position in an index to a row, under a bounds policy.

use gatherix_kernels::params::IndexKind;

use crate::engine::{Bounds, Walk};
use crate::tensor::{Address, Indices};

pub(super) enum Outcome {
    Row(usize),
    Fill,
    Bad { value: i64, size: usize, col_position: Option<usize> },
}

/// An index's entries, and the number of things that they choose from.
#[derive(Clone, Copy)]
struct Entries {
    address: Address,
    stride: isize,
    kind: IndexKind,
    size: usize,
}

impl Entries {
    fn new(index: &Indices, size: usize) -> Self {
        Self { address: index.raw.address, stride: index.stride(), kind: index.kind, size }
    }

    /// # Safety
    ///
    /// The index must be on the CPU, and `position` below its length.
    #[inline(always)]
    unsafe fn read(&self, position: usize) -> i64 {
        let entry = self.address.offset(position as isize * self.stride).0;
        // SAFETY: the entry is within the index, whose type `kind` names.
        unsafe {
            match self.kind {
                IndexKind::I32 => entry.cast::<i32>().read().into(),
                IndexKind::U32 => entry.cast::<u32>().read().into(),
                _ => entry.cast::<i64>().read(),
            }
        }
    }

    #[inline(always)]
    fn judge(&self, value: i64, bounds: Bounds, col_position: Option<usize>) -> Outcome {
        let size = self.size as i64;
        match bounds {
            _ if (0..size).contains(&value) => Outcome::Row(value as usize),
            Bounds::Wrap if (-size..0).contains(&value) => Outcome::Row((value + size) as usize),
            Bounds::Clamp if size > 0 => Outcome::Row(value.clamp(0, size - 1) as usize),
            Bounds::Fill => Outcome::Fill,
            _ => Outcome::Bad { value, size: self.size, col_position },
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lookup {
    index: Entries,
    col: Option<Entries>,
    bounds: Bounds,
}

impl Lookup {
    pub(super) fn new(walk: &Walk, bounds: Bounds) -> Self {
        let col = walk.col.map(|col| Entries::new(col, walk.rows));
        Self { index: Entries::new(walk.index, walk.index_range()), col, bounds }
    }

    /// # Safety
    ///
    /// The walk's indices must be on the CPU, and `position` below the length of its index.
    #[inline(always)]
    pub(super) unsafe fn find(&self, position: usize) -> Outcome {
        // SAFETY: passed on to the caller.
        let value = unsafe { self.index.read(position) };
        match (&self.col, self.index.judge(value, self.bounds, None)) {
            (Some(_), _) if value == -1 => Outcome::Fill,
            (Some(col), Outcome::Row(at)) => {
                // SAFETY: `judge` yields only numbers below the length of `col`.
                col.judge(unsafe { col.read(at) }, self.bounds, Some(at))
            }
            (_, outcome) => outcome,
        }
    }
}
