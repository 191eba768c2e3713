//! The gather engine's front: checks what every gather needs, then picks the device.

use smallvec::SmallVec;

use super::{Call, Route, Walk};
use crate::error::Result;
use crate::runtime::{Access, Stream};
use crate::tensor::{Indices, RawView};
use crate::{cpu, gpu};

/// Rows go straight from the table to the output, on either device.
pub(crate) const GATHER_WORKSPACE_BYTES: usize = 0;

/// `out[.., j, ..] = table[.., row(j), ..]`, where `row(j)` is `index[j]` or `col[index[j]]`.
///
/// The operator vouches that both indices are one-dimensional, that `out` may be written, and that
/// it has the table's element type and shape, but for the index's length along `dim`.
pub(crate) struct Gather<'a> {
    pub(crate) table: RawView<'a>,
    /// The indexed dimension. With `None`, the whole table is one row and the index has one entry.
    pub(crate) dim: Option<usize>,
    pub(crate) index: Indices<'a>,
    pub(crate) col: Option<Indices<'a>>,
    pub(crate) out: RawView<'a>,
}

impl Gather<'_> {
    pub(super) fn route(&self) -> Route<'_> {
        let rows = self.dim.map_or(1, |dim| self.table.shape()[dim]);
        Route { index: &self.index, col: self.col.as_ref(), rows }
    }

    /// The table, the index, and `col` if there is one.
    fn inputs(&self) -> impl Iterator<Item = &RawView<'_>> + Clone {
        [&self.table].into_iter().chain(self.route().views())
    }
}

impl Call<'_> {
    /// Runs `gathers`, whose outputs are disjoint parts of `out`.
    pub(crate) fn run(&self, stream: &Stream, gathers: &[Gather], out: &RawView) -> Result<()> {
        self.check_operands(stream, gathers, out)?;
        let walks: SmallVec<[Walk; 1]> = gathers.iter().map(Walk::new).collect();
        let Some(gpu) = stream.gpu() else {
            // SAFETY: the views are on the CPU, and the output is writable and overlaps nothing.
            return unsafe { cpu::gather(self, &walks) };
        };
        let work = gpu::plan_gather(self, &walks, &gpu.target())?;
        let inputs = gathers.iter().flat_map(Gather::inputs).map(|view| (view, Access::Read));
        // SAFETY: the plan stays within these views, which are on the stream's device.
        unsafe { stream.submit(work, inputs.chain([(out, Access::Write)])) }
    }

    fn check_operands(&self, stream: &Stream, gathers: &[Gather], out: &RawView) -> Result<()> {
        gathers.iter().try_for_each(|gather| gather.route().check_plan())?;
        let inputs = gathers.iter().enumerate().flat_map(|(source, gather)| {
            gather.inputs().enumerate().map(move |(role, input)| {
                let name = std::fmt::from_fn(move |f| {
                    let (table, index) = self.operator.gather_names(source);
                    f.write_str([&table, &index, "col"][role])
                });
                (input, name)
            })
        });
        stream.check_apart(inputs, [(out, "out")])
    }
}
