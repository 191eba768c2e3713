//! Streams, GPU memory and graphs, above any particular driver.

mod allocation;
mod device;
mod gpu_stream;
mod graph;
pub mod queue;
mod stream;

pub use device::Device;
pub use graph::Graph;
pub use stream::Stream;

pub(crate) use allocation::{Access, Allocation};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock of ours guards state that a panic could leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
