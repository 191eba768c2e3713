//! The distinct rows of a plan.

use crate::engine::{Call, Plan};
use crate::error::Result;
use crate::runtime::Access;
use crate::tensor::{Layout, RawView};
use crate::{Stream, Tensor, cpu, gpu};

/// The distinct rows of an index, from [`IndexPlan::unique`](crate::IndexPlan::unique).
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

impl Unique {
    /// `plan` must be built.
    pub(crate) fn of(call: &Call, stream: &Stream, plan: &Plan) -> Result<Self> {
        stream.require_device("the plan", plan.memory.device)?;
        stream.require_no_capture()?;
        let on_cpu = |list: Vec<i64>| {
            let len = list.len();
            Tensor::from_vec(stream, list, &[len])
        };
        let [rows, inverse, counts] = match stream.gpu() {
            Some(gpu) => on_gpu(call, stream, plan, &gpu.target())?.map(Ok),
            // SAFETY: the plan is on the CPU, and built.
            None => unsafe { cpu::unique(call, plan) }?.map(on_cpu),
        };
        Ok(Self { rows: rows?, inverse: inverse?, counts: counts? })
    }
}

/// The host waits for the count anyway, so it also sums the tiles' counts.
fn on_gpu(
    call: &Call,
    stream: &Stream,
    plan: &Plan,
    target: &gpu::Target,
) -> Result<[Tensor<i64>; 3]> {
    let run = |tiles: &RawView, outputs: Option<[&RawView; 3]>| {
        let work = gpu::plan_unique(call, plan, tiles, outputs, target)?;
        let written =
            outputs.into_iter().flatten().chain([tiles]).map(|view| (view, Access::Write));
        // SAFETY: the work stays within these views, which are on the stream's device.
        unsafe { stream.submit(work, written.chain([(&plan.memory, Access::Read)])) }
    };
    let mut tiles = Tensor::<u32>::zeros(stream, &[gpu::unique_tiles(plan)])?;
    run(&tiles.view_mut().raw, None)?;
    let (mut before, mut count) = (tiles.to_vec(stream)?, 0);
    for tile in &mut before {
        count += std::mem::replace(tile, count);
    }
    tiles.copy_from_slice(stream, &before)?;
    let list =
        |len: usize| Tensor::for_output(stream, Layout::contiguous(&[len], size_of::<i64>())?);
    let mut lists = [list(count as usize)?, list(plan.len)?, list(count as usize)?];
    run(&tiles.view_mut().raw, Some(lists.each_mut().map(|list| list.view_mut().raw).each_ref()))?;
    Ok(lists)
}
