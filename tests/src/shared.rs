//! One block's shared memory, which remembers who touched each byte since the last barrier.

use crate::Fault;

#[derive(Clone, Copy, PartialEq)]
struct Touch {
    /// The number of barriers that the block had passed.
    phase: u32,
    /// `None` if several threads did.
    thread: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    value: u8,
    written: Option<Touch>,
    read: Option<Touch>,
}

pub(crate) struct Shared {
    cells: Vec<Cell>,
    phase: u32,
}

impl Shared {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { cells: vec![Cell::default(); bytes], phase: 0 }
    }

    pub(crate) fn pass_barrier(&mut self) {
        self.phase += 1;
    }

    pub(crate) fn read(&mut self, thread: u32, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let now = Touch { phase: self.phase, thread: Some(thread) };
        for (cell, byte) in self.cells(address, into.len())?.iter_mut().zip(into) {
            if cell.written.is_none() || races(cell.written, now) {
                return Err(format!(
                    "missing barrier: no write is ordered before the read of shared byte {address}"
                ));
            }
            cell.read =
                Some(if races(cell.read, now) { Touch { thread: None, ..now } } else { now });
            *byte = cell.value;
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, thread: u32, address: u64, from: &[u8]) -> Result<(), Fault> {
        let now = Touch { phase: self.phase, thread: Some(thread) };
        for (cell, byte) in self.cells(address, from.len())?.iter_mut().zip(from) {
            if races(cell.written, now) || races(cell.read, now) {
                return Err(format!(
                    "missing barrier: another thread is using shared byte {address}"
                ));
            }
            (cell.value, cell.written) = (*byte, Some(now));
        }
        Ok(())
    }

    /// Atomics do not race one another, so they count as one thread that no block has.
    pub(crate) fn update(
        &mut self,
        address: u64,
        bytes: usize,
        change: &dyn Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let mut old = [0; 8];
        self.read(u32::MAX, address, &mut old[..bytes])?;
        let old = u64::from_le_bytes(old);
        self.write(u32::MAX, address, &change(old).to_le_bytes()[..bytes]).map(|()| old)
    }

    fn cells(&mut self, address: u64, len: usize) -> Result<&mut [Cell], Fault> {
        let start = address as usize;
        let cells = self.cells.get_mut(start..start + len).filter(|_| start.is_multiple_of(len));
        cells.ok_or_else(|| {
            format!("out-of-range or misaligned use of {len} shared bytes at {address}")
        })
    }
}

fn races(earlier: Option<Touch>, now: Touch) -> bool {
    earlier.is_some_and(|earlier| earlier.phase == now.phase && earlier.thread != now.thread)
}
