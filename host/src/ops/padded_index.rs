use std::marker::PhantomData;

use gatherix_kernels::params::ListName;

use super::forms::require_shape;
use crate::error::{Operator, Result, and_then, ensure, named};
use crate::problem::{Bins, Offsets, Padding};
use crate::runtime::{Layout, RawView};
use crate::tensor::Scratch;
use crate::{Element, Indices, Stream, Tensor, TensorView, TensorViewMut, Workspace};

const OPERATOR: Operator = Operator::PaddedIndex;

/// The result of [`padded_index`]; with views for its lists, the output of [`padded_index_into`].
///
/// Bin `b` has the slots `offset[b]..offset[b + 1]`, which are `size[b]` rows of `length[b]`.
#[derive(Debug)]
pub struct PaddedIndex<List = Tensor<i64>, Mask = Tensor<u8>> {
    /// For each slot, its edge, or -1 for padding.
    pub index: List,
    /// For each slot, 1 for padding and else 0.
    pub mask: Mask,
    /// The rows, bin by bin, and in their own order within a bin.
    pub rows: List,
    /// The number of rows in each bin.
    pub size: List,
    /// The greatest degree in each bin.
    pub length: List,
    /// Where each bin starts among the slots, and then their total.
    pub offset: List,
}

impl PaddedIndex {
    /// Borrows every list, for [`padded_index_into`].
    pub fn view_mut(&mut self) -> PaddedIndex<TensorViewMut<'_, i64>, TensorViewMut<'_, u8>> {
        PaddedIndex {
            index: self.index.view_mut(),
            mask: self.mask.view_mut(),
            rows: self.rows.view_mut(),
            size: self.size.view_mut(),
            length: self.length.view_mut(),
            offset: self.offset.view_mut(),
        }
    }
}

/// The options of [`padded_index`]. By default the result has as many slots as it needs.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct PaddingOptions {
    capacity: Option<usize>,
}

impl PaddingOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives `index` and `mask` this many slots, so that the call need not wait for their total.
    ///
    /// Slots past the total are padding. A total beyond the capacity is reported as a bad index is,
    /// with that total as its value; every slot is then padding, and the other lists are right.
    pub fn capacity(self, slots: usize) -> Self {
        Self { capacity: Some(slots) }
    }
}

/// Bins the rows of a CSR graph by degree, and pads each bin's rows to the length of its longest.
///
/// A row of degree `d` goes to the first bin `b` with `d < binptr[b + 1]`, or else to the last.
/// [`padded_index_select`](crate::padded_index_select) turns the index into dense blocks of
/// neighbour features.
///
/// An entry of `rowptr` or `binptr` that is negative, or below the one before it, is an error that
/// names its position. Every slot is then padding, and the other lists are zeros.
///
/// The number of slots depends on the data, so on a GPU this waits for `stream`, unless it is given
/// a [capacity](PaddingOptions::capacity).
///
/// ```
/// use gatherix::{PaddingOptions, Stream, Tensor, padded_index};
///
/// let stream = Stream::gpu_or_cpu()?;
/// let rowptr = Tensor::from_vec(&stream, vec![0, 3, 5, 6], &[4])?;
/// let binptr = Tensor::from_vec(&stream, vec![0, 3, 8], &[3])?;
///
/// let padded = padded_index(&stream, &rowptr, &binptr, PaddingOptions::new())?;
/// assert_eq!(padded.rows.to_vec(&stream)?, [1, 2, 0]);
/// assert_eq!(padded.index.to_vec(&stream)?, [3, 4, 5, -1, 0, 1, 2]);
/// # Ok::<(), gatherix::Error>(())
/// ```
pub fn padded_index<'a>(
    stream: &Stream,
    rowptr: impl Into<Indices<'a>>,
    binptr: impl Into<Indices<'a>>,
    options: PaddingOptions,
) -> Result<PaddedIndex> {
    named(OPERATOR.name(), || {
        let padding = padding(rowptr.into(), binptr.into())?;
        stream.check_apart(padding.inputs(), [])?;
        ensure!(
            options.capacity.is_some() || !stream.is_capture(),
            Capture,
            "a graph cannot wait for the number of slots; give a capacity"
        );
        let [rows, size, length, offset] = lengths(&padding).map(|len| list::<i64>(stream, len));
        let (mut rows, mut size, mut length, mut offset) = (rows?, size?, length?, offset?);
        let bins = Bins {
            rows: rows.view_mut().raw,
            size: size.view_mut().raw,
            length: length.view_mut().raw,
            offset: offset.view_mut().raw,
        };
        let (index, mask) = Scratch::allocated(stream, padding.workspace(stream)?, |scratch| {
            padding.bin(stream, &bins, scratch)?;
            let slots = options.capacity.map_or_else(|| total(stream, &bins), Ok)?;
            let (mut index, mut mask) = (list(stream, slots)?, list(stream, slots)?);
            padding.pad(stream, &bins, [&index.view_mut().raw, &mask.view_mut().raw], scratch)?;
            Ok((index, mask))
        })?;
        Ok(PaddedIndex { index, mask, rows, size, length, offset })
    })
}

