//! A primitive or a composition of them, and the ways to run it.

use crate::error::{Operator, Result};
use crate::recorder::Recorder;
use crate::runtime::{Address, Layout, RawView, Role, Stream};
use crate::tensor::{Element, Tensor, Workspace};

/// Work that writes one output.
pub trait Operation {
    /// The contiguous layout of the output, once the shapes of the inputs have been checked.
    fn result(&self) -> Result<Layout>;

    /// Adds the work to a call. It refuses an `out` that is not like the result.
    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r;

    /// Runs it as a call of its own. Without a `workspace`, it allocates what it needs.
    fn run(
        &self,
        stream: &Stream,
        operator: Operator,
        out: RawView,
        workspace: Option<Workspace>,
    ) -> Result<()> {
        Recorder::run(stream, operator, workspace, |recorder| {
            recorder.write(&out);
            self.record(recorder, out)
        })
    }

    /// Runs it without a workspace, as one of the stream's `calls`.
    #[cfg(feature = "unstable-binding")]
    fn run_recurring(
        &self,
        calls: &crate::recorder::RecurringCalls,
        stream: &Stream,
        operator: Operator,
        out: RawView,
    ) -> Result<()>
    where
        Self: std::hash::Hash,
    {
        calls.run(stream, operator, (self, &out), |recorder| {
            recorder.write(&out);
            self.record(recorder, out)
        })
    }

    /// Runs it into a new tensor.
    fn allocate<T: Element>(&self, stream: &Stream, operator: Operator) -> Result<Tensor<T>> {
        let mut out = Tensor::for_output(stream, self.result()?)?;
        self.run(stream, operator, out.view_mut().output("out"), None).map(|()| out)
    }

    /// The bytes of workspace that it needs for any output.
    fn workspace(&self, stream: &Stream, operator: Operator) -> Result<usize> {
        let out = placeholder(stream, self.result()?);
        Recorder::measure(stream, operator, |recorder| self.record(recorder, out))
    }
}

/// Two operations as one call, where the second may read what any first wrote into its view.
#[cfg(feature = "unstable-binding")]
#[derive(Hash)]
pub struct Sequence<'a, A, B>(pub Option<(A, RawView<'a>)>, pub B);

#[cfg(feature = "unstable-binding")]
impl<A: Operation, B: Operation> Operation for Sequence<'_, A, B> {
    fn result(&self) -> Result<Layout> {
        self.1.result()
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        if let Some((first, view)) = &self.0 {
            recorder.write(view);
            recorder.scope(|recorder| first.record(recorder, *view))?;
        }
        self.1.record(recorder, out)
    }
}

/// Stands for an output while a workspace is measured. It is aligned only to its elements, since
/// the ways that need wide vectors need less workspace.
pub(crate) fn placeholder(stream: &Stream, layout: Layout) -> RawView<'static> {
    let address = Address::on_gpu(layout.element_bytes() as u64);
    RawView { role: Role::Temporary, ..RawView::at(address, stream.device(), layout) }
}
