//! Runs a grid of threads as coroutines, which give way at barriers and atomics.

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
    /// What every thread runs.
    pub(crate) body: Rc<dyn Fn()>,
}

/// Why a thread gave way.
enum Pause {
    Yield,
    Barrier { vote: bool },
    Fault(Fault),
}

/// A thread is resumed with the outcome of its block's last vote.
type Thread = Coroutine<bool, Pause, ()>;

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
    running: Cell<Running>,
    yielder: Cell<Option<NonNull<Yielder<bool, Pause>>>>,
}

impl Chip {
    fn pause(&self, why: Pause) -> bool {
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

    fn with_shared(&self, act: impl FnOnce(&mut Shared, u32) -> Result<(), Fault>) {
        let Running { place, thread, .. } = self.running.get();
        let result = act(&mut self.shared.borrow_mut()[place], thread);
        self.check(result);
    }
}

impl Machine for Chip {
    fn thread_id(&self) -> u32 {
        self.running.get().thread
    }

    fn block_id(&self) -> u32 {
        self.running.get().block
    }

    fn barrier_or(&self, vote: bool) -> bool {
        self.pause(Pause::Barrier { vote })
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

    fn atomic_swap(&self, at: u64, value: u32) -> u32 {
        self.pause(Pause::Yield);
        let mut bytes = value.to_le_bytes();
        self.with_global(at, 4, true, |stored| stored.swap_with_slice(&mut bytes));
        u32::from_le_bytes(bytes)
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
    votes: bool,
    outcome: bool,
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
        running: Cell::default(),
        yielder: Cell::new(None),
    });
    let mut unstarted: Vec<u32> = (0..grid.blocks).collect();
    rng.shuffle(&mut unstarted);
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
        Ok(())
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
        self.resident[place] = Block { id, threads, ..Block::default() };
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
                block.votes |= vote;
            }
            CoroutineResult::Return(()) => {
                block.returned += 1;
                STACKS.with_borrow_mut(|stacks| stacks.extend(slot.take().map(Thread::into_stack)));
            }
        }
        if block.waiting > 0 && block.returned > 0 {
            return Err("divergent barrier: some threads return while others wait".into());
        } else if block.waiting == self.grid.threads {
            (block.outcome, block.votes, block.waiting) = (block.votes, false, 0);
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
