//! Memory and arithmetic instructions, as inline PTX.
//!
//! Global and shared accesses are volatile to the compiler, which therefore keeps a batch of loads
//! ahead of its stores; the assembler is still free to schedule them.

use core::arch::asm;

use bytemuck::Pod;

use super::{Byte, Half, Quad};

/// The start of every entry point: finds the parameter, declares shared memory, runs `$body`.
///
/// The declaration stands here, ahead of any branch, so that the optimiser cannot duplicate it.
macro_rules! enter {
    ($name:ident, $params:ident, $shared:expr, $body:expr) => {{
        let address: u64;
        let mut shared = 0u32;
        // SAFETY: LLVM names a kernel's first parameter `<kernel>_param_0`. The host's launch
        // takes on the obligations of `$body`.
        unsafe {
            ::core::arch::asm!(
                concat!("mov.u64 {}, ", stringify!($name), "_param_0;"),
                out(reg64) address,
                options(pure, nomem, nostack),
            );
            if $shared != 0 {
                ::core::arch::asm!(".shared .align 16 .b8 shared_memory[{}];", const $shared);
                ::core::arch::asm!("mov.u32 {}, shared_memory;", out(reg32) shared);
            }
            $body($crate::arch::Params::new(&$params, address), $crate::arch::Shared::at(shared))
        }
    }};
}
pub(crate) use enter;

/// What one instruction can load or store.
///
/// Every method is unsafe in the same way: `address` must be aligned to the word's size, and the
/// word must lie within memory that the launch may read or write.
#[allow(clippy::missing_safety_doc)]
pub trait Word: Pod {
    /// Its size in memory.
    const BYTES: u32;
    /// Reads global memory. Not with `.nc`, which is no faster, would let the assembler put loads
    /// behind stores, and is wrong for what an overlapping launch wrote.
    unsafe fn load(address: u64) -> Self;
    /// Like [`Word::load`], but a miss brings the whole 128-byte line into L2.
    unsafe fn load_line(address: u64) -> Self;
    /// Like [`Word::load`], but the word takes no room in L1.
    unsafe fn load_once(address: u64) -> Self;
    /// Like [`Word::load`], but the line is the first to leave L2.
    unsafe fn load_evict_first(address: u64) -> Self;
    /// Writes global memory.
    unsafe fn store(self, address: u64);
    /// Like [`Word::store`], but the line is the first to leave L2.
    unsafe fn store_evict_first(self, address: u64);
    /// Like [`Word::store`], but the word takes no room in L1.
    unsafe fn store_once(self, address: u64);
    /// Reads shared memory.
    unsafe fn load_shared(address: u32) -> Self;
    /// Writes shared memory.
    unsafe fn store_shared(self, address: u32);
}

/// Implements [`Word`] for a type of `$bytes` bytes. The operand is its PTX type, its register
/// list, the registers, and the pattern that joins them into the word or splits it.
macro_rules! word {
    ($word:ty, $bytes:literal, $($operand:tt)+) => {
        impl Word for $word {
            const BYTES: u32 = $bytes;
            word!(@load load(u64, reg64), "ld.global", $($operand)+);
            word!(@load load_line(u64, reg64), "ld.global.L2::128B", $($operand)+);
            word!(@load load_once(u64, reg64), "ld.global.L1::no_allocate", $($operand)+);
            word!(@load load_evict_first(u64, reg64), "ld.global.cs", $($operand)+);
            word!(@load load_shared(u32, reg32), "ld.shared", $($operand)+);
            word!(@store store(u64, reg64), "st.global", $($operand)+);
            word!(@store store_evict_first(u64, reg64), "st.global.cs", $($operand)+);
            word!(@store store_once(u64, reg64), "st.global.L1::no_allocate", $($operand)+);
            word!(@store store_shared(u32, reg32), "st.shared", $($operand)+);
        }
    };
    (
        @load $method:ident($address:ty, $address_class:ident), $opcode:literal,
        $suffix:literal, $list:literal, $class:ident[$($part:ident),+], $($shape:tt)+
    ) => {
        #[inline(always)]
        unsafe fn $method(address: $address) -> Self {
            $(let $part;)+
            // SAFETY: passed on to the caller.
            unsafe {
                asm!(
                    concat!($opcode, $suffix, " ", $list, ", [{}];"),
                    $(out($class) $part,)+
                    in($address_class) address,
                    options(nostack),
                );
            }
            $($shape)+
        }
    };
    (
        @store $method:ident($address:ty, $address_class:ident), $opcode:literal,
        $suffix:literal, $list:literal, $class:ident[$($part:ident),+], $($shape:tt)+
    ) => {
        #[inline(always)]
        unsafe fn $method(self, address: $address) {
            let $($shape)+ = self;
            // SAFETY: passed on to the caller.
            unsafe {
                asm!(
                    concat!($opcode, $suffix, " [{}], ", $list, ";"),
                    in($address_class) address,
                    $(in($class) $part,)+
                    options(nostack),
                );
            }
        }
    };
}

word!(Byte, 1, ".u8", "{}", reg32[x], Byte(x));
word!(Half, 2, ".u16", "{}", reg32[x], Half(x));
word!(u32, 4, ".u32", "{}", reg32[x], x);
word!(u64, 8, ".u64", "{}", reg64[x], x);
word!(Quad, 16, ".v4.u32", "{{{}, {}, {}, {}}}", reg32[x, y, z, w], Quad(x, y, z, w));

