//! Splits work over rayon's threads, where there are any.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use rayon::prelude::*;

/// The process in which gatherix was first used, or 0.
static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);

/// Records this process as the first, unless one is recorded already.
pub(crate) fn note_process() {
    if FIRST_PROCESS.load(Ordering::Relaxed) == 0 {
        FIRST_PROCESS.store(std::process::id(), Ordering::Relaxed);
    }
}

/// A forked child inherits rayon's pool but none of its threads, and would wait for them forever.
fn is_forked_child() -> bool {
    FIRST_PROCESS.load(Ordering::Relaxed) != std::process::id()
}

/// Calls `task` on pieces of `0..len` of at most `grain`, and tells whether any returned `true`.
pub(super) fn any_of_pieces(
    len: usize,
    grain: usize,
    task: impl Fn(Range<usize>) -> bool + Sync,
) -> bool {
    if len <= grain || is_forked_child() {
        return task(0..len);
    }
    (0..len.div_ceil(grain))
        .into_par_iter()
        .map(|piece| task(piece * grain..len.min((piece + 1) * grain)))
        .reduce(|| false, |a, b| a | b)
}

/// Runs both, side by side if that is `worthwhile`.
pub(super) fn join(worthwhile: bool, first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
    if worthwhile && !is_forked_child() {
        rayon::join(first, second);
    } else {
        first();
        second();
    }
}

pub(super) fn sort(words: &mut [u64]) {
    if words.len() > 1 << 14 && !is_forked_child() {
        words.par_sort_unstable()
    } else {
        words.sort_unstable()
    }
}
