//! The gather engine's front: checks what every gather needs, then picks the device.

use smallvec::SmallVec;

use super::{Call, Walk};
use crate::error::{Result, ensure};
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

impl<'a> Gather<'a> {
    /// The table, the index, and `col` if there is one.
    fn inputs(&self) -> impl Iterator<Item = &RawView<'a>> + Clone {
        [&self.table, &self.index.raw].into_iter().chain(self.col.iter().map(|col| &col.raw))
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
        let launches = gpu::plan_gather(self, &walks, &gpu.target())?;
        let inputs = gathers.iter().flat_map(Gather::inputs).map(|view| (view, Access::Read));
        // SAFETY: the plan stays within these views, which are on the stream's device.
        unsafe { stream.submit(launches, inputs.chain([(out, Access::Write)])) }
    }

    fn check_operands(&self, stream: &Stream, gathers: &[Gather], out: &RawView) -> Result<()> {
        stream.require_device("out", out.device)?;
        ensure!(
            !out.overlaps_itself(),
            Overlap,
            "out overlaps itself, with shape {:?} and strides {:?}",
            out.shape(),
            out.layout.strides()
        );
        for (source, gather) in gathers.iter().enumerate() {
            for (role, input) in gather.inputs().enumerate() {
                let name = std::fmt::from_fn(|f| {
                    let (table, index) = self.operator.operand_names(source);
                    f.write_str([&table, &index, "col"][role])
                });
                stream.require_device(&name, input.device)?;
                ensure!(!out.overlaps(input), Overlap, "out overlaps {name}");
            }
        }
        Ok(())
    }
}
