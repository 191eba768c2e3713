use std::fmt;

use crate::engine::{Call, Operator, Plan, Route, sort_workspace};
use crate::error::{Result, ensure, named};
use crate::runtime::Access;
use crate::tensor::{Layout, RawView, Scratch};
use crate::{Bounds, Device, Indices, Stream, Tensor, Workspace, cpu, gpu};

const OPERATOR: Operator = Operator::IndexPlan;

/// A checked, sorted snapshot of an index, for operators to take in its place.
///
/// A reduction, or a gather's gradient, sorts a bare index on every call. A plan does that once,
/// for an index that is used again: a graph's edges, a rulebook, forward and backward. It does not
/// borrow the index, may be shared between threads and streams, and takes 12 bytes an entry.
///
/// The plan's bounds policy holds wherever it is used, whatever the options of that call say. A
/// plan of a bad index gives its error when it is built, and again on every use.
///
/// ```
/// use gatherix::{AddOptions, GatherOptions, IndexPlan, PlanOptions, Stream, Tensor};
///
/// let stream = Stream::gpu_or_cpu()?;
/// let index = Tensor::from_vec(&stream, vec![2, 0, 2], &[3])?;
/// let plan = IndexPlan::new(&stream, &index, 3, PlanOptions::new())?;
///
/// let mut table = Tensor::from_vec(&stream, vec![10, 20, 30], &[3])?;
/// let rows = gatherix::index_select(&stream, &table, 0, &plan, GatherOptions::new())?;
/// gatherix::index_add(&stream, &mut table, 0, &plan, &rows, AddOptions::new())?;
/// assert_eq!(table.to_vec(&stream)?, [20, 20, 90]);
/// assert_eq!(plan.unique(&stream)?.counts.to_vec(&stream)?, [1, 2]);
/// # Ok::<(), gatherix::Error>(())
/// ```
pub struct IndexPlan {
    memory: Tensor<u64>,
    len: usize,
    size: usize,
    bounds: Bounds,
}

/// The options of [`IndexPlan::new`]. By default a bad index is an error.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct PlanOptions {
    bounds: Bounds,
}

impl PlanOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what an index out of range means.
    pub fn bounds(self, bounds: Bounds) -> Self {
        Self { bounds }
    }
}

/// The distinct rows of an index, from [`IndexPlan::unique`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Unique {
    /// The rows, in ascending order.
    pub rows: Tensor<i64>,
    /// For each entry, where its row stands in `rows`; -1 if it is skipped.
    pub inverse: Tensor<i64>,
    /// How many entries name each of `rows`.
    pub counts: Tensor<i64>,
}

