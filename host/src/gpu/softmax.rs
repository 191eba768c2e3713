//! Launches a step of a softmax.

use gatherix_kernels::catalog::NORMALIZE;
use gatherix_kernels::params::{SoftmaxParams, SoftmaxStep, Width, softmax_items};

use super::lists::{addresses, blocks_for};
use super::operands::{Operand, all_have_vectors, operands};
use super::tuning;
use crate::error::Result;
use crate::problem::{IndexMap, Normalize};
use crate::recorder::Launcher;

impl Launcher<'_, '_> {
    pub(crate) fn normalize(
        &mut self,
        Normalize { kind, step, is_log, groups, columns }: &Normalize,
    ) -> Result<()> {
        if groups.len == 0 || columns.len() == 0 {
            return self.repeat_error(Some(groups));
        }
        let (unit, wide) = (kind.bytes(), kind.accumulator().bytes());
        let others: [Operand; 4] = [
            (
                Some(columns.target),
                |it| it.target,
                if *step == SoftmaxStep::TERMS { wide } else { unit },
            ),
            (columns.weights, |it| it.weights, unit),
            (columns.aux, |it| it.aux, 2 * wide),
            (columns.scale, |it| it.scale, wide),
        ];
        let vectorized =
            NORMALIZE.vectorized(*kind).filter(|_| all_have_vectors(columns, *kind, others));
        let per_vector = vectorized.map_or(1, |_| Width::WIDEST.bytes() as usize / unit);
        let (len, vectors) = (groups.len as u64, (columns.len() / per_vector) as u64);
        let kernel = vectorized.unwrap_or(NORMALIZE.of(*kind));
        let batches = len.div_ceil(softmax_items(per_vector) as u64);
        let apart = tuning::softmax_threads(
            batches,
            vectors,
            tuning::resident_threads(kernel, self.device),
        );
        let params = SoftmaxParams {
            operands: operands(columns, per_vector, None),
            plan: addresses(groups),
            len,
            apart,
            step: *step,
            is_log: (*is_log).into(),
            reporter: self.reporter(&IndexMap::of_plan(*groups)),
        };
        self.launch(kernel, blocks_for(apart * vectors), &params)
    }
}
