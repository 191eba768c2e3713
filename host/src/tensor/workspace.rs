//! Scratch memory that the caller lends to an operator.

use super::{Tensor, TensorViewMut};
use crate::error::{Result, ensure};
use crate::runtime::{Layout, PIECE_ALIGNMENT, RawView, Stream, hold_replays};

/// Scratch memory for an `_into` operator, whose `_workspace` function gives the size.
///
/// `index_select`, `index_select_cat`, `sparse_gather` and `padded_index_select` need none, in this
/// and later releases, so [`Workspace::none`] serves them. Any other size may change, so ask for it.
///
/// ```
/// use gatherix::{GatherOptions, Stream, Tensor, Workspace, index_select_into};
///
/// let stream = Stream::gpu_or_cpu()?;
/// let input = Tensor::from_vec(&stream, vec![1, 2, 3], &[3, 1])?;
/// let index = Tensor::from_vec(&stream, vec![2, 0], &[2])?;
/// let mut wide = Tensor::zeros(&stream, &[2, 2])?;
///
/// let column = wide.view_mut().narrow(1, 1, 1)?;
/// index_select_into(&stream, &input, 0, &index, column, Workspace::none(), GatherOptions::new())?;
/// assert_eq!(wide.to_vec(&stream)?, [0, 3, 0, 1]);
/// # Ok::<(), gatherix::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Workspace<'a> {
    bytes: Option<TensorViewMut<'a, u8>>,
}

impl<'a> Workspace<'a> {
    /// No scratch memory.
    pub fn none() -> Self {
        Self::default()
    }

    /// Lends `bytes`, which must be contiguous and on the operator's device. Their contents do not
    /// matter, and may be overwritten.
    pub fn new(bytes: impl Into<TensorViewMut<'a, u8>>) -> Self {
        Self { bytes: Some(bytes.into()) }
    }

    /// Runs `work` with the first `needed` bytes. No graph that shares them is launched meanwhile.
    pub(crate) fn lend<R>(
        self,
        stream: &Stream,
        needed: usize,
        work: impl FnOnce(Scratch<'a>) -> Result<R>,
    ) -> Result<R> {
        let mut free = RawView::nothing(stream.device());
        if let Some(bytes) = self.bytes {
            stream.require_device("the workspace", bytes.device())?;
            free = bytes.raw.derive(|layout| layout.reshape(&[layout.len()]))?;
        }
        let given = free.layout.len();
        ensure!(given >= needed, Shape, "the workspace has {given} bytes, but {needed} are needed");
        let free = free.derive(|layout| layout.narrow(0, 0, needed))?;
        let _replays = hold_replays([&free]);
        work(Scratch { free })
    }
}

/// What is left of a workspace. A copy hands out the same bytes again.
#[derive(Clone, Copy)]
pub(crate) struct Scratch<'a> {
    pub(crate) free: RawView<'a>,
}

impl<'a> Scratch<'a> {
    /// What a piece of `bytes` takes of a workspace, wherever that starts.
    pub(crate) fn room(bytes: usize) -> usize {
        if bytes == 0 { 0 } else { bytes.saturating_add(PIECE_ALIGNMENT) }
    }

    /// Runs `work` with a new workspace of `bytes`.
    pub(crate) fn allocated<R>(
        stream: &Stream,
        bytes: usize,
        work: impl FnOnce(Scratch) -> Result<R>,
    ) -> Result<R> {
        if bytes == 0 {
            return work(Scratch { free: RawView::nothing(stream.device()) });
        }
        let mut memory = Tensor::<u8>::allocate(stream, Layout::contiguous(&[bytes], 1)?, false)?;
        work(Scratch { free: memory.view_mut().raw })
    }

    /// A writable piece with the contiguous `layout`, for which [`room`](Self::room) was counted.
    pub(crate) fn take(&mut self, layout: Layout) -> Result<RawView<'a>> {
        let misalignment = self.free.address.bits().wrapping_neg() as usize % PIECE_ALIGNMENT;
        let skip = if layout.bytes() == 0 { 0 } else { misalignment };
        let piece = self.free.derive(|free| free.narrow(0, skip, layout.bytes()))?;
        let used = skip + layout.bytes();
        self.free = self.free.derive(|free| free.narrow(0, used, free.len() - used))?;
        Ok(RawView { layout, ..piece })
    }

    pub(crate) fn take_bytes(&mut self, bytes: usize) -> Result<RawView<'a>> {
        self.take(Layout::contiguous(&[bytes], 1)?)
    }
}
