//! Runs a grid of threads as coroutines, which give way at barriers, warp votes and atomics.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use fastrand::Rng;
use gatherix_kernels::arch::emulated::{self, Machine, Space};

use crate::Fault;
use crate::global::Global;
use crate::shared::Shared;

const RESIDENT_BLOCKS: usize = 3;
pub(crate) const WARP: usize = 32;

/// Enough for a panic to print its backtrace. Untouched pages cost nothing.
const STACK_BYTES: usize = 256 << 10;

thread_local! {
    /// Mapping a stack costs as much as hundreds of switches.
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Grid {
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) shared_bytes: usize,
    /// Whether blocks wait for earlier ones. One that waits in vain is slow to emulate, so only
    /// the first few start out of order.
    pub(crate) looks_back: bool,
    /// What every thread runs.
    pub(crate) body: Rc<dyn Fn()>,
}

/// Why a thread gave way.
enum Pause {
    Yield,
    Barrier { vote: bool },
    Exchange { value: u32 },
    Fault(Fault),
}

/// A thread is resumed with the count of its block's last vote.
type Thread = Coroutine<u32, Pause, ()>;

#[derive(Clone, Copy, Default)]
struct Running {
    place: usize,
    block: u32,
    thread: u32,
}

/// What the running thread sees.
struct Chip {
    global: Rc<RefCell<Global>>,
    /// One for each place where a block can reside.
    shared: RefCell<Vec<Shared>>,
    /// For each place and warp, the values of its last exchange.
    exchanged: RefCell<[Vec<[u32; WARP]>; RESIDENT_BLOCKS]>,
    running: Cell<Running>,
    yielder: Cell<Option<NonNull<Yielder<u32, Pause>>>>,
}

impl Chip {
    fn pause(&self, why: Pause) -> u32 {
        let yielder = self.yielder.get().expect("a thread is running");
        // SAFETY: it is the running thread's own, and lives as long as that thread.
        let outcome = unsafe { yielder.as_ref() }.suspend(why);
        self.yielder.set(Some(yielder));
        outcome
    }

    /// A faulting thread is never resumed.
    fn check<T>(&self, result: Result<T, Fault>) -> T {
        result.unwrap_or_else(|fault| {
            self.pause(Pause::Fault(fault));
            unreachable!()
        })
    }

    fn with_global<T>(
        &self,
        at: u64,
        len: usize,
        write: bool,
        act: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        let result = self.global.borrow_mut().access(at, len, write).map(act);
        self.check(result)
    }

    fn with_shared<T>(&self, act: impl FnOnce(&mut Shared, u32) -> Result<T, Fault>) -> T {
        let Running { place, thread, .. } = self.running.get();
        let result = act(&mut self.shared.borrow_mut()[place], thread);
        self.check(result)
    }
}

impl Machine for Chip {
    fn thread_id(&self) -> u32 {
        self.running.get().thread
    }

    fn block_id(&self) -> u32 {
        self.running.get().block
    }

    fn barrier_count(&self, vote: bool) -> u32 {
        self.pause(Pause::Barrier { vote })
    }

    fn exchange(&self, value: u32) -> [u32; WARP] {
        self.pause(Pause::Exchange { value });
        let Running { place, thread, .. } = self.running.get();
        self.exchanged.borrow()[place][thread as usize / WARP]
    }

    fn warp_barrier(&self) {
        self.pause(Pause::Exchange { value: 0 });
        let Running { place, thread, .. } = self.running.get();
        self.shared.borrow_mut()[place].pass_warp_barrier(thread);
    }

    fn read(&self, space: Space, at: u64, into: &mut [u8]) {
        match space {
            Space::Global => {
                self.with_global(at, into.len(), false, |from| into.copy_from_slice(from))
            }
            Space::Shared => self.with_shared(|shared, thread| shared.read(thread, at, into)),
        }
    }

    fn write(&self, space: Space, at: u64, from: &[u8]) {
        match space {
            Space::Global => {
                self.with_global(at, from.len(), true, |into| into.copy_from_slice(from))
            }
            Space::Shared => self.with_shared(|shared, thread| shared.write(thread, at, from)),
        }
    }

    fn update(&self, space: Space, at: u64, bytes: usize, change: &dyn Fn(u64) -> u64) -> u64 {
        if space == Space::Shared {
            return self.with_shared(|shared, _| shared.update(at, bytes, change));
        }
        self.pause(Pause::Yield);
        self.with_global(at, bytes, true, |stored| {
            let mut old = [0; 8];
            old[..bytes].copy_from_slice(stored);
            let old = u64::from_le_bytes(old);
            stored.copy_from_slice(&change(old).to_le_bytes()[..bytes]);
            old
        })
    }

    fn publish(&self, at: u64, value: u64) {
        let word = self.with_global(at, 8, true, |bytes| bytes.as_mut_ptr().cast());
        // SAFETY: the word was just found to be live and aligned.
        unsafe { AtomicU64::from_ptr(word) }.store(value, Ordering::Release);
    }
}

