//! What gatherix's own tests and its Python package need. It may change in any release.

#[cfg(feature = "unstable-binding")]
pub use binding::*;
#[cfg(feature = "unstable-queue")]
pub use {
    crate::runtime::queue::*,
    crate::runtime::{Launch, Step, Work},
};

#[cfg(feature = "unstable-binding")]
mod binding {
    use std::any::Any;
    use std::sync::Arc;

    use gatherix_kernels::params::ErrorRecord;
    pub use gatherix_kernels::params::NumberKind;

    pub use crate::cpu::with_threads;
    pub use crate::cuda::Event;
    pub use crate::cuda::binding::*;
    pub use crate::error::Operator;
    use crate::error::{ensure, error};
    pub use crate::primitives::{Operation, Sequence};
    pub use crate::problem::{
        Attention, AttentionGradient, BagDots, Bags, Coordinate, Edges, Factors, FetchBags, Fold,
        Gather, GcnWeights, Hints, IndexMap, ListEdges, Locate, Map, Normalizers, Offsets, Permute,
        Pool, Reduce, Route, ScaledGather, Scoring, Sddmm, Softmax, SortEdges, Table, Tables,
        TrainTables, Transform, UnpermuteGradient, Update, Winners,
    };
    pub use crate::recorder::RecurringCalls;
    pub use crate::runtime::{Allocator, Lent, Name, Observer, RawView};
    use crate::runtime::{Layout, Role};
    pub use crate::tensor::End;
    use crate::tensor::{EdgeList, Plan};
    use crate::{
        Bounds, Device, Element, Error, IndexPlan, Indices, Result, Stream, Tensor, TensorView,
        Unique,
    };

    /// The untyped form of [`TensorViewMut::from_raw_parts`](crate::TensorViewMut::from_raw_parts).
    ///
    /// # Safety
    ///
    /// As for that if it `is_output`, and else as for [`TensorView::from_raw_parts`].
    pub unsafe fn raw_view<'a>(
        device: Device,
        data: *mut u8,
        (shape, strides): (&[usize], &[isize]),
        element_bytes: usize,
        is_output: bool,
    ) -> Result<RawView<'a>> {
        let view = RawView::foreign(
            device,
            data,
            element_bytes.min(8),
            Layout::strided(shape, strides, element_bytes)?,
        )?;
        Ok(RawView { role: if is_output { Role::Output } else { Role::Input }, ..view })
    }

    /// The untyped form of `view`.
    ///
    /// # Safety
    ///
    /// If it `is_output`, as for [`HostTable::on_device_mut`](crate::HostTable::on_device_mut).
    pub unsafe fn untyped<T: Element>(view: TensorView<T>, is_output: bool) -> RawView {
        RawView { role: if is_output { Role::Output } else { Role::Input }, ..view.input("") }
    }

    /// Gives `error` the name of `operator`, unless it has one.
    pub fn during(error: Error, operator: Operator) -> Error {
        error.during(operator.name())
    }

    /// A handle to `stream` whose new tensors, plans and workspaces come from `allocator`.
    pub fn with_allocator(stream: &Stream, allocator: Arc<dyn Allocator>) -> Stream {
        stream.with_allocator(allocator)
    }

    /// The same handle, whose calls tell `observer` of their checks.
    pub fn observed_by(stream: Stream, observer: &'static dyn Observer) -> Stream {
        stream.observed_by(observer)
    }

    /// What the allocator gave as the owner of the tensor's memory, if it has one.
    pub fn into_owner<T: Element>(tensor: Tensor<T>) -> Option<Box<dyn Any + Send + Sync>> {
        tensor.into_owner()
    }

    /// All that a plan holds, but for its length, size and policy.
    pub fn into_plan_memory(plan: IndexPlan) -> Tensor<u64> {
        plan.into_memory()
    }

    /// The length of that memory.
    pub fn plan_words(len: usize) -> Result<usize> {
        Ok(Plan::layout(len)?.len())
    }

    /// One end of the edges in `list`, which may have been `sorted` by it.
    ///
    /// # Safety
    ///
    /// The memory must hold what [`ListEdges`] or [`Route`], and [`SortEdges`], wrote for this end
    /// of edges that have so many `rows` there. Ends that are used together must be of the same
    /// edges.
    pub unsafe fn borrow_end<'a>(
        (list, sorted): (RawView<'a>, Option<RawView<'a>>),
        is_target: bool,
        rows: usize,
        bounds: Bounds,
    ) -> Result<End<'a>> {
        let len = list.layout.len().saturating_sub(EdgeList::layout(0)?.len());
        let end = End { list: EdgeList::new(list, len, bounds)?, is_target, rows, sorted: None };
        sorted.map_or(Ok(end), |memory| Ok(end.sorted_in(memory)?.0))
    }

    /// The same index, as errors are to call it.
    pub fn named<'a>(index: Indices<'a>, name: &'static str) -> Indices<'a> {
        index.named(name)
    }

    /// The same view, with each two adjacent elements of its last dimension as one.
    pub fn in_pairs(view: RawView) -> Result<RawView> {
        view.layout.require_contiguous()?;
        let last = view.shape().len() - 1;
        let pairs = view.layout.resized(last, view.shape()[last] / 2)?;
        Ok(RawView { layout: pairs.retyped(2 * view.layout.element_bytes())?, ..view })
    }

    /// [`IndexPlan::unique`] of a borrowed plan.
    pub fn unique(stream: &Stream, index: Indices) -> Result<Unique> {
        let plan = index.plan().ok_or_else(|| error!(Shape, "the index is not a plan"))?;
        Unique::of(stream, Operator(&"unique"), plan)
    }

    /// The plan in `memory`, in the place of its index.
    ///
    /// # Safety
    ///
    /// It must hold what [`into_plan_memory`] gave for some plan. One of another `len` or `size` is
    /// an error; on a GPU the size is checked as an index is.
    pub unsafe fn borrow_plan(
        memory: TensorView<u64>,
        len: usize,
        size: usize,
        bounds: Bounds,
    ) -> Result<Indices> {
        let whole = memory.is_contiguous() && memory.shape() == [plan_words(len)?];
        let aligned = memory.as_ptr().addr().is_multiple_of(16);
        ensure!(whole && aligned, Shape, "this is not the memory of a plan of {len} entries");
        if memory.device() == Device::Cpu && len > 0 {
            // SAFETY: a plan starts with this record.
            let own = unsafe { memory.as_ptr().cast::<ErrorRecord>().read() }.size;
            if own != size as u64 {
                return Err(Error::plan_of_other_size(own, size as u64));
            }
        }
        Ok(Indices::planned(Plan {
            is_borrowed: true,
            ..Plan::new(memory.input("index"), len, size, bounds)
        }))
    }
}
