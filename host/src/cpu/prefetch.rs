//! Asks for rows ahead of their use. An index leads to addresses that no processor can guess.

pub(super) const LINE_BYTES: usize = 64;

/// About as many lines as a core can have on their way.
const LINES_IN_FLIGHT: usize = 32;

/// How many entries of a plan ahead their rows are asked for.
pub(super) const LOOKAHEAD: usize = 8;

/// How many rows of `bytes` to ask for ahead.
#[inline(always)]
pub(super) fn lookahead(bytes: usize) -> usize {
    LINES_IN_FLIGHT / bytes.div_ceil(LINE_BYTES).clamp(1, LINES_IN_FLIGHT)
}

/// Hints that the `bytes` at `start`, which need not exist, will be wanted soon.
#[inline(always)]
pub(super) fn prefetch(start: *const u8, bytes: usize) {
    let (mut line, end) = (start, start.wrapping_add(bytes));
    loop {
        prefetch_line(line);
        line = line.map_addr(|address| (address | (LINE_BYTES - 1)).saturating_add(1));
        if line >= end {
            return;
        }
    }
}

/// The same for the one line at `address`.
#[inline(always)]
pub(super) fn prefetch_line(address: *const u8) {
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: every x86-64 processor has the instruction, and it never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
        }
        _ => { let _ = address; }
    }
}
