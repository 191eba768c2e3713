//! A dot product for each edge, alone or with the other gradient of a routing's sum.

use gatherix_kernels::params::{IndexKind, TransformKind};

use super::operation::Operation;
use crate::cpu;
use crate::error::{Result, ensure, error};
use crate::problem::{
    Columns, Dots, Edges, Factors, Fold, IndexMap, Map, Needs, Reduce, Sddmm, Spread, Transform,
    UnpermuteGradient,
};
use crate::recorder::{Launcher, Recorder};
use crate::runtime::{Layout, RawView};
use crate::tensor::{Bounds, Indices};

impl Operation for Sddmm<'_> {
    fn result(&self) -> Result<Layout> {
        let Self { kind, of_sources: a, of_targets: b, edges, kept, is_wide } = self;
        ensure!(kind.is_float(), Argument, "the rows must be floats");
        edges.source.require_rows(a, 0)?;
        edges.target.require_rows(b, 0)?;
        ensure!(
            a.shape()[1..] == b.shape()[1..],
            Shape,
            "{} has shape {:?}, but {} has {:?}, with other rows",
            a.name,
            a.shape(),
            b.name,
            b.shape()
        );
        [a, b].into_iter().try_for_each(|view| view.require_element_bytes(kind.bytes()))?;
        let shape = a
            .shape()
            .get(..*kept)
            .ok_or_else(|| error!(Shape, "{} has too few dimensions", a.name))?;
        let stored = if *is_wide { kind.accumulator() } else { *kind };
        Layout::contiguous(shape, stored.bytes())?.resized(0, edges.source.len())
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        Sddmm::record_with(self, recorder, out, None)
    }
}

impl<'a> UnpermuteGradient<'a> {
    fn sum(&self) -> Reduce<'a> {
        let Sddmm { kind, of_targets: grad, edges, .. } = self.dots;
        let transform = Transform::none().weighted(self.weights);
        let flipped = Edges { transform, ..edges }.flipped();
        Reduce::new(grad, 0, flipped, Fold::Sum(Factors::one(kind)))
    }
}

impl Operation for UnpermuteGradient<'_> {
    fn result(&self) -> Result<Layout> {
        self.sum().result()
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        let (Self { dots, weights, of_weights }, sum) = (*self, self.sum());
        let [places, tokens] = dots.edges.graph_ends()?;
        let is_routing = places.rows == places.list.len && tokens.sorted.is_some();
        ensure!(
            is_routing && dots.edges.transform.is_none(),
            Argument,
            "the edges must be a routing's"
        );
        dots.result().and_then(|_| sum.checked(&out))?;
        match weights.map(|weights| Spread { weights, out }) {
            Some(spread)
                if recorder.stream.gpu().is_some() && Launcher::can_spread(&dots, &spread) =>
            {
                recorder.read(&spread.weights);
                recorder.write(&out);
                dots.record_with(recorder, of_weights, Some(spread))
            }
            _ => sum.record(recorder, out).and_then(|()| dots.record(recorder, of_weights)),
        }
    }
}

impl<'r> Sddmm<'r> {
    /// Any `spread` must be checked and declared.
    fn record_with(
        &self,
        recorder: &mut Recorder<'r>,
        out: RawView<'r>,
        spread: Option<Spread<'r>>,
    ) -> Result<()> {
        out.require_like(&self.result()?)?;
        let Self { kind, of_sources: mut a, of_targets: mut b, edges, kept, is_wide } = *self;
        let (mut source, mut target) = (edges.source, edges.target);
        // The product commutes, so the edges are grouped by whichever end that costs nothing.
        let flips = match edges.ends() {
            Some([from, to]) => {
                edges.transform.is_none() && from.sorted.is_some() && to.sorted.is_none()
            }
            None => source.offsets().is_some(),
        };
        if flips {
            (a, b, source, target) = (b, a, target, source);
        }
        let is_served = edges.transform.weights.is_none()
            && edges.transform.kind != TransformKind::OTHER_FACTORS;
        ensure!(
            edges.transform.is_none() || (is_served && edges.ends().is_some()),
            Argument,
            "a dot product has no such transform"
        );
        let mut transform = edges.transform.checked(kind, &b, 0, &target)?;
        recorder.read(&a);
        recorder.read(&b);
        recorder.write(&out);
        let is_narrow = recorder.stream.gpu().is_some() && Launcher::has_narrow_rows(&a);
        let is_sorted = edges.ends().is_some() && !is_narrow;
        let maps = match (source, target) {
            (Map::Identity(_), Map::Identity(_)) => None,
            (Map::Index(rows), Map::Offsets(_)) => {
                Some((rows, recorder.plan(&target, Some(&rows), Needs::Keys)?))
            }
            (Map::End(from), Map::End(mut to)) => {
                let sorted = *to.sorted.insert(recorder.adjacency(&to)?);
                transform.prepare_at(recorder, &to)?;
                let neighbours = Indices::bare(sorted.neighbours(), IndexKind::U32);
                recorder.read(&from.list.memory);
                let rows = if is_sorted { neighbours } else { from.keys() };
                Some((IndexMap::new(rows, from.rows, Bounds::Fill)?, sorted.plan()))
            }
            _ => return Err(error!(Argument, "the edges must be bags or a graph's")),
        };
        if [out, a, b].iter().any(|view| view.layout.len() == 0) {
            maps.map_or(Ok(()), |(_, plan)| recorder.repeat_error(plan))?;
            return recorder.fill(out, 0);
        }

        // The operands along the dimensions `within`, and at the start of the others.
        let along = |within: std::ops::Range<usize>, target: Layout| -> Result<Columns> {
            let only = |view: RawView<'r>| {
                let mut others = (1..view.shape().len()).filter(|dim| !within.contains(dim));
                others.try_fold(view, |view, dim| {
                    view.derive(|layout| layout.narrow(dim as isize, 0, 1))
                })
            };
            let (aux, target) = (
                transform.aux().map(|arg| only(*arg)).transpose()?,
                only(RawView { layout: target, ..out })?,
            );
            Ok(Columns::new(&only(a)?, &target, [Some(&only(b)?), aux.as_ref(), None], 0, false))
        };
        // A contiguous target puts a head's columns in row-major order. The real one has none.
        let mut columns = along(kept..a.shape().len(), a.layout.resized(0, 1)?)?;
        columns.row_strides.target = out.layout.byte_stride(0) as i64;
        // The kernels take one axis of heads.
        let mut others = along(1..kept, out.layout)?;
        let longest = (0..others.axes.len()).max_by_key(|at| others.axes[*at].extent).unwrap_or(0);
        let heads = others.axes.remove(longest);
        for skip in (0..others.len()).map(|number| others.offsets(number)) {
            let (len, columns) = (source.len(), columns.shifted(skip));
            let on_gpu =
                Dots { kind, len, maps, is_sorted, transform, is_wide, columns, heads, spread };
            let on_cpu = on_gpu.clone();
            // SAFETY: all is checked and declared above, and the plan is built.
            unsafe { recorder.dispatch(|gpu| gpu.sddmm(&on_gpu), move || cpu::sddmm(&on_cpu))? };
        }
        Ok(())
    }
}