#[derive(Default)]
struct Block {
    id: u32,
    /// `None` once it has returned.
    threads: Vec<Option<Thread>>,
    returned: u32,
    waiting: u32,
    votes: u32,
    outcome: u32,
    /// For each warp, how many threads have come to an exchange, and their values.
    exchanges: Vec<(usize, [u32; WARP])>,
}

struct Scheduler<'a> {
    grid: &'a Grid,
    chip: Rc<Chip>,
    unstarted: Vec<u32>,
    resident: [Block; RESIDENT_BLOCKS],
    /// Places and threads.
    runnable: Vec<(usize, u32)>,
}

/// Runs `grid` to its end or first fault, with blocks and threads in an order drawn from `rng`.
pub(crate) fn run(grid: &Grid, global: &Rc<RefCell<Global>>, rng: &mut Rng) -> Result<(), Fault> {
    let chip = Rc::new(Chip {
        global: Rc::clone(global),
        shared: RefCell::new((0..RESIDENT_BLOCKS).map(|_| Shared::new(0)).collect()),
        exchanged: RefCell::new([(); _].map(|()| vec![[0; WARP]; grid.threads as usize / WARP])),
        running: Cell::default(),
        yielder: Cell::new(None),
    });
    let mut unstarted: Vec<u32> = (0..grid.blocks).rev().collect();
    let in_order =
        if grid.looks_back { unstarted.len().saturating_sub(RESIDENT_BLOCKS + 1) } else { 0 };
    rng.shuffle(&mut unstarted[in_order..]);
    emulated::install(Some(chip.clone()));
    let (resident, runnable) = Default::default();
    let result = Scheduler { grid, chip, unstarted, resident, runnable }.run(rng);
    emulated::install(None);
    result
}

impl Scheduler<'_> {
    fn run(mut self, rng: &mut Rng) -> Result<(), Fault> {
        (0..RESIDENT_BLOCKS).for_each(|place| self.start_block(place));
        while !self.runnable.is_empty() {
            let (place, thread) = self.runnable.swap_remove(rng.usize(..self.runnable.len()));
            let block = self.resident[place].id;
            self.step(Running { place, block, thread })
                .map_err(|fault| format!("block {block}, thread {thread}: {fault}"))?;
        }
        let stuck = self.resident.iter().find(|block| block.threads.iter().any(Option::is_some));
        stuck.map_or(Ok(()), |block| {
            Err(format!("block {}: divergent vote: some threads of a warp never join it", block.id))
        })
    }

    fn start_block(&mut self, place: usize) {
        let Some(id) = self.unstarted.pop() else { return };
        let spawn = |_| {
            let stack = STACKS.with_borrow_mut(Vec::pop);
            let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("a stack"));
            let (chip, body) = (Rc::clone(&self.chip), Rc::clone(&self.grid.body));
            Some(Thread::with_stack(stack, move |yielder, _| {
                chip.yielder.set(Some(yielder.into()));
                body();
            }))
        };
        let threads = (0..self.grid.threads).map(spawn).collect();
        let exchanges = vec![(0, [0; WARP]); self.grid.threads as usize / WARP];
        self.resident[place] = Block { id, threads, exchanges, ..Block::default() };
        self.chip.shared.borrow_mut()[place] = Shared::new(self.grid.shared_bytes);
        self.wake(place);
    }

    fn wake(&mut self, place: usize) {
        self.runnable.extend((0..self.grid.threads).map(|thread| (place, thread)));
    }

    /// Runs one thread until it gives way.
    fn step(&mut self, running: Running) -> Result<(), Fault> {
        let Running { place, thread, .. } = running;
        let block = &mut self.resident[place];
        let slot = &mut block.threads[thread as usize];
        self.chip.running.set(running);
        match slot.as_mut().expect("a runnable thread").resume(block.outcome) {
            CoroutineResult::Yield(Pause::Fault(fault)) => return Err(fault),
            CoroutineResult::Yield(Pause::Yield) => self.runnable.push((place, thread)),
            CoroutineResult::Yield(Pause::Barrier { vote }) => {
                block.waiting += 1;
                block.votes += u32::from(vote);
            }
            CoroutineResult::Yield(Pause::Exchange { value }) => {
                let warp = thread as usize / WARP;
                let (arrived, values) = &mut block.exchanges[warp];
                values[thread as usize % WARP] = value;
                *arrived = (*arrived + 1) % WARP;
                if *arrived == 0 {
                    self.chip.exchanged.borrow_mut()[place][warp] = *values;
                    self.runnable.extend(
                        (warp * WARP..(warp + 1) * WARP).map(|thread| (place, thread as u32)),
                    );
                }
            }
            CoroutineResult::Return(()) => {
                block.returned += 1;
                STACKS.with_borrow_mut(|stacks| stacks.extend(slot.take().map(Thread::into_stack)));
            }
        }
        if block.waiting > 0 && block.returned > 0 {
            return Err("divergent barrier: some threads return while others wait".into());
        } else if block.waiting == self.grid.threads {
            (block.outcome, block.votes, block.waiting) = (block.votes, 0, 0);
            self.chip.shared.borrow_mut()[place].pass_barrier();
            self.wake(place);
        } else if block.returned == self.grid.threads {
            self.start_block(place);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
