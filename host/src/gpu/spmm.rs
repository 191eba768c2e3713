//! Launches a reduction over a graph's sorted edges, which writes every row of its output.

use gatherix_kernels::catalog::{
    Kernel, SPMM, SPMM_EXTREME, SPMM_FILTERS, SPMM_GENERAL, SPMM_RELAYED, SPMM_UNALIGNED, SPMM_WIDE,
};
use gatherix_kernels::params::{
    LEAF, NumberKind, ReduceParams, ScheduledParams, TransformKind, WIDE_ROW_ITEMS, Width,
};

use super::graph::{schedule_of, slicing};
use super::operands::{all_have_vectors, are_unaligned_rows, finishing, widest_vector};
use super::tuning::{self, Chunks};
use crate::error::Result;
use crate::problem::{Columns, Factors, Fold, Reduce};
use crate::recorder::Launcher;
use crate::runtime::RawView;
use crate::tensor::Adjacency;

/// Whether it is a sum or a mean, whose only transform may be weights.
fn only_weighs(reduce: &Reduce) -> bool {
    !matches!(reduce.fold, Fold::Extreme { .. })
        && reduce.edges.transform.kind == TransformKind::NONE
}

/// The narrowest kernel that does the job, and the elements in each of its vectors.
fn kernel(
    reduce: &Reduce,
    kind: NumberKind,
    columns: &Columns,
) -> (Kernel<ScheduledParams>, usize) {
    let (transform, is_extreme) =
        (&reduce.edges.transform, matches!(reduce.fold, Fold::Extreme { .. }));
    let general = if is_extreme { SPMM_EXTREME } else { SPMM_GENERAL };
    let only_weighs = only_weighs(reduce);
    let family = match columns.weights {
        _ if widest_vector(columns, kind.bytes()) < Width::WIDEST => None,
        Some(_) if columns.axes[0].strides.weights != 0 => {
            let are_vectors =
                all_have_vectors(columns, kind, [(columns.weights, |it| it.weights, kind.bytes())]);
            (only_weighs && are_vectors && !transform.has_wide_weights(kind))
                .then_some(SPMM_FILTERS)
        }
        _ => Some(if only_weighs { SPMM } else { general }),
    };
    match family.and_then(|family| family.vectorized(kind)) {
        Some(kernel) => (kernel, Width::WIDEST.bytes() as usize / kind.bytes()),
        None => (general.of(kind), 1),
    }
}

impl Launcher<'_, '_> {
    /// Whether [`spmm`](Self::spmm) would take these rows in `wide_rows`, which moves lone ones as
    /// bytes.
    pub(crate) fn has_wide_rows(reduce: &Reduce, out: &RawView) -> bool {
        let (columns, edges) = (reduce.columns(out), &reduce.edges.target);
        let Fold::Sum(Factors { kind, .. }) = reduce.fold else { return false };
        let vectors = Width::WIDEST.count_in(columns.len() * kind.bytes()) as usize;
        matches!(columns.axes[..], [axis] if axis.strides.weights == 0)
            && reduce.edges.transform.kind == TransformKind::NONE
            && widest_vector(&columns, kind.bytes()) == Width::WIDEST
            && tuning::wants_wide_rows(vectors, edges.len(), edges.rows())
    }

    /// `sorted` are the edges by target.
    pub(crate) fn spmm(
        &mut self,
        reduce: &Reduce,
        sorted: &Adjacency,
        out: &RawView,
    ) -> Result<()> {
        let (plan, schedule, columns) = (sorted.plan(), schedule_of(sorted), reduce.columns(out));
        let Some(kind) = reduce.fold.kind().filter(|_| out.layout.len() > 0) else {
            return self.repeat_error(Some(&plan));
        };
        let folding = self.folding(reduce, kind, &columns, self.groups_of(sorted))?;
        let (mut kernel, per_vector) = kernel(reduce, kind, &columns);
        let (vectors, mut items) = (columns.len() / per_vector, 1);
        let has_vector_weights = per_vector == 1 || columns.axes[0].strides.weights == 0;
        let relay = tuning::relay_bits(plan.len as u64, schedule.places, vectors, self.device)
            .filter(|_| only_weighs(reduce) && has_vector_weights);
        if relay.is_some() {
            kernel = SPMM_RELAYED
                .vectorized(kind)
                .filter(|_| per_vector > 1)
                .unwrap_or(SPMM_RELAYED.of(kind));
        } else if let Some(wide) = SPMM_WIDE.vectorized(kind)
            && Self::has_wide_rows(reduce, out)
        {
            (kernel, items) = (wide, WIDE_ROW_ITEMS);
        } else if only_weighs(reduce) && are_unaligned_rows(&columns, kind) {
            (kernel, items) =
                (SPMM_UNALIGNED.of(kind), Width::WIDEST.bytes() as usize / kind.bytes());
        }
        // Each slice would fetch a sector of a head's weights anew: `message/heads` loses 19%.
        let (sources, has_heads) =
            (reduce.edges.source.rows(), columns.row_strides.weights.unsigned_abs() > 8);
        let reread = Some(sources).filter(|_| plan.len >= 2 * sources && !has_heads);
        let slices = tuning::slices(
            reread,
            vectors.div_ceil(items),
            (items * per_vector * kind.bytes(), per_vector > 1 || items == 1),
            self.device,
        );
        let relay_bits = relay.unwrap_or(0).into();
        let (slicing, blocks) =
            slicing(&schedule, Chunks { vectors: slices.vectors << relay_bits, ..slices });
        let reduce =
            ReduceParams { operands: finishing(&columns, per_vector, reduce), ..folding.params };
        self.launch(kernel, blocks, &ScheduledParams { reduce, schedule, slicing, relay_bits })?;
        if plan.len > LEAF as usize { self.join(&folding, 1) } else { Ok(()) }
    }
}
