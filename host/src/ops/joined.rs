//! Where each source's rows lie in the result of `index_select_cat`, and in its gradient.

use crate::error::{Result, ensure, error};
use crate::runtime::{Layout, RawView};
use crate::{Element, Indices};

pub(super) struct Joined<'a> {
    /// Each source's index, and the shape of its chosen rows before they are flattened.
    parts: Vec<(Indices<'a>, Layout)>,
    pub(super) layout: Layout,
}

impl<'a> Joined<'a> {
    pub(super) fn new<T: Element>(
        sources: impl ExactSizeIterator<Item = Layout>,
        indices: impl IntoIterator<Item: Into<Indices<'a>>>,
    ) -> Result<Self> {
        let indices: Vec<Indices> = indices.into_iter().map(Into::into).collect();
        let (count, given) = (sources.len(), indices.len());
        ensure!(count == given, Shape, "there are {count} sources, but {given} indices");

        let (mut parts, mut total) = (Vec::with_capacity(count), 0usize);
        for (number, (source, index)) in sources.zip(indices).enumerate() {
            let rows = source.resized(0, index.checked_len(format_args!("indices[{number}]"))?)?;
            let overflow = || error!(Shape, "the result's size overflows at sources[{number}]");
            total = total.checked_add(rows.len()).ok_or_else(overflow)?;
            parts.push((index, rows));
        }
        Ok(Self { parts, layout: Layout::contiguous(&[total], size_of::<T>())? })
    }

    /// Each source's index, and its rows of `whole`, which must have the shape of `self.layout`.
    pub(super) fn split<'w>(
        self,
        whole: RawView<'w>,
    ) -> impl Iterator<Item = Result<(Indices<'a>, RawView<'w>)>> {
        let mut start = 0;
        self.parts.into_iter().map(move |(index, rows)| {
            let flat = whole.derive(|layout| layout.narrow(0, start, rows.len()))?;
            start += rows.len();
            Ok((index, flat.derive(|layout| Ok(layout.unflatten(rows)))?))
        })
    }
}
