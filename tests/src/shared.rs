//! One block's shared memory, which remembers who touched each byte since the last barrier.

use gatherix_kernels::params::BLOCK_THREADS;

use crate::Fault;
use crate::scheduler::WARP;

/// Atomics do not race one another, so they count as one thread that no block has.
const ATOMICS: u32 = BLOCK_THREADS;

#[derive(Clone, Copy, PartialEq)]
struct Touch {
    /// The number of barriers that the block had passed.
    phase: u32,
    /// `None` if several threads did.
    thread: Option<u32>,
    /// `None` if several warps did.
    warp: Option<u32>,
    /// The number of its own barriers that the warp had passed.
    warp_phase: u32,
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
    /// By thread.
    warp_phases: [u32; ATOMICS as usize + 1],
}

impl Shared {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { cells: vec![Cell::default(); bytes], phase: 0, warp_phases: [0; _] }
    }

    pub(crate) fn pass_barrier(&mut self) {
        self.phase += 1;
    }

    pub(crate) fn pass_warp_barrier(&mut self, thread: u32) {
        self.warp_phases[thread as usize] += 1;
    }

    fn touch(&self, thread: u32) -> Touch {
        let (warp, warp_phase) = (thread / WARP as u32, self.warp_phases[thread as usize]);
        Touch { phase: self.phase, thread: Some(thread), warp: Some(warp), warp_phase }
    }

    pub(crate) fn read(&mut self, thread: u32, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let now = self.touch(thread);
        for (cell, byte) in self.cells(address, into.len())?.iter_mut().zip(into) {
            if cell.written.is_none() || races(cell.written, now) {
                return Err(format!(
                    "missing barrier: no write is ordered before the read of shared byte {address}"
                ));
            }
            cell.read = Some(match cell.read {
                Some(other) if races(cell.read, now) => {
                    Touch { thread: None, warp: now.warp.filter(|_| other.warp == now.warp), ..now }
                }
                _ => now,
            });
            *byte = cell.value;
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, thread: u32, address: u64, from: &[u8]) -> Result<(), Fault> {
        let now = self.touch(thread);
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

    pub(crate) fn update(
        &mut self,
        address: u64,
        bytes: usize,
        change: &dyn Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let mut old = [0; 8];
        self.read(ATOMICS, address, &mut old[..bytes])?;
        let old = u64::from_le_bytes(old);
        self.write(ATOMICS, address, &change(old).to_le_bytes()[..bytes]).map(|()| old)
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
    earlier.is_some_and(|earlier| {
        let ordered_in_warp = earlier.warp == now.warp && earlier.warp_phase < now.warp_phase;
        earlier.phase == now.phase && earlier.thread != now.thread && !ordered_in_warp
    })
}
