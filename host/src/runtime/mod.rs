//! Streams, memory, untyped views and graphs, above any particular driver.

mod allocation;
mod capture;
mod device;
mod gpu_stream;
mod graph;
pub mod queue;
mod stream;
mod transfer;
mod view;
mod work;

pub use device::Device;
pub use graph::Graph;
#[cfg(feature = "unstable-binding")]
pub use stream::Observer;
pub use stream::Stream;
#[cfg(feature = "unstable-binding")]
pub use view::Allocator;
pub use view::{Layout, Lent, MAX_RANK, Name, RawView};
pub use work::{Launch, Step, Work};

pub(crate) use allocation::{Access, Allocation, hold_replays};
#[cfg(feature = "unstable-binding")]
pub(crate) use gpu_stream::GpuStream;
pub(crate) use view::{Address, Role};