impl IndexPlan {
    /// The plan of `index`, whose entries choose among `size` rows. Both must number under 2^32.
    pub fn new<'a>(
        stream: &Stream,
        index: impl Into<Indices<'a>>,
        size: usize,
        options: PlanOptions,
    ) -> Result<Self> {
        named(OPERATOR.name(), || {
            let (index, bounds) = (index.into(), options.bounds);
            let route = bare_route(&index, size)?;
            // It would be usable, and unsorted, until the graph ran.
            ensure!(
                !stream.is_capture(),
                Capture,
                "a plan cannot be made within a graph; make it first, and capture `rebuild`"
            );
            let memory = Tensor::for_output(stream, Plan::layout(route.len())?)?;
            let mut plan = Self { memory, len: route.len(), size, bounds };
            Scratch::allocated(stream, sort_workspace(stream, &route, bounds), |scratch| {
                plan.build(stream, &route, scratch)
            })?;
            Ok(plan)
        })
    }

    /// Makes this the plan of another `index` of the same length, and allocates nothing.
    pub fn rebuild<'a>(
        &mut self,
        stream: &Stream,
        index: impl Into<Indices<'a>>,
        workspace: Workspace,
    ) -> Result<()> {
        named(OPERATOR.name(), || {
            let index = index.into();
            let route = bare_route(&index, self.size)?;
            let (len, own) = (route.len(), self.len());
            ensure!(len == own, Shape, "the index has {len} entries, but the plan has {own}");
            self.build(stream, &route, workspace.lend(stream, self.rebuild_workspace(stream))?)
        })
    }

    /// The bytes of [`Workspace`] that [`rebuild`](Self::rebuild) needs.
    pub fn rebuild_workspace(&self, stream: &Stream) -> usize {
        sort_workspace(
            stream,
            &Route { index: &self.into(), col: None, rows: self.size },
            self.bounds,
        )
    }

    fn build(&mut self, stream: &Stream, route: &Route, scratch: Scratch) -> Result<()> {
        let (len, size, bounds) = (self.len(), self.size, self.bounds);
        let plan = Plan { memory: self.memory.view_mut().raw, len, size, bounds };
        Call { bounds, ..Call::plain(OPERATOR) }.build_plan(stream, route, &plan, scratch)
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of rows that the entries choose among.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Where the plan is.
    pub fn device(&self) -> Device {
        self.memory.device()
    }

    /// The distinct rows. Their number depends on the data, so on a GPU this waits for `stream`.
    pub fn unique(&self, stream: &Stream) -> Result<Unique> {
        named(Operator::Unique.name(), || {
            stream.require_device("the plan", self.device())?;
            stream.require_no_capture()?;
            let [rows, inverse, counts] = match stream.gpu() {
                Some(gpu) => self.unique_on_gpu(stream, &gpu.target())?.map(Ok),
                // SAFETY: the plan is on the CPU, and built.
                None => unsafe { cpu::unique(&Call::plain(Operator::Unique), &self.parts()) }?.map(
                    |list| {
                        let len = list.len();
                        Tensor::from_vec(stream, list, &[len])
                    },
                ),
            };
            Ok(Unique { rows: rows?, inverse: inverse?, counts: counts? })
        })
    }

    /// The host waits for the count anyway, so it also sums the tiles' counts.
    fn unique_on_gpu(&self, stream: &Stream, target: &gpu::Target) -> Result<[Tensor<i64>; 3]> {
        let (call, plan) = (Call::plain(Operator::Unique), self.parts());
        let run = |tiles: &RawView, outputs: Option<[&RawView; 3]>| {
            let work = gpu::plan_unique(&call, &plan, tiles, outputs, target)?;
            let written =
                outputs.into_iter().flatten().chain([tiles]).map(|view| (view, Access::Write));
            // SAFETY: the work stays within these views, which are on the stream's device.
            unsafe { stream.submit(work, written.chain([(&plan.memory, Access::Read)])) }
        };
        let mut tiles = Tensor::<u32>::zeros(stream, &[gpu::unique_tiles(&plan)])?;
        run(&tiles.view_mut().raw, None)?;
        let (mut before, mut count) = (tiles.to_vec(stream)?, 0);
        for tile in &mut before {
            count += std::mem::replace(tile, count);
        }
        tiles.copy_from_slice(stream, &before)?;
        let list =
            |len: usize| Tensor::for_output(stream, Layout::contiguous(&[len], size_of::<i64>())?);
        let mut lists = [list(count as usize)?, list(plan.len)?, list(count as usize)?];
        run(
            &tiles.view_mut().raw,
            Some(lists.each_mut().map(|list| list.view_mut().raw).each_ref()),
        )?;
        Ok(lists)
    }

    fn parts(&self) -> Plan<'_> {
        Plan {
            memory: self.memory.view().raw,
            len: self.len(),
            size: self.size,
            bounds: self.bounds,
        }
    }
}

fn bare_route<'a>(index: &'a Indices<'a>, size: usize) -> Result<Route<'a>> {
    index.checked_len("index")?;
    ensure!(index.plan.is_none(), Shape, "the index is a plan already");
    let route = Route { index, col: None, rows: size };
    route.check_sortable().map(|()| route)
}

impl<'a> From<&'a IndexPlan> for Indices<'a> {
    fn from(plan: &'a IndexPlan) -> Self {
        plan.parts().as_index()
    }
}

impl fmt::Debug for IndexPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexPlan")
            .field("len", &self.len())
            .field("size", &self.size)
            .field("bounds", &self.bounds)
            .field("device", &self.device())
            .finish()
    }
}
