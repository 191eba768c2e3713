//! The only code that names cust: a [`Queue`](crate::runtime::queue::Queue) on the CUDA driver.
//!
//! cust opens devices and loads modules. Streams, memory and graphs go through `cust::sys`, because
//! its safe types cannot borrow a stream, copy on one, or keep a context bound.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("gatherix's `cuda` feature needs Linux on x86-64 or AArch64");

#[cfg(feature = "unstable-binding")]
pub(crate) mod binding;
mod context;
mod device;
mod driver;
mod event;
mod failure;
mod graph;
mod handle;
mod interop;
mod launch;
mod pinned;
mod ptx;
mod queue;
mod staging;
mod stream;

#[cfg(feature = "unstable-binding")]
pub use event::Event;
pub use ptx::ptx_compiler;

pub(crate) use queue::CudaQueue;
