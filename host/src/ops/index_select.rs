use super::GatherOptions;
use super::select::Select;
use crate::engine::{GATHER_WORKSPACE_BYTES, Operator};
use crate::error::{Result, named};
use crate::{Element, Indices, Stream, Tensor, TensorView, TensorViewMut, Workspace};

const OPERATOR: Operator = Operator::IndexSelect;

/// The slices of `input` that `index` names along `dim`.
///
/// The result has the shape of `input`, but the length of `index` along `dim`. A negative `dim`
/// counts from the last dimension.
///
/// ```
/// use gatherix::{Bounds, GatherOptions, Stream, Tensor, index_select};
///
/// let stream = Stream::gpu_or_cpu()?;
/// let input = Tensor::from_vec(&stream, vec![1, 2, 3, 4, 5, 6], &[2, 3])?;
/// let index = Tensor::from_vec(&stream, vec![-1i64, 0], &[2])?;
///
/// let wrap = GatherOptions::new().bounds(Bounds::Wrap);
/// let columns = index_select(&stream, &input, 1, &index, wrap)?;
/// assert_eq!(columns.to_vec(&stream)?, [3, 1, 6, 4]);
///
/// // By default -1 is an error: from the call on the CPU, from the download on a GPU.
/// let result = index_select(&stream, &input, 1, &index, GatherOptions::new());
/// let error = result.and_then(|columns| columns.to_vec(&stream)).unwrap_err();
/// assert_eq!(error.to_string(), "index_select: position 0 of the index is -1, outside 0..3");
/// # Ok::<(), gatherix::Error>(())
/// ```
pub fn index_select<'a, T: Element>(
    stream: &Stream,
    input: impl Into<TensorView<'a, T>>,
    dim: isize,
    index: impl Into<Indices<'a>>,
    options: GatherOptions<T>,
) -> Result<Tensor<T>> {
    named(OPERATOR.name(), || {
        Select::new(input.into().raw, dim, index.into(), None)?.run(stream, options.call(OPERATOR))
    })
}

/// [`index_select`] into `out`, which may have any strides but must overlap nothing.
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
pub fn index_select_into<'a, T: Element>(
    stream: &Stream,
    input: impl Into<TensorView<'a, T>>,
    dim: isize,
    index: impl Into<Indices<'a>>,
    out: impl Into<TensorViewMut<'a, T>>,
    workspace: Workspace,
    options: GatherOptions<T>,
) -> Result<()> {
    named(OPERATOR.name(), || {
        let select = Select::new(input.into().raw, dim, index.into(), None)?;
        select.run_into(stream, options.call(OPERATOR), out.into().raw, workspace)
    })
}

/// The bytes of [`Workspace`] that [`index_select_into`] needs for these arguments.
pub fn index_select_workspace<'a, T: Element>(
    _stream: &Stream,
    input: impl Into<TensorView<'a, T>>,
    dim: isize,
    index: impl Into<Indices<'a>>,
    _options: GatherOptions<T>,
) -> Result<usize> {
    named(OPERATOR.name(), || Select::new(input.into().raw, dim, index.into(), None))?;
    Ok(GATHER_WORKSPACE_BYTES)
}
