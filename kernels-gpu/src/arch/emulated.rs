//! The interface of `arch` on the host: every step that a GPU would take goes to a [`Machine`].
//!
//! The functions here mean what their GPU forms mean and have the same obligations, which a
//! machine is free to check.

#![allow(missing_docs, clippy::missing_safety_doc)]

extern crate std;

use core::{cell::Cell, num::Wrapping, ptr};
use std::{rc::Rc, thread_local};

use bytemuck::{Pod, bytes_of, bytes_of_mut};

use super::{Accumulator, Byte, F32, F64, Half, I32, I64, Params, Quad, Shared};

/// Which memory an address refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
}

/// A GPU, as one of its threads sees it. A call may let other threads run before it returns.
pub trait Machine {
    fn thread_id(&self) -> u32;
    fn block_id(&self) -> u32;
    /// Waits for the block, and returns how many threads voted `true`.
    fn barrier_count(&self, vote: bool) -> u32;
    /// Waits for the warp, and returns the value of each of its threads.
    fn exchange(&self, value: u32) -> [u32; 32];
    /// Waits for the warp, and orders its threads' accesses.
    fn warp_barrier(&self);
    fn read(&self, space: Space, address: u64, into: &mut [u8]);
    fn write(&self, space: Space, address: u64, from: &[u8]);
    /// Atomically replaces a word of `bytes` with `change` of it, and returns what it held.
    fn update(&self, space: Space, address: u64, bytes: usize, change: &dyn Fn(u64) -> u64) -> u64;
    /// Writes global memory with release order.
    fn publish(&self, address: u64, value: u64);
}

thread_local! {
    static MACHINE: Cell<Option<Rc<dyn Machine>>> = const { Cell::new(None) };
}

/// Sets the machine that kernels called on this host thread run on.
pub fn install(machine: Option<Rc<dyn Machine>>) {
    MACHINE.set(machine);
}

fn machine() -> Rc<dyn Machine> {
    MACHINE.with(|slot| {
        let machine = slot.take().expect("a kernel was called with no machine installed");
        slot.set(Some(Rc::clone(&machine)));
        machine
    })
}

/// The emulator dispatches through `Kernel::emulate`, so there is no entry point to define.
#[cfg(not(feature = "rust-cuda"))]
macro_rules! entry {
    ($($unused:tt)*) => {};
}
#[cfg(not(feature = "rust-cuda"))]
pub(crate) use entry;

/// The body of an entry point that is only type-checked.
#[allow(unused_macros)]
macro_rules! enter {
    ($name:ident, $params:ident, $shared:expr, $body:expr) => {
        // SAFETY: whoever calls an entry point takes on the obligations of `$body`.
        unsafe { $crate::arch::emulated::run_thread(bytemuck::bytes_of(&$params), $body) }
    };
}
pub(crate) use enter;

/// Runs one thread of `body`. `params` must be the bytes of a `P`, aligned as one.
pub unsafe fn run_thread<P: Pod>(params: &[u8], body: unsafe fn(Params<P>, Shared)) {
    let address = params.as_ptr().expose_provenance() as u64;
    // SAFETY: `address` is that of the parameter; the rest is passed on to the caller.
    unsafe { body(Params::new(bytemuck::from_bytes(params), address), Shared::at(0)) }
}

pub fn thread_id() -> u32 {
    machine().thread_id()
}

pub fn block_id() -> u32 {
    machine().block_id()
}

pub unsafe fn barrier() {
    machine().barrier_count(false);
}

pub unsafe fn barrier_or(vote: bool) -> bool {
    machine().barrier_count(vote) > 0
}

pub unsafe fn barrier_count(vote: bool) -> u32 {
    machine().barrier_count(vote)
}

pub unsafe fn ballot_same(vote: u32) -> u32 {
    let agrees = |theirs: &u32| u32::from((*theirs == 0) == (vote == 0));
    machine().exchange(vote).iter().rev().fold(0, |threads, theirs| threads << 1 | agrees(theirs))
}

pub unsafe fn shuffle(value: u32, from: u32) -> u32 {
    machine().exchange(value)[from as usize % 32]
}

pub unsafe fn warp_barrier() {
    machine().warp_barrier();
}

const _: () = assert!(cfg!(target_endian = "little"), "a word's low bits must come first");

fn read<W: Word>(space: Space, address: u64) -> W {
    let mut word = W::zeroed();
    machine().read(space, address, &mut bytes_of_mut(&mut word)[..W::BYTES as usize]);
    word
}

fn write<W: Word>(space: Space, address: u64, word: W) {
    machine().write(space, address, &bytes_of(&word)[..W::BYTES as usize]);
}

pub trait Word: Pod {
    const BYTES: u32 = size_of::<Self>() as u32;

    unsafe fn load(address: u64) -> Self {
        read(Space::Global, address)
    }

    unsafe fn load_line(address: u64) -> Self {
        read(Space::Global, address)
    }

