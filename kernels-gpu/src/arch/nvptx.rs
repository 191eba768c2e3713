//! Entry points, ids and barriers under rustc's own NVPTX back end.

use core::arch::nvptx;

/// Defines the PTX entry point `$name`.
macro_rules! entry {
    ($name:ident, $params:ty, $shared:expr, $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(params: $params) {
            $crate::arch::enter!($name, params, $shared, $body)
        }
    };
}
pub(crate) use entry;

// An intrinsic, unlike inline assembly, is known to be convergent and is never duplicated.
unsafe extern "C" {
    #[link_name = "llvm.nvvm.barrier0.or"]
    fn barrier0_or(predicate: u32) -> u32;
    #[link_name = "llvm.nvvm.barrier0.popc"]
    fn barrier0_popc(predicate: u32) -> u32;
}

/// This thread's number within its block.
#[inline(always)]
pub fn thread_id() -> u32 {
    // SAFETY: reads a special register.
    unsafe { nvptx::_thread_idx_x() }
}

/// This block's number within the launch.
#[inline(always)]
pub fn block_id() -> u32 {
    // SAFETY: reads a special register.
    unsafe { nvptx::_block_idx_x() }
}

/// Waits for the block's threads, and orders their memory accesses.
///
/// # Safety
///
/// Every thread of the block must make this same call.
#[inline(always)]
pub unsafe fn barrier() {
    // SAFETY: passed on to the caller.
    unsafe { nvptx::_syncthreads() }
}

/// A [`barrier`] that tells every thread whether any passed `true`.
///
/// # Safety
///
/// Every thread of the block must make this same call.
#[inline(always)]
pub unsafe fn barrier_or(vote: bool) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { barrier0_or(vote.into()) != 0 }
}

/// A [`barrier`] that tells every thread how many passed `true`.
///
/// # Safety
///
/// Every thread of the block must make this same call.
#[inline(always)]
pub unsafe fn barrier_count(vote: bool) -> u32 {
    // SAFETY: passed on to the caller.
    unsafe { barrier0_popc(vote.into()) }
}
