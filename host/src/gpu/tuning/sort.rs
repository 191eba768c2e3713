//! Sorts, and other lists.

use std::sync::LazyLock;

use gatherix_kernels::catalog::{
    Kernel, SORT_PASS_8_7, SORT_PASS_8_9, SORT_PASS_22_7, SORT_PASS_22_9,
};
use gatherix_kernels::params::{BLOCK_THREADS, SortParams};

use super::blocks;
use crate::runtime::queue::Properties;

/// The kernel that sorts by digits of `bits`, and its items per thread.
/// `plan/16M` takes 450 with 12 and 408 with 22, which fill shared memory; `plan/32K` 21, or 18
/// with 8. Two passes of 10 bits took 371 where three of 7 took 336.
pub(crate) fn sort_pass(len: usize, bits: u32, device: &Properties) -> (Kernel<SortParams>, usize) {
    let is_short = 2 * (len as u64 / u64::from(22 * BLOCK_THREADS)) < blocks(1, device);
    match (is_short, bits) {
        (true, ..=7) => (SORT_PASS_8_7.kernel(), 8),
        (true, _) => (SORT_PASS_8_9.kernel(), 8),
        (false, ..=7) => (SORT_PASS_22_7.kernel(), 22),
        (false, _) => (SORT_PASS_22_9.kernel(), 22),
    }
}

/// How many of its `tiles` ahead a sorting pass prefetches, unless they all start at about once.
/// `plan/16M` takes 415 without, 408 with one for each multiprocessor and 419 with two.
pub(crate) fn sort_lookahead(tiles: u32, device: &Properties) -> u32 {
    if tiles > 4 * device.multiprocessors { device.multiprocessors } else { tiles }
}

/// The looks at an earlier tile's status before a thread counts that tile itself. Tests lower it,
/// as an idle GPU seldom gets there. `plan/2M` takes over ten times as long with 1.
pub(crate) static SORT_PATIENCE: LazyLock<u32> = LazyLock::new(|| {
    let for_tests = std::env::var("GATHERIX_TEST_SORT_PATIENCE")
        .ok()
        .filter(|_| cfg!(feature = "unstable-queue"));
    for_tests.and_then(|looks| looks.parse().ok()).unwrap_or(1000).max(1)
});

/// The blocks of `sort_count`, each of which adds its histograms to the totals.
/// `plan/2M` takes 69 with 4 tiles each, and 71 with 2.
pub(crate) fn count_blocks(tiles: u32, device: &Properties) -> u32 {
    (tiles / 4).clamp(device.multiprocessors, 4 * device.multiprocessors).min(tiles)
}

/// The blocks of `bin_rows`, each of which adds its counts to the bins'.
pub(crate) fn bin_blocks(device: &Properties) -> u64 {
    blocks(5, device)
}
