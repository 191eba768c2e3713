//! The one list of what a call reads, writes and runs.
//!
//! Primitives add to it, and nothing runs until it is complete. The size of the workspace, the
//! checks of devices and overlaps, and the order between streams all follow from it.

mod launcher;
mod operands;
mod recording;
#[cfg(feature = "unstable-binding")]
mod recurring;

pub(crate) use launcher::Launcher;
pub use recording::Recorder;
#[cfg(feature = "unstable-binding")]
pub use recurring::RecurringCalls;
