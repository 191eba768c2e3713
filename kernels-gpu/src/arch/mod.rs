//! The only code that knows the compiler.
//!
//! Kernels see one small interface, made of two halves:
//!
//! | Half | On the GPU | On the host |
//! |---|---|---|
//! | `threads`: entry points, ids, barriers | `nvptx` or `rust_cuda` | `emulated` |
//! | `memory`, `number`, `warp`: all other instructions | `ptx*`, inline PTX | `emulated` |
//!
//! The released `cuda_std` compiles only for the host. CI therefore type-checks `rust_cuda` there,
//! beside the emulated memory; that pairing is never run.

use core::{marker::PhantomData, ops::Deref};

use bytemuck::{Pod, Zeroable};

use crate::params::List;

// Declared outside `cfg_select!`, where rustfmt would not find them.
#[cfg(not(target_arch = "nvptx64"))]
pub mod emulated;
#[cfg(all(target_arch = "nvptx64", not(feature = "rust-cuda")))]
mod nvptx;
#[cfg(target_arch = "nvptx64")]
mod ptx;
#[cfg(target_arch = "nvptx64")]
mod ptx_number;
#[cfg(target_arch = "nvptx64")]
mod ptx_warp;
#[cfg(feature = "rust-cuda")]
mod rust_cuda;

cfg_select! {
    feature = "rust-cuda" => { use rust_cuda as threads; }
    target_arch = "nvptx64" => { use nvptx as threads; }
    _ => { use emulated as threads; }
}

cfg_select! {
    target_arch = "nvptx64" => { use {ptx as memory, ptx_number as number, ptx_warp as warp}; }
    _ => { use {emulated as memory, emulated as number, emulated as warp}; }
}

pub use memory::{
    Word, arrive, atomic_swap, fetch_add, fetch_max, load_relaxed, mul_high_32, mul_high_64,
    prefetch, publish, store_relaxed,
};
pub use number::{
    divide_f32, divide_f64, f16_to_f32, f32_to_f16, sqrt_f32, sqrt_f64, subtract_f32, subtract_f64,
};
pub use threads::{barrier, barrier_count, barrier_or, block_id, thread_id};
pub use warp::{ballot_same, shuffle, warp_barrier};

#[allow(unused_imports, reason = "the emulator has no entry points")]
pub(crate) use {memory::enter, threads::entry};

/// One byte of memory, held in the low bits of a register. A `u8` would make the compiler mask it
/// right after the load, and so wait for each load in turn.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Byte(pub u32);

/// Two bytes of memory, held as a [`Byte`] is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Half(pub u32);

/// The widest word that one instruction moves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Quad(pub u32, pub u32, pub u32, pub u32);

impl Quad {
    #[inline(always)]
    pub(crate) fn halves(self) -> (u64, u64) {
        let join = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        (join(self.0, self.1), join(self.2, self.3))
    }
}

/// Arithmetic in which every operation is rounded on its own, and integers wrap.
pub trait Accumulator: Copy {
    /// The sum.
    fn plus(self, other: Self) -> Self;
    /// The product.
    fn times(self, other: Self) -> Self;
    /// Adds this to global memory. For `F32` it may flush subnormals to zero.
    ///
    /// # Safety
    ///
    /// `address` must be that of such a number, which the launch may write.
    unsafe fn add_atomically(self, address: u64);
}

/// The bits of an `f32`. As bits, they are out of reach of a compiler's own ideas of rounding.
#[derive(Clone, Copy)]
pub struct F32(pub u32);

/// The bits of an `f64`.
#[derive(Clone, Copy)]
pub struct F64(pub u64);

/// The bits of an `i32`.
#[derive(Clone, Copy)]
pub struct I32(pub u32);

/// The bits of an `i64`.
#[derive(Clone, Copy)]
pub struct I64(pub u64);

/// This thread's number within the launch.
#[inline(always)]
pub fn global_thread() -> u64 {
    u64::from(block_id()) * u64::from(crate::params::BLOCK_THREADS) + u64::from(thread_id())
}

/// A kernel's parameter.
pub struct Params<'a, P> {
    value: &'a P,
    /// Where `value` lies in parameter space.
    address: u64,
}

impl<'a, P> Params<'a, P> {
    /// # Safety
    ///
    /// `address` must be that of the running kernel's parameter, and `value` that parameter.
    #[inline(always)]
    pub(crate) unsafe fn new(value: &'a P, address: u64) -> Self {
        Self { value, address }
    }

    /// Item `at` of the parameter's array of `T`, whose size must be 4 or a multiple of 8.
    ///
    /// # Safety
    ///
    /// `at` must be within the array.
    #[inline(always)]
    pub unsafe fn item<T: Pod>(&self, at: u32) -> T
    where
        P: List<T>,
    {
        debug_assert!(P::OFFSET + (at as usize + 1) * size_of::<T>() <= size_of::<P>());
        let offset = P::OFFSET as u32 + at * size_of::<T>() as u32;
        // SAFETY: the item lies within the parameter, as `at` is within the array.
        unsafe { memory::load_param(self.address + u64::from(offset)) }
    }
}

impl<P> Deref for Params<'_, P> {
    type Target = P;

    #[inline(always)]
    fn deref(&self) -> &P {
        self.value
    }
}

/// An array of `T` in the block's shared memory. A kernel is handed the whole of it, as bytes.
#[derive(Clone, Copy)]
pub struct Shared<T = Byte> {
    address: u32,
    item: PhantomData<T>,
}

impl<T: Word> Shared<T> {
    #[inline(always)]
    pub(crate) fn at(address: u32) -> Self {
        Self { address, item: PhantomData }
    }

    /// The array of `U` that starts `items` items into this one.
    #[inline(always)]
    pub fn after<U: Word>(self, items: u32) -> Shared<U> {
        Shared::at(self.address + items * T::BYTES)
    }

    /// Reads item `at`.
    ///
    /// # Safety
    ///
    /// The item must be within shared memory, and a barrier must part this from others' writes.
    #[inline(always)]
    pub unsafe fn get(self, at: u32) -> T {
        // SAFETY: passed on to the caller.
        unsafe { T::load_shared(self.after::<T>(at).address) }
    }

    /// Writes item `at`.
    ///
    /// # Safety
    ///
    /// The item must be within shared memory, and a barrier must part this from others' accesses.
    #[inline(always)]
    pub unsafe fn set(self, at: u32, value: T) {
        // SAFETY: passed on to the caller.
        unsafe { value.store_shared(self.after::<T>(at).address) }
    }
}

impl Shared<u32> {
    /// Adds to item `at` atomically, and returns what it held.
    ///
    /// # Safety
    ///
    /// The item must be within shared memory, and a barrier must part this from plain accesses.
    #[inline(always)]
    pub unsafe fn fetch_add(self, at: u32, value: u32) -> u32 {
        // SAFETY: passed on to the caller.
        unsafe { memory::fetch_add_shared(self.after::<u32>(at).address, value) }
    }

    /// Raises item `at` to at least `value` atomically, and returns what it held.
    ///
    /// # Safety
    ///
    /// As for [`fetch_add`](Self::fetch_add).
    #[inline(always)]
    pub unsafe fn fetch_max(self, at: u32, value: u32) -> u32 {
        // SAFETY: passed on to the caller.
        unsafe { memory::fetch_max_shared(self.after::<u32>(at).address, value) }
    }
}
