//! The columns and the edge transform of a problem, as kernels take them.

use bytemuck::Zeroable;
use gatherix_kernels::catalog::{Family, Kernel};
use gatherix_kernels::params::{
    self, Divisor, EdgeTransform, NumberKind, Operands, Strides, TransformKind, Width,
};

use super::tuning;
use crate::problem::{Columns, Factors, Reduce, Transform};
use crate::runtime::{Address, RawView};

/// The widest kernel of `family` that `columns` allow, and the elements in each of its vectors.
pub(super) fn widest_kernel<P>(
    family: &Family<NumberKind, P>,
    kind: NumberKind,
    columns: &Columns,
) -> (Kernel<P>, usize) {
    match family.vectorized(kind) {
        Some(kernel) if widest_vector(columns, kind.bytes()) == Width::WIDEST => {
            (kernel, 16 / kind.bytes())
        }
        _ => (family.of(kind), 1),
    }
}

/// The widest vector of adjacent columns, each of `unit` bytes, that source and target both allow.
pub(super) fn widest_vector(columns: &Columns, unit: usize) -> Width {
    let of_source = vector_of(columns, unit, columns.source, |it| it.source);
    of_source.min(vector_of(columns, unit, columns.target, |it| it.target))
}

/// Whether the rows suit the kernels in which a thread takes a vector's worth of single elements.
pub(super) fn are_unaligned_rows(columns: &Columns, kind: NumberKind) -> bool {
    let unit = kind.bytes();
    let strides = columns.axes[0].strides;
    columns.axes.len() == 1
        && [strides.source, strides.target, strides.weights] == [unit as i64, unit as i64, 0]
        && kind.is_float()
        && widest_vector(columns, unit) < Width::WIDEST
        && tuning::wants_several_elements(columns.len() * unit)
}

/// The same for the one operand that starts at `start`, and whose strides `own` picks.
fn vector_of(columns: &Columns, unit: usize, start: Address, own: fn(Strides) -> i64) -> Width {
    let inner = columns.axes[0];
    let run_bytes = if own(inner.strides) == unit as i64 { inner.extent * unit } else { unit };
    let outer = columns.axes[1..].iter().map(|axis| axis.strides).chain([columns.row_strides]);
    Width::dividing(outer.map(|it| own(it) as u64).chain([run_bytes as u64, start.bits()]))
}

/// An operand's start if there is one, what picks its strides, and the size of an element.
pub(super) type Operand = (Option<Address>, fn(Strides) -> i64, usize);

/// Whether the source comes in the widest vectors of `kind`, and the `others` have the same columns
/// side by side and aligned.
pub(super) fn all_have_vectors<const N: usize>(
    columns: &Columns,
    kind: NumberKind,
    others: [Operand; N],
) -> bool {
    let fits = |(start, own, unit): Operand| {
        start.is_none_or(|start| {
            own(columns.axes[0].strides) == unit as i64
                && vector_of(columns, unit, start, own) == Width::WIDEST
        })
    };
    fits((Some(columns.source), |it| it.source, kind.bytes())) && others.into_iter().all(fits)
}

/// The operands, with their columns taken `per_vector` at a time.
pub(super) fn operands(
    columns: &Columns,
    per_vector: usize,
    factors: Option<&Factors>,
) -> Operands {
    let mut axes = columns.axes.clone();
    axes[0].extent /= per_vector;
    axes[0].strides = axes[0].strides.times(per_vector);
    if axes[0].extent == 1 && axes.len() > 1 {
        axes.remove(0);
    }
    let (inner, outer) = (&axes[..axes.len() - 1], axes[axes.len() - 1]);
    let bits = |address: Option<Address>| address.map_or(0, |address| address.bits() as i64);
    let mut operands = Operands {
        start: Strides {
            source: bits(Some(columns.source)),
            target: bits(Some(columns.target)),
            scale: bits(columns.scale),
            aux: bits(columns.aux),
            weights: bits(columns.weights),
        },
        row_strides: columns.row_strides,
        outer_strides: outer.strides,
        vectors: Divisor::new((columns.len() / per_vector) as u64),
        scale_stride: columns.axes[0].strides.scale,
        aux_stride: columns.axes[0].strides.aux,
        weight_stride: columns.axes[0].strides.weights,
        alpha: factors.map_or(0, |factors| factors.alpha),
        inner_rank: inner.len() as u32,
        ..Operands::zeroed()
    };
    for (to, axis) in operands.inner_axes.iter_mut().zip(inner) {
        *to =
            params::ColumnAxis { extent: Divisor::new(axis.extent as u64), strides: axis.strides };
    }
    operands
}

/// [`operands`] for a kernel that finishes the groups of `reduce`.
pub(super) fn finishing(columns: &Columns, per_vector: usize, reduce: &Reduce) -> Operands {
    let accumulate = reduce.accumulates().into();
    Operands { accumulate, ..operands(columns, per_vector, reduce.fold.factors()) }
}

/// For the rows of `kind` in `columns`. A kernel that takes only one transform gets weights as
/// that.
pub(super) fn edge_transform(
    transform: &Transform,
    kind: NumberKind,
    columns: &Columns,
) -> EdgeTransform {
    let has_wide_weights = transform.has_wide_weights(kind).into();
    let (kind, list, stride) = match columns.weights {
        Some(weights) if transform.kind == TransformKind::NONE => {
            let varies = columns.axes.iter().any(|axis| axis.strides.weights != 0);
            let kind = if varies { TransformKind::COLUMN_WEIGHTS } else { TransformKind::WEIGHT };
            (kind, weights, columns.row_strides.weights)
        }
        _ => (
            transform.kind,
            transform.operand.address,
            transform.operand.layout.byte_stride(0) as i64,
        ),
    };
    EdgeTransform { kind, list: list.bits(), stride, has_wide_weights }
}

/// The transform of a list of `weights`, one for each edge, for rows of `kind`.
pub(super) fn edge_weights(weights: &RawView, kind: NumberKind) -> EdgeTransform {
    EdgeTransform {
        kind: TransformKind::WEIGHT,
        list: weights.address.bits(),
        stride: weights.layout.byte_stride(0) as i64,
        has_wide_weights: (weights.layout.element_bytes() != kind.bytes()).into(),
    }
}
