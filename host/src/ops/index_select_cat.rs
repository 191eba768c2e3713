use super::GatherOptions;
use super::forms::require_shape;
use super::joined::Joined;
use crate::engine::GATHER_WORKSPACE_BYTES;
use crate::error::{Operator, Result, named};
use crate::problem::{Call, Gather};
use crate::runtime::RawView;
use crate::{Element, Indices, Stream, Tensor, TensorView, TensorViewMut, Workspace};

const OPERATOR: Operator = Operator::IndexSelectCat;

/// The rows of each source that its index names, flattened and joined into one dimension.
///
/// Sources may differ in shape, and indices in type. On a GPU, up to 64 sources take one launch if
/// their rows are contiguous. A source that has strided rows, a plan, or 2^32 entries or bytes in a
/// row, takes a launch of its own.
///
/// ```
/// use gatherix::{GatherOptions, Stream, Tensor, index_select_cat};
///
/// let stream = Stream::gpu_or_cpu()?;
/// let pairs = Tensor::from_vec(&stream, vec![1, 2, 3, 4], &[2, 2])?;
/// let singles = Tensor::from_vec(&stream, vec![7, 8, 9], &[3])?;
/// let first = Tensor::from_vec(&stream, vec![1], &[1])?;
/// let second = Tensor::from_vec(&stream, vec![2, 0], &[2])?;
///
/// let joined =
///     index_select_cat(&stream, [&pairs, &singles], [&first, &second], GatherOptions::new())?;
/// assert_eq!(joined.to_vec(&stream)?, [3, 4, 9, 7]);
/// # Ok::<(), gatherix::Error>(())
/// ```
pub fn index_select_cat<'a, T: Element>(
    stream: &Stream,
    sources: impl IntoIterator<Item: Into<TensorView<'a, T>>>,
    indices: impl IntoIterator<Item: Into<Indices<'a>>>,
    options: GatherOptions<T>,
) -> Result<Tensor<T>> {
    named(OPERATOR.name(), || {
        let cat = Cat::new(sources, indices)?;
        let mut out = Tensor::for_output(stream, cat.result.layout)?;
        cat.run_into(stream, options.call(OPERATOR), out.view_mut().raw)?;
        Ok(out)
    })
}

/// [`index_select_cat`] into the one-dimensional `out`, which must overlap nothing. If `out` is
/// strided, each source takes a launch of its own.
pub fn index_select_cat_into<'a, T: Element>(
    stream: &Stream,
    sources: impl IntoIterator<Item: Into<TensorView<'a, T>>>,
    indices: impl IntoIterator<Item: Into<Indices<'a>>>,
    out: impl Into<TensorViewMut<'a, T>>,
    workspace: Workspace,
    options: GatherOptions<T>,
) -> Result<()> {
    named(OPERATOR.name(), || {
        let (cat, out) = (Cat::new(sources, indices)?, out.into().raw);
        workspace.lend(stream, GATHER_WORKSPACE_BYTES, |_| {
            cat.run_into(stream, options.call(OPERATOR), out)
        })
    })
}

/// The bytes of [`Workspace`] that [`index_select_cat_into`] needs for these arguments.
pub fn index_select_cat_workspace<'a, T: Element>(
    _stream: &Stream,
    sources: impl IntoIterator<Item: Into<TensorView<'a, T>>>,
    indices: impl IntoIterator<Item: Into<Indices<'a>>>,
    _options: GatherOptions<T>,
) -> Result<usize> {
    named(OPERATOR.name(), || Cat::new(sources, indices))?;
    Ok(GATHER_WORKSPACE_BYTES)
}

struct Cat<'a> {
    sources: Vec<RawView<'a>>,
    result: Joined<'a>,
}

impl<'a> Cat<'a> {
    fn new<T: Element>(
        sources: impl IntoIterator<Item: Into<TensorView<'a, T>>>,
        indices: impl IntoIterator<Item: Into<Indices<'a>>>,
    ) -> Result<Self> {
        let sources: Vec<RawView> = sources.into_iter().map(|source| source.into().raw).collect();
        let result = Joined::new::<T>(sources.iter().map(|source| source.layout), indices)?;
        Ok(Self { sources, result })
    }

    /// `out` must come from a mutable view of the sources' element type.
    fn run_into(self, stream: &Stream, call: Call, out: RawView) -> Result<()> {
        require_shape(&out, "out", self.result.layout.shape())?;
        let mut gathers = Vec::with_capacity(self.sources.len());
        for (table, part) in self.sources.into_iter().zip(self.result.split(out)) {
            let (index, out) = part?;
            gathers.push(Gather { table, dim: Some(0), index, col: None, out });
        }
        call.run(stream, &gathers, &out)
    }
}
