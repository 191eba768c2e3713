//! Pure functions from a problem to kernel launches. Nothing here touches a device.

mod cat;
mod gather;
mod lanes;
mod tuning;

use bytemuck::{Pod, Zeroable};
use gatherix_kernels::Kernel;
use gatherix_kernels::params::{IndexList, Lookup, Policy, Reporter, RowsParams};
use smallvec::SmallVec;

pub(crate) use gather::plan_gather;

use crate::engine::{Bounds, Call, Walk};
use crate::error::{Result, ensure};
use crate::runtime::queue::ErrorSlot;
use crate::tensor::Indices;

/// The driver's limit on a one-dimensional grid.
const MAX_BLOCKS: u64 = (1 << 31) - 1;

/// What a plan needs to know of the stream that will run it.
pub(crate) struct Target {
    pub(crate) multiprocessors: u32,
    pub(crate) error_slot: ErrorSlot,
}

/// One kernel launch.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel, which also fixes the size of a block.
    pub kernel: Kernel,
    /// The number of blocks; at least 1.
    pub blocks: u32,
    /// Words, for their alignment. Only a concatenation's are too many to be held inline.
    params: SmallVec<[u64; size_of::<RowsParams>() / 8]>,
}

pub(crate) type Launches = SmallVec<[Launch; 1]>;

impl Launch {
    fn new<P: Pod>(kernel: Kernel, blocks: u64, params: &P) -> Result<Self> {
        debug_assert!(blocks > 0 && size_of::<P>() == kernel.params_bytes());
        ensure!(
            blocks <= MAX_BLOCKS,
            Shape,
            "the work needs {blocks} blocks, but a launch has at most {MAX_BLOCKS}"
        );
        let params = SmallVec::from_slice(bytemuck::cast_slice(std::slice::from_ref(params)));
        Ok(Self { kernel, blocks: blocks as u32, params })
    }

    /// The kernel's parameter.
    pub fn params(&self) -> &[u8] {
        bytemuck::cast_slice(&self.params)
    }
}

/// The plan of one call, as it grows.
struct Planner<'a> {
    call: &'a Call<'a>,
    target: &'a Target,
    launches: Launches,
}

impl Planner<'_> {
    fn push<P: Pod>(&mut self, kernel: Kernel, blocks: u64, params: &P) -> Result<()> {
        self.launches.push(Launch::new(kernel, blocks, params)?);
        Ok(())
    }

    fn reporter(&self, first_source: usize) -> Reporter {
        let ErrorSlot { claim, record } = self.target.error_slot;
        Reporter { claim, record, call: self.call.code(), first_source: first_source as u64 }
    }

    fn policy(&self) -> Policy {
        match self.call.bounds {
            Bounds::Error => Policy::ERROR,
            Bounds::Wrap => Policy::WRAP,
            Bounds::Clamp => Policy::CLAMP,
            Bounds::Fill => Policy::FILL,
        }
    }

    fn lookup(&self, walk: &Walk) -> Lookup {
        let list = |index: &Indices, size: usize| IndexList {
            address: index.raw.address.bits(),
            stride: index.stride() as i64,
            len: index.len() as u64,
            size: size as u64,
            kind: index.kind,
            policy: self.policy(),
        };
        Lookup {
            index: list(walk.index, walk.index_range()),
            col: walk.col.map_or(IndexList::zeroed(), |col| list(col, walk.rows)),
        }
    }
}
