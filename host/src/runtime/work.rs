//! What a call asks of a GPU, as the recorder lists it and a queue runs it.

use std::ops::Range;

use bytemuck::Pod;
use gatherix_kernels::catalog::Kernel;
use gatherix_kernels::params::ReduceParams;
use smallvec::SmallVec;

use crate::error::{Result, ensure};

/// The driver's limit on a one-dimensional grid.
const MAX_BLOCKS: u64 = (1 << 31) - 1;

/// The steps of one call, in the order in which they run.
pub type Work = SmallVec<[Step; 1]>;

/// A memset or a kernel.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a box would cost every launch an allocation")]
pub enum Step {
    /// Sets these bytes to zero.
    Clear(Range<u64>),
    /// Runs a kernel.
    Launch(Launch),
}

/// One kernel launch.
#[derive(Clone)]
pub struct Launch {
    /// The kernel.
    pub kernel: Kernel,
    /// The number of blocks; at least 1.
    pub blocks: u32,
    /// Words, for their alignment. Only a concatenation's are too many to be held inline.
    params: SmallVec<[u64; size_of::<ReduceParams>() / 8]>,
}

impl Launch {
    pub(crate) fn new<P: Pod>(kernel: Kernel<P>, blocks: u64, params: &P) -> Result<Self> {
        debug_assert!(blocks > 0);
        ensure!(
            blocks <= MAX_BLOCKS,
            Shape,
            "the work needs {blocks} blocks, but a launch has at most {MAX_BLOCKS}"
        );
        let params = SmallVec::from_slice(bytemuck::cast_slice(std::slice::from_ref(params)));
        Ok(Self { kernel: kernel.untyped(), blocks: blocks as u32, params })
    }

    /// The kernel's parameter.
    pub fn params(&self) -> &[u8] {
        bytemuck::cast_slice(&self.params)
    }
}