/// [`padded_index`] into `out`, whose lists may have any strides but must overlap nothing. The
/// length of `out.index` is the [capacity](PaddingOptions::capacity), so this never waits.
pub fn padded_index_into<'a>(
    stream: &Stream,
    rowptr: impl Into<Indices<'a>>,
    binptr: impl Into<Indices<'a>>,
    out: PaddedIndex<TensorViewMut<'a, i64>, TensorViewMut<'a, u8>>,
    workspace: Workspace,
    options: PaddingOptions,
) -> Result<()> {
    named(OPERATOR.name(), || {
        let padding = padding(rowptr.into(), binptr.into())?;
        let (index, mask) = (&out.index.raw, &out.mask.raw);
        let (rows, size, length, offset) =
            (out.rows.raw, out.size.raw, out.length.raw, out.offset.raw);
        let slots = options.capacity.unwrap_or(index.layout.len());
        workspace.lend(stream, padding.workspace(stream)?, |scratch| {
            let outputs = [
                (&rows, "rows"),
                (&size, "size"),
                (&length, "length"),
                (&offset, "offset"),
                (index, "index"),
                (mask, "mask"),
                (&scratch.free, "the workspace"),
            ];
            for ((view, name), len) in
                outputs.iter().zip(lengths(&padding).into_iter().chain([slots; 2]))
            {
                require_shape(view, name, &[len])?;
            }
            stream.check_apart(padding.inputs(), outputs)?;
            let bins = Bins { rows, size, length, offset };
            and_then(padding.bin(stream, &bins, scratch), || {
                padding.pad(stream, &bins, [index, mask], scratch)
            })
        })
    })
}

/// The bytes of [`Workspace`] that [`padded_index_into`] needs.
pub fn padded_index_workspace<'a>(
    stream: &Stream,
    rowptr: impl Into<Indices<'a>>,
    binptr: impl Into<Indices<'a>>,
    _options: PaddingOptions,
) -> Result<usize> {
    named(OPERATOR.name(), || padding(rowptr.into(), binptr.into())?.workspace(stream))
}

fn padding<'a>(rowptr: Indices<'a>, binptr: Indices<'a>) -> Result<Padding<'a>> {
    let rowptr = Offsets::new(rowptr, ListName::ROWPTR)?;
    let binptr = Offsets::new(binptr, ListName::BINPTR)?;
    ensure!(binptr.groups() > 0, Shape, "binptr has 1 entry, but it takes 2 to make a bin");
    Ok(Padding { rowptr, binptr })
}

/// Of `rows`, `size`, `length` and `offset`.
fn lengths(padding: &Padding) -> [usize; 4] {
    let bins = padding.binptr.groups();
    [padding.rowptr.groups(), bins, bins, bins + 1]
}

fn list<T: Element>(stream: &Stream, len: usize) -> Result<Tensor<T>> {
    Tensor::for_output(stream, Layout::contiguous(&[len], size_of::<T>())?)
}

fn total(stream: &Stream, bins: &Bins) -> Result<usize> {
    let raw: RawView = bins.offset.derive(|layout| layout.narrow(0, layout.len() - 1, 1))?;
    Ok(TensorView::<i64> { raw, borrow: PhantomData }.to_vec(stream)?[0] as usize)
}
