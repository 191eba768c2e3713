//! The gather engine's front for a table in host memory.

use super::sort_workspace;
use crate::error::{Operator, Result, ensure};
use crate::gpu;
use crate::problem::{Call, Fetch, Gather, Walk};
use crate::runtime::{Access, Device, Layout, RawView, Stream};
use crate::tensor::{Bounds, Indices, Plan, Scratch, Tensor};

impl Fetch<'_> {
    /// The memory of an index that has yet to get to the GPU.
    fn on_cpu(&self) -> Option<&RawView<'_>> {
        self.route().views().next().filter(|view| view.device == Device::Cpu)
    }

    pub(crate) fn workspace(&self, stream: &Stream, bounds: Bounds) -> Result<usize> {
        let route = self.route();
        let upload = Scratch::room(self.on_cpu().map_or(0, |view| view.layout.bytes()));
        let marks = Scratch::room(route.len() * size_of::<u32>()) + Scratch::room(4);
        Ok(upload + marks + Plan::room(&route, sort_workspace(stream, &route, bounds))?)
    }

    /// The index on the GPU. One from the CPU is copied into `scratch`, without waiting.
    fn uploaded<'s>(&'s self, stream: &Stream, scratch: &mut Scratch<'s>) -> Result<Indices<'s>> {
        let (Some(view), Some(gpu)) = (self.on_cpu(), stream.gpu()) else { return Ok(self.index) };
        ensure!(
            !stream.is_capture() && !gpu.is_being_captured()?,
            Capture,
            "a graph cannot read an index on the CPU; put it on {}",
            stream.device()
        );
        let layout = Layout::contiguous(view.shape(), view.layout.element_bytes())?;
        let copy = scratch.take(layout)?;
        if view.layout.is_contiguous() {
            gpu.stage(&copy, view)?;
        } else {
            let mut words = Tensor::<u32>::zeros(&Stream::cpu(), &[layout.bytes() / 4 + 1])?;
            let words = words.view_mut().raw;
            let packed = RawView { layout, address: words.address.offset(4), ..words };
            Operator::Copy.copy(&Stream::cpu(), *view, &packed, words)?;
            gpu.stage(&copy, &packed)?;
        }
        Ok(match self.index.plan {
            Some(plan) => Plan { memory: copy, ..plan }.as_index(),
            None => Indices::of(copy, self.index.kind),
        })
    }
}

impl Call<'_> {
    /// `stream` must be a GPU's.
    pub(crate) fn fetch(
        &self,
        stream: &Stream,
        fetch: &Fetch,
        out: &RawView,
        scratch: Scratch,
    ) -> Result<()> {
        let on_gpu = fetch.route().views().filter(|view| view.device != Device::Cpu);
        let inputs = on_gpu.zip(["index"]).chain([(&fetch.table, "table")]);
        stream.check_apart(inputs, [(out, "out"), (&scratch.free, "the workspace")])?;
        let mut rest = scratch;
        let index = fetch.uploaded(stream, &mut rest)?;
        let gather = Gather { table: fetch.table, dim: Some(0), index, col: None, out: *out };

        // The kernel writes only zeros for an entry without a row, so another value goes first.
        let is_filled =
            gather.route().can_skip(self.bounds) && self.fill.iter().any(|&byte| byte != 0);
        if is_filled {
            let table = fetch.table.derive(|layout| layout.narrow(0, 0, 0))?;
            let no_rows = Gather { table, index: Indices { plan: None, ..index }, ..gather };
            Call { bounds: Bounds::Fill, ..*self }.run(stream, &[no_rows], out)?;
        }
        let (walk, target) = (Walk::new(&gather), stream.expect_gpu().target());
        let work = gpu::plan_fetch(self, fetch, &walk, is_filled, rest, &target)?;
        let read = walk.route.views().chain([&fetch.table]).map(|view| (view, Access::Read));
        let written = [out, &scratch.free].map(|view| (view, Access::Write));
        // SAFETY: the work stays within these views, which the stream's device can reach.
        unsafe { stream.submit(work, read.chain(written)) }
    }
}
