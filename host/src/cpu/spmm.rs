//! Sums a graph's plain rows target by target, from registers straight into the output.

use std::ops::Range;

use gatherix_kernels::params::{LEAF, NO_ROW};

use super::arithmetic::{Accumulator, Arithmetic};
use super::fold::{Sources, Task, fold_groups};
use super::parallel::any_of_pieces;
use super::plain::PlainRows;
use super::plan::{key_of, position_of};
use super::prefetch::{LINE_BYTES, prefetch_line};
use super::simd::vectorised;
use super::strip::{Strip, TASK_ELEMENTS};
use crate::problem::{Columns, Fold};

const LEAF_LEN: usize = LEAF as usize;

/// How many edges ahead their rows are asked for.
const AHEAD: usize = 16;

/// A larger group is left to [`fold_groups`], which shares it among threads.
const MAX_LEAVES: usize = 256;

/// Writes every row of the output, or none if the reduction is no sum or mean of plain rows.
///
/// # Safety
///
/// As for [`fold_groups`]. The task's sources are the graph's, and `sizes` those of its targets.
pub(super) unsafe fn sum_plain_rows<T: Arithmetic>(
    task: &Task,
    columns: &Columns,
    sizes: &[u32],
) -> bool {
    let Sources::Beside(pairs, neighbours) = task.sources else { return false };
    let pairs = &pairs[..pairs.partition_point(|pair| key_of(*pair) != NO_ROW)];
    let strips = Vec::from_iter((0..Strip::count(columns)).map(|it| Strip::new(columns, it)));
    let graphs = strips.iter().map(|strip| {
        let rows = PlainRows::<T>::new(strip, task.transform)?;
        let is_dense = strip.len() == 1 || strip.strides.target == size_of::<T>() as i64;
        is_dense.then_some(Graph { task, pairs, neighbours, sizes, strip, rows })
    });
    let (Some(graphs), Fold::Sum(_) | Fold::Mean(_)) =
        (graphs.collect::<Option<Vec<_>>>(), task.fold)
    else {
        return false;
    };
    // Pieces cut the merged list of edges and rows, so that lone nodes are shared out too.
    let row_at = |place: usize| {
        let edges_before = pairs.partition_point(|pair| {
            pairs.element_offset(pair).is_some_and(|edge| edge + (key_of(*pair) as usize) < place)
        });
        let row = place - edges_before;
        (row, pairs.partition_point(|pair| (key_of(*pair) as usize) < row))
    };
    let grain = 4 * TASK_ELEMENTS.div_ceil(columns.len().max(16));
    any_of_pieces(pairs.len() + sizes.len(), grain, |piece| {
        let ((first, edge), (end, _)) = (row_at(piece.start), row_at(piece.end));
        for graph in &graphs {
            // SAFETY: passed on to the caller; the pieces' rows are disjoint.
            vectorised(
                #[inline(always)]
                || unsafe { graph.sum_rows(first..end, edge) },
            );
        }
        false
    });
    true
}

/// One strip of the columns.
struct Graph<'a, T> {
    task: &'a Task<'a>,
    pairs: &'a [u64],
    neighbours: &'a [u32],
    sizes: &'a [u32],
    strip: &'a Strip<'a>,
    rows: PlainRows<T>,
}

/// Each method needs what [`sum_plain_rows`] does, and its rows to be this thread's alone.
#[allow(clippy::missing_safety_doc)]
impl<T: Arithmetic> Graph<'_, T> {
    /// `edge` is the first of their edges.
    #[inline(always)]
    unsafe fn sum_rows(&self, rows: Range<usize>, mut edge: usize) {
        for row in rows {
            let edges = edge..edge + self.sizes[row] as usize;
            edge = edges.end;
            // SAFETY: passed on to the caller.
            unsafe {
                if edges.len() > MAX_LEAVES * LEAF_LEN {
                    fold_groups::<T>(self.task, &self.pairs[edges], self.strip);
                    continue;
                }
                let mut column = self.sum_blocks::<64>(row, &edges, 0);
                column = self.sum_blocks::<16>(row, &edges, column);
                column = self.sum_blocks::<4>(row, &edges, column);
                self.sum_blocks::<1>(row, &edges, column);
            }
        }
    }

    /// Writes blocks of `N` columns from `column` on, and returns where it stopped.
    #[inline(always)]
    unsafe fn sum_blocks<const N: usize>(
        &self,
        row: usize,
        edges: &Range<usize>,
        mut column: usize,
    ) -> usize {
        while column + N <= self.strip.len() {
            // SAFETY: the strip has these columns.
            unsafe {
                let mut sums = match edges.len() {
                    0 => [T::Sum::ZERO; N],
                    1..=LEAF_LEN => self.leaf(edges.clone(), column),
                    _ => vectorised(
                        #[inline(always)]
                        || self.tree(edges.clone(), column),
                    ),
                };
                if matches!(self.task.fold, Fold::Mean(_)) && !edges.is_empty() {
                    sums.iter_mut().for_each(|sum| *sum = T::Sum::mean((*sum).into(), edges.len()));
                }
                T::narrow_all(&sums, &mut *self.strip.target::<[T; N]>(row, column));
            }
            column += N;
        }
        column
    }

    /// A finished pair of subtrees is combined at once, as a binary counter carries.
    #[inline(always)]
    unsafe fn tree<const N: usize>(&self, edges: Range<usize>, column: usize) -> [T::Sum; N] {
        let (mut subtrees, mut depth) = ([[T::Sum::ZERO; N]; MAX_LEAVES.ilog2() as usize + 1], 0);
        for (number, start) in edges.clone().step_by(LEAF_LEN).enumerate() {
            let end = edges.end.min(start + LEAF_LEN);
            // SAFETY: passed on to the caller.
            let mut sums: [T::Sum; N] = unsafe { self.leaf(start..end, column) };
            let carries = if end == edges.end { depth } else { number.trailing_ones() as usize };
            for left in subtrees[depth - carries..depth].iter().rev() {
                sums.iter_mut().zip(left).for_each(|(sum, left)| *sum = left.plus(*sum));
            }
            depth -= carries;
            (subtrees[depth], depth) = (sums, depth + 1);
        }
        subtrees[0]
    }

    #[inline(always)]
    unsafe fn leaf<const N: usize>(&self, edges: Range<usize>, column: usize) -> [T::Sum; N] {
        let (mut values, mut sums) = ([T::Sum::ZERO; N], [T::Sum::IDENTITY; N]);
        let rows = self.rows.starting_at(column);
        let later = self.neighbours.get(edges.start + AHEAD..edges.end + AHEAD);
        let (pairs, own) = (&self.pairs[edges.clone()], &self.neighbours[edges]);
        for ((pair, neighbour), later) in pairs.iter().zip(own).zip(later.unwrap_or(own)) {
            for line in (0..size_of::<[T; N]>()).step_by(LINE_BYTES) {
                prefetch_line(rows.row(*later as usize).wrapping_byte_add(line).cast());
            }
            // SAFETY: the edge has a weight, if any does, and its neighbour these columns.
            let weight = unsafe {
                T::widen_all(&*rows.row(*neighbour as usize).cast::<[T; N]>(), &mut values);
                rows.weight(position_of(*pair))
            };
            sums.iter_mut().zip(&values).for_each(|(sum, it)| *sum = sum.plus(weight.times(*it)));
        }
        sums
    }
}
