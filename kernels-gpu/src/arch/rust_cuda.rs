//! Entry points, ids and barriers under rust-cuda, all from `cuda_std`.

use cuda_std::thread;

/// Defines the PTX entry point `$name`.
macro_rules! entry {
    ($name:ident, $params:ty, $shared:expr, $body:expr) => {
        #[cuda_std::kernel]
        unsafe fn $name(params: $params) {
            $crate::arch::enter!($name, params, $shared, $body)
        }
    };
}
pub(crate) use entry;

/// This thread's number within its block.
#[inline(always)]
pub fn thread_id() -> u32 {
    thread::thread_idx_x()
}

/// This block's number within the launch.
#[inline(always)]
pub fn block_id() -> u32 {
    thread::block_idx_x()
}

/// Waits for the block's threads, and orders their memory accesses.
///
/// # Safety
///
/// Every thread of the block must make this same call.
#[inline(always)]
pub unsafe fn barrier() {
    thread::sync_threads();
}

/// A [`barrier`] that tells every thread whether any passed `true`.
///
/// # Safety
///
/// Every thread of the block must make this same call.
#[inline(always)]
pub unsafe fn barrier_or(vote: bool) -> bool {
    thread::sync_threads_or(vote.into()) != 0
}

/// A [`barrier`] that tells every thread how many passed `true`.
///
/// # Safety
///
/// Every thread of the block must make this same call.
#[inline(always)]
pub unsafe fn barrier_count(vote: bool) -> u32 {
    thread::sync_threads_count(vote.into())
}
