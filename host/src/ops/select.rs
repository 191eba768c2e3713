//! What the gathers from a single table have in common.

use crate::engine::{Call, GATHER_WORKSPACE_BYTES, Gather};
use crate::error::{Result, ensure};
use crate::runtime::Stream;
use crate::tensor::{Element, Indices, Layout, RawView, Tensor, Workspace};

/// A gather whose inputs have been checked, and that has no output yet.
pub(super) struct Select<'a> {
    table: RawView<'a>,
    dim: usize,
    index: Indices<'a>,
    col: Option<Indices<'a>>,
    /// The shape of the output.
    result: Layout,
}

impl<'a> Select<'a> {
    pub(super) fn new(
        table: RawView<'a>,
        dim: isize,
        index: Indices<'a>,
        col: Option<Indices<'a>>,
    ) -> Result<Self> {
        let dim = table.layout.dim(dim)?;
        col.map(|col| col.checked_len("col")).transpose()?;
        let result = table.layout.resized(dim, index.checked_len("index")?)?;
        Ok(Self { table, dim, index, col, result })
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.result.shape()
    }

    /// `T` must be the table's element type.
    pub(super) fn run<T: Element>(self, stream: &Stream, call: Call) -> Result<Tensor<T>> {
        let mut out = Tensor::for_output(stream, self.result)?;
        self.run_into(stream, call, out.view_mut().raw, Workspace::none())?;
        Ok(out)
    }

    /// `out` must come from a mutable view of the table's element type.
    pub(super) fn run_into(
        self,
        stream: &Stream,
        call: Call,
        out: RawView,
        workspace: Workspace,
    ) -> Result<()> {
        require_out_shape(&out, self.shape())?;
        workspace.lend(stream, GATHER_WORKSPACE_BYTES)?;
        let Self { table, dim, index, col, .. } = self;
        call.run(stream, &[Gather { table, dim: Some(dim), index, col, out }], &out)
    }
}

pub(super) fn require_out_shape(out: &RawView, expected: &[usize]) -> Result<()> {
    let shape = out.shape();
    ensure!(shape == expected, Shape, "out has shape {shape:?}, but the result has {expected:?}");
    Ok(())
}
