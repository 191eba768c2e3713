//! Turns an index of several dimensions into one list of rows, which the other kernels take.
//!
//! Each kernel's parameters must describe memory that is valid for the whole launch.

use core::mem::offset_of;

use crate::arch::{self, Params, Shared, Word};
use crate::block::{offset, own_item};
use crate::lookup::{Checked, Found, Row};
use crate::params::{
    BLOCK_THREADS, ErrorRecord, IndexList, LOCATE_ITEMS, LocateAxis, LocateParams, Located,
};
use crate::unroll::unrolled;

const NONE: i64 = -1;

/// Each method needs `at` to be within the list.
#[allow(clippy::missing_safety_doc)]
impl Located {
    #[inline(always)]
    unsafe fn get(&self, at: u64) -> i64 {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.is_wide {
                0 => (u32::load(offset(self.address, at, 4)) as i32).into(),
                _ => u64::load(offset(self.address, at, 8)) as i64,
            }
        }
    }

    #[inline(always)]
    unsafe fn set(&self, at: u64, row: i64) {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.is_wide {
                0 => (row as u32).store(offset(self.address, at, 4)),
                _ => (row as u64).store(offset(self.address, at, 8)),
            }
        }
    }
}

struct Index<'a>(&'a Params<'a, LocateParams>);

impl Index<'_> {
    /// The entries at `positions`, all in flight at once, and the rows that their coordinates add.
    ///
    /// # Safety
    ///
    /// The positions must be within the index.
    #[inline(always)]
    unsafe fn read<const ITEMS: usize>(
        &self,
        mut positions: [u64; ITEMS],
    ) -> ([i64; ITEMS], [u64; ITEMS]) {
        let (mut bytes, mut rows) = ([0; ITEMS], [0u64; ITEMS]);
        let mut advance = |item: usize, coordinate: u64, axis: &LocateAxis| {
            bytes[item] = offset(bytes[item], coordinate, axis.stride);
            rows[item] = rows[item].wrapping_add(coordinate.wrapping_mul(axis.step));
        };
        // The outermost axis needs no division. Without any, the one position is 0.
        let outermost = (self.0.rank as u32).saturating_sub(1);
        // SAFETY: the parameters have room for these axes.
        unsafe {
            for number in 0..outermost {
                let axis: LocateAxis = self.0.item(number);
                unrolled!(item in ITEMS => {
                    let coordinate;
                    (positions[item], coordinate) = axis.extent.div_rem(positions[item]);
                    advance(item, coordinate, &axis);
                });
            }
            let axis: LocateAxis = self.0.item(outermost);
            unrolled!(item in ITEMS => { advance(item, positions[item], &axis); });
        }
        let by_byte = IndexList { stride: 1, len: u64::MAX, ..self.0.index };
        // SAFETY: the coordinates are an entry's.
        (unsafe { by_byte.read_many(|item| bytes[item]) }, rows)
    }
}

impl Checked for Index<'_> {
    #[inline(always)]
    fn len(&self) -> u64 {
        self.0.rows.len
    }

    #[inline(always)]
    unsafe fn check(&self, position: u64) -> Found {
        // SAFETY: passed on to the caller.
        let ([value], _) = unsafe { self.read([position]) };
        let (row, size) = (self.0.index.check_bounds(value), self.0.index.size);
        let [col_position, previous] = self.0.shape.0;
        Found { row, value, size, col_position, list: self.0.name, previous }
    }
}

/// One index's share of each entry's row.
///
/// # Safety
///
/// See the module's documentation. There must be at least one entry.
#[inline(always)]
pub(crate) unsafe fn locate(params: Params<LocateParams>, _: Shared) {
    let (index, rows) = (Index(&params), params.rows);
    let position = |item| own_item::<LOCATE_ITEMS>(arch::block_id().into(), item);
    let (mut positions, mut bad) = ([0; LOCATE_ITEMS], false);
    unrolled!(item in LOCATE_ITEMS => { positions[item] = position(item).min(rows.len - 1); });
    // SAFETY: positions are clamped to the index, and every thread reaches the status.
    unsafe {
        let (mut values, mut found) = index.read(positions);
        let mut are_rows = [true; LOCATE_ITEMS];
        if params.adds != 0 {
            unrolled!(item in LOCATE_ITEMS => {
                if position(item) < rows.len {
                    found[item] = rows.get(position(item)) as u64;
                    are_rows[item] = found[item] as i64 != NONE;
                }
            });
        }
        if !params.index.are_rows(values) {
            core::hint::cold_path();
            unrolled!(item in LOCATE_ITEMS => {
                let chosen = params.index.check_bounds(values[item]);
                bad |= chosen == Row::BAD;
                are_rows[item] &= chosen.number().is_some();
                values[item] = chosen.number().unwrap_or(0) as i64;
            });
        }
        let write = |rows: Located| {
            unrolled!(item in LOCATE_ITEMS => {
                let row = found[item].wrapping_add((values[item] as u64).wrapping_mul(params.step));
                if position(item) < rows.len {
                    rows.set(position(item), if are_rows[item] { row as i64 } else { NONE });
                }
            });
        };
        // One branch for all items, and narrow rows need only 32-bit products.
        match rows.is_wide {
            0 => write(Located { is_wide: 0, ..rows }),
            _ => write(Located { is_wide: 1, ..rows }),
        }
        params.reporter.agree_on_status(bad, &index, &index, rows.status);
    }
}

/// After a bad index no entry has a row, so that a scatter writes nothing. One block is launched.
///
/// # Safety
///
/// See the module's documentation.
#[inline(always)]
pub(crate) unsafe fn clear_if_bad(params: Params<Located>, _: Shared) {
    // SAFETY: earlier launches have written the status, and positions are within the list.
    unsafe {
        if u64::load(params.status + offset_of!(ErrorRecord, published) as u64) != 0 {
            let mut position = u64::from(arch::thread_id());
            while position < params.len {
                params.set(position, NONE);
                position += u64::from(BLOCK_THREADS);
            }
        }
    }
}
