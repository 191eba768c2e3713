//! Every gather as a plain selection of rows, so that one test can put a case to all of them.

use gatherix::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gather {
    Select,
    Cat,
    Sparse,
    Padded,
}

pub const GATHERS: [Gather; 4] = [Gather::Select, Gather::Cat, Gather::Sparse, Gather::Padded];

impl Gather {
    pub fn name(self) -> &'static str {
        ["index_select", "index_select_cat", "sparse_gather", "padded_index_select"][self as usize]
    }

    /// How an error names `position` of the index that was passed here.
    pub fn place(self, position: usize) -> String {
        match self {
            Self::Cat => format!("position {position} of indices[1] is"),
            Self::Padded => {
                format!("position {position} of the index leads to col[{position}], which is")
            }
            _ => format!("position {position} of the index is"),
        }
    }

    /// `table[index]`, by the allocating form.
    pub fn rows<'a, T: Element, I: IndexElement>(
        self,
        stream: &Stream,
        table: impl Into<TensorView<'a, T>>,
        index: impl Into<TensorView<'a, I>>,
        options: GatherOptions<T>,
    ) -> Result<Tensor<T>> {
        let (table, index) = (table.into(), index.into());
        match self {
            Self::Select => index_select(stream, table, 0, index, options),
            Self::Sparse => sparse_gather(stream, table, index, None, options),
            Self::Padded => {
                padded_index_select(stream, table, index, &iota(stream, index.len())?, options)
            }
            Self::Cat => {
                let flat =
                    index_select_cat(stream, [table; 2], [index.narrow(0, 0, 0)?, index], options)?;
                flat.reshape(&[index.shape(), &table.shape()[1..]].concat())
            }
        }
    }

    /// `out = table[index]`, where `out` is contiguous.
    pub fn rows_into<'a, T: Element, I: IndexElement>(
        self,
        stream: &Stream,
        table: impl Into<TensorView<'a, T>>,
        index: impl Into<TensorView<'a, I>>,
        out: impl Into<TensorViewMut<'a, T>>,
        options: GatherOptions<T>,
    ) -> Result<()> {
        let (table, index, out, none) = (table.into(), index.into(), out.into(), Workspace::none());
        match self {
            Self::Select => index_select_into(stream, table, 0, index, out, none, options),
            Self::Sparse => sparse_gather_into(stream, table, index, None, out, none, options),
            Self::Padded => {
                let positions = iota(stream, index.len())?;
                padded_index_select_into(
                    stream,
                    table,
                    index,
                    &positions,
                    { out }.view_mut(),
                    none,
                    options,
                )
            }
            Self::Cat => {
                let (len, indices) = (out.len(), [index.narrow(0, 0, 0)?, index]);
                index_select_cat_into(
                    stream,
                    [table; 2],
                    indices,
                    out.reshape(&[len])?,
                    none,
                    options,
                )
            }
        }
    }
}

fn iota(stream: &Stream, len: usize) -> Result<Tensor<u32>> {
    Tensor::from_vec(stream, (0..len as u32).collect(), &[len])
}