    unsafe fn load_once(address: u64) -> Self {
        read(Space::Global, address)
    }

    unsafe fn load_evict_first(address: u64) -> Self {
        read(Space::Global, address)
    }

    unsafe fn store(self, address: u64) {
        write(Space::Global, address, self);
    }

    unsafe fn store_evict_first(self, address: u64) {
        write(Space::Global, address, self);
    }

    unsafe fn store_once(self, address: u64) {
        write(Space::Global, address, self);
    }

    unsafe fn load_shared(address: u32) -> Self {
        read(Space::Shared, address.into())
    }

    unsafe fn store_shared(self, address: u32) {
        write(Space::Shared, address.into(), self);
    }
}

impl Word for Byte {
    const BYTES: u32 = 1;
}
impl Word for Half {
    const BYTES: u32 = 2;
}
impl Word for u32 {}
impl Word for u64 {}
impl Word for Quad {}

pub(super) unsafe fn load_param<T: Pod>(address: u64) -> T {
    // SAFETY: by the contract a `T` lies within the parameter, which `run_thread` exposed.
    unsafe { ptr::with_exposed_provenance::<T>(address as usize).read() }
}

pub unsafe fn atomic_swap(address: u64, value: u32) -> u32 {
    machine().update(Space::Global, address, 4, &|_| value.into()) as u32
}

pub unsafe fn fetch_add(address: u64, value: u32) -> u32 {
    machine().update(Space::Global, address, 4, &|old| old + u64::from(value)) as u32
}

pub use fetch_add as arrive;

pub(super) unsafe fn fetch_add_shared(address: u32, value: u32) -> u32 {
    machine().update(Space::Shared, address.into(), 4, &|old| old + u64::from(value)) as u32
}

pub unsafe fn fetch_max(address: u64, value: u64) -> u64 {
    machine().update(Space::Global, address, 8, &|old| old.max(value))
}

pub(super) unsafe fn fetch_max_shared(address: u32, value: u32) -> u32 {
    machine().update(Space::Shared, address.into(), 4, &|old| old.max(value.into())) as u32
}

pub unsafe fn load_relaxed(address: u64) -> u64 {
    machine().update(Space::Global, address, 8, &|old| old)
}

pub unsafe fn store_relaxed(address: u64, value: u64) {
    machine().update(Space::Global, address, 8, &|_| value);
}

pub unsafe fn prefetch(address: u64) {
    read::<Byte>(Space::Global, address);
}

pub unsafe fn publish(address: u64, value: u64) {
    machine().publish(address, value);
}

pub fn mul_high_32(a: u32, b: u32) -> u32 {
    ((u64::from(a) * u64::from(b)) >> 32) as u32
}

pub fn mul_high_64(a: u64, b: u64) -> u64 {
    ((u128::from(a) * u128::from(b)) >> 64) as u64
}

macro_rules! accumulator {
    ($type:ident, $from_bits:expr, $to_bits:expr) => {
        impl Accumulator for $type {
            fn plus(self, other: Self) -> Self {
                Self($to_bits($from_bits(self.0) + $from_bits(other.0)))
            }

            fn times(self, other: Self) -> Self {
                Self($to_bits($from_bits(self.0) * $from_bits(other.0)))
            }

            unsafe fn add_atomically(self, address: u64) {
                let add = |old: u64| Self(old as _).plus(self).0.into();
                machine().update(Space::Global, address, size_of::<Self>(), &add);
            }
        }
    };
}

accumulator!(F32, f32::from_bits, f32::to_bits);
accumulator!(F64, f64::from_bits, f64::to_bits);
accumulator!(I32, Wrapping, |Wrapping(bits)| bits);
accumulator!(I64, Wrapping, |Wrapping(bits)| bits);

pub fn subtract_f32(a: u32, b: u32) -> u32 {
    (f32::from_bits(a) - f32::from_bits(b)).to_bits()
}

pub fn subtract_f64(a: u64, b: u64) -> u64 {
    (f64::from_bits(a) - f64::from_bits(b)).to_bits()
}

pub fn divide_f32(a: u32, b: u32) -> u32 {
    (f32::from_bits(a) / f32::from_bits(b)).to_bits()
}

pub fn divide_f64(a: u64, b: u64) -> u64 {
    (f64::from_bits(a) / f64::from_bits(b)).to_bits()
}

pub fn sqrt_f32(bits: u32) -> u32 {
    f32::from_bits(bits).sqrt().to_bits()
}

pub fn sqrt_f64(bits: u64) -> u64 {
    f64::from_bits(bits).sqrt().to_bits()
}

pub fn f16_to_f32(bits: u16) -> u32 {
    half::f16::from_bits(bits).to_f32().to_bits()
}

pub fn f32_to_f16(bits: u32) -> u16 {
    half::f16::from_f32(f32::from_bits(bits)).to_bits()
}