/// Reads a `T` from parameter space. Words that the caller does not use are never loaded.
///
/// # Safety
///
/// A `T` must lie at `address` within the kernel's parameter.
#[inline(always)]
pub(super) unsafe fn load_param<T: Pod>(address: u64) -> T {
    const { assert!(size_of::<T>() == 4 || (align_of::<T>() == 8 && size_of::<T>() <= 128)) };
    let mut value = T::zeroed();
    let place = &raw mut value;
    // SAFETY: each word lies within both the parameter and `value`, and any bits are a valid `T`.
    unsafe {
        if size_of::<T>() == 4 {
            let word: u32;
            asm!(
                "ld.param.u32 {}, [{}];",
                out(reg32) word,
                in(reg64) address,
                options(pure, nomem, nostack),
            );
            place.cast::<u32>().write_unaligned(word);
        }
        crate::unroll::unrolled!(at in size_of::<T>() as u32 / 8 => {
            let word: u64;
            let from = address + 8 * at as u64;
            asm!(
                "ld.param.u64 {}, [{}];",
                out(reg64) word,
                in(reg64) from,
                options(pure, nomem, nostack),
            );
            place.cast::<u64>().add(at).write(word);
        });
    }
    value
}

macro_rules! atomics {
    ($(
        $(#[$doc:meta])*
        $visibility:vis $name:ident($address:ty: $address_class:ident, $word:ty: $class:ident)
            = $opcode:literal;
    )+) => {$(
        $(#[$doc])*
        /// It is atomic among this GPU's threads, and returns what the word held.
        ///
        /// # Safety
        ///
        /// `address` must be that of such a word, which the launch may write.
        #[inline(always)]
        $visibility unsafe fn $name(address: $address, value: $word) -> $word {
            let old;
            // SAFETY: passed on to the caller.
            unsafe {
                asm!(
                    concat!($opcode, " {}, [{}], {};"),
                    out($class) old,
                    in($address_class) address,
                    in($class) value,
                    options(nostack),
                );
            }
            old
        }
    )+};
}

atomics! {
    /// Exchanges a word of global memory.
    pub atomic_swap(u64: reg64, u32: reg32) = "atom.global.exch.b32";
    /// Adds to a word of global memory.
    pub fetch_add(u64: reg64, u32: reg32) = "atom.global.add.u32";
    /// Adds to a counter in global memory. A thread then sees all that those who did so before it
    /// had written by then.
    pub arrive(u64: reg64, u32: reg32) = "atom.acq_rel.gpu.global.add.u32";
    /// Adds to a word of shared memory.
    pub(super) fetch_add_shared(u32: reg32, u32: reg32) = "atom.shared.add.u32";
    /// Raises a word of global memory to at least `value`.
    pub fetch_max(u64: reg64, u64: reg64) = "atom.global.max.u64";
    /// Raises a word of shared memory to at least `value`.
    pub(super) fetch_max_shared(u32: reg32, u32: reg32) = "atom.shared.max.u32";
}

/// Reads a `u64` that another block may be writing with [`store_relaxed`].
///
/// # Safety
///
/// `address` must be that of a `u64` which the launch may write.
#[inline(always)]
pub unsafe fn load_relaxed(address: u64) -> u64 {
    let value;
    // SAFETY: passed on to the caller.
    unsafe {
        asm!(
            "ld.relaxed.gpu.global.u64 {}, [{}];",
            out(reg64) value,
            in(reg64) address,
            options(nostack),
        );
    }
    value
}

/// Writes a `u64` whole, for other blocks to see, and orders nothing else.
///
/// # Safety
///
/// `address` must be that of a `u64` which the launch may write.
#[inline(always)]
pub unsafe fn store_relaxed(address: u64, value: u64) {
    // SAFETY: passed on to the caller.
    unsafe {
        asm!(
            "st.relaxed.gpu.global.u64 [{}], {};",
            in(reg64) address,
            in(reg64) value,
            options(nostack),
        );
    }
}

/// Starts to bring the cache line at `address` into L2.
///
/// # Safety
///
/// The launch must be allowed to read that byte.
#[inline(always)]
pub unsafe fn prefetch(address: u64) {
    // SAFETY: passed on to the caller.
    unsafe { asm!("prefetch.global.L2 [{}];", in(reg64) address, options(nostack)) };
}

/// Writes a `u64` that the host sees only after this thread's earlier writes.
///
/// # Safety
///
/// `address` must be that of a `u64` which the launch may write.
#[inline(always)]
pub unsafe fn publish(address: u64, value: u64) {
    // SAFETY: passed on to the caller.
    unsafe {
        asm!(
            "st.release.sys.global.u64 [{}], {};",
            in(reg64) address,
            in(reg64) value,
            options(nostack),
        );
    }
}

/// The upper half of the 64-bit product.
#[inline(always)]
pub fn mul_high_32(a: u32, b: u32) -> u32 {
    let high;
    // SAFETY: arithmetic on registers.
    unsafe {
        asm!(
            "mul.hi.u32 {}, {}, {};",
            out(reg32) high,
            in(reg32) a,
            in(reg32) b,
            options(pure, nomem, nostack),
        );
    }
    high
}

/// The upper half of the 128-bit product.
#[inline(always)]
pub fn mul_high_64(a: u64, b: u64) -> u64 {
    let high;
    // SAFETY: arithmetic on registers.
    unsafe {
        asm!(
            "mul.hi.u64 {}, {}, {};",
            out(reg64) high,
            in(reg64) a,
            in(reg64) b,
            options(pure, nomem, nostack),
        );
    }
    high
}
