//! The one description of edges: a map to their sources, a map to their targets, and a transform.
//!
//! | | Source | Target |
//! |---|---|---|
//! | scatter | identity | index or plan |
//! | segments | identity | offsets |
//! | bags | index or plan | offsets |
//! | the gradient of bags | offsets | index or plan |
//! | a graph | one end of an edge list | its other end |

use gatherix_kernels::params::{NumberKind, TransformKind};

use super::index_map::IndexMap;
use super::offsets::Offsets;
use crate::error::{Result, ensure, error};
use crate::runtime::{Device, RawView};
use crate::tensor::{Bounds, End};

/// From an edge to a row.
#[derive(Clone, Copy, Hash)]
#[allow(clippy::large_enum_variant, reason = "a call has two, on its stack")]
pub enum Map<'a> {
    /// Each of so many edges has a row of its own.
    Identity(usize),
    Index(IndexMap<'a>),
    /// An edge's row is the group that it lies in.
    Offsets(Offsets<'a>),
    End(End<'a>),
}

impl<'a> Map<'a> {
    /// The number of edges.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Identity(len) => *len,
            Self::Index(map) => map.len(),
            Self::Offsets(offsets) => offsets.most,
            Self::End(end) => end.list.len,
        }
    }

    pub(crate) fn rows(&self) -> usize {
        match self {
            Self::Identity(len) => *len,
            Self::Index(map) => map.rows,
            Self::Offsets(offsets) => offsets.groups(),
            Self::End(end) => end.rows,
        }
    }

    pub(crate) fn index(&self) -> Option<&IndexMap<'a>> {
        if let Self::Index(map) = self { Some(map) } else { None }
    }

    pub(crate) fn offsets(&self) -> Option<&Offsets<'a>> {
        if let Self::Offsets(offsets) = self { Some(offsets) } else { None }
    }

    /// The same, but with an end as the index that it is.
    pub fn alone(self) -> Self {
        let Self::End(end) = self else { return self };
        let bare = IndexMap { index: end.keys(), col: None, rows: end.rows, bounds: Bounds::Fill };
        Self::Index(end.sorted.map_or(bare, |sorted| IndexMap::of_plan(sorted.plan())))
    }

    /// Of an end, only what is used is declared.
    pub(crate) fn memory(&self) -> impl Iterator<Item = &RawView<'a>> {
        let offsets = self.offsets().map(|offsets| offsets.list.memory());
        self.index().into_iter().flat_map(IndexMap::memory).chain(offsets)
    }

    /// Refuses a `view` that does not have the map's rows along `dim`.
    pub(crate) fn require_rows(&self, view: &RawView, dim: usize) -> Result<()> {
        let (name, shape, rows) = (view.name, view.shape(), self.rows());
        let own = shape[view.layout.dim(dim as isize)?];
        let (before, after) = match self {
            Self::Identity(_) => ("the index has", "entries"),
            Self::End(_) => ("the edges have", "nodes at that end"),
            _ => ("there are", "groups"),
        };
        ensure!(
            own == rows,
            Shape,
            "{before} {rows} {after}, but {name} has shape {shape:?}, with {own} along dim {dim}"
        );
        Ok(())
    }
}

/// Fewer than 2^32 edges, between fewer than 2^32 rows. Both maps have them all.
#[derive(Clone, Copy, Hash)]
pub struct Edges<'a> {
    pub(crate) source: Map<'a>,
    pub(crate) target: Map<'a>,
    pub transform: Transform<'a>,
}

impl<'a> Edges<'a> {
    /// The maps must be a row of the table above. Offsets must then cover an index that they go
    /// with.
    pub fn new(mut source: Map<'a>, mut target: Map<'a>) -> Result<Self> {
        ensure!(source.len() == target.len(), Shape, "the maps differ in their number of edges");
        match (&mut source, &mut target) {
            (Map::Identity(_), Map::Offsets(_)) => {}
            (Map::Identity(_), Map::Index(map)) => map.check_sortable()?,
            (Map::Index(map), Map::Offsets(offsets)) | (Map::Offsets(offsets), Map::Index(map)) => {
                ensure!(map.col.is_none(), Argument, "bags have no padding");
                map.check_sortable()?;
                offsets.must_cover = true;
            }
            (Map::End(from), Map::End(to)) if from.is_target != to.is_target => {}
            _ => return Err(error!(Argument, "these maps cannot be combined")),
        }
        Ok(Self { source, target, transform: Transform::none() })
    }

    /// From a row for each edge to those that `target` names.
    pub fn onto(target: Map<'a>) -> Result<Self> {
        Self::new(Map::Identity(target.len()), target.alone())
    }

    /// The same edges and transform, the other way round.
    pub(crate) fn flipped(self) -> Self {
        Self { source: self.target, target: self.source, ..self }
    }

    /// The source's end and the target's, if these are a graph's edges.
    pub(crate) fn ends(&self) -> Option<[&End<'a>; 2]> {
        let (Map::End(source), Map::End(target)) = (&self.source, &self.target) else {
            return None;
        };
        Some([source, target])
    }

    /// The same, for a call that takes no other edges.
    pub(crate) fn graph_ends(&self) -> Result<[End<'a>; 2]> {
        let ends = self.ends().map(|ends| ends.map(|end| *end));
        ends.ok_or_else(|| error!(Argument, "the edges must be a graph's"))
    }

    pub(crate) fn memory(&self) -> impl Iterator<Item = &RawView<'a>> {
        self.source.memory().chain(self.target.memory())
    }
}

/// What becomes of an edge's source row before it is used.
#[derive(Clone, Copy, Hash)]
pub struct Transform<'a> {
    pub(crate) kind: TransformKind,
    /// That of its constructor, until the primitive puts what the devices need in its place.
    pub(crate) operand: RawView<'a>,
    /// The row is then multiplied by these.
    pub(crate) weights: Option<RawView<'a>>,
}

impl<'a> Transform<'a> {
    pub fn none() -> Self {
        Self::of(TransformKind::NONE, RawView::nothing(Device::Cpu))
    }

    fn of(kind: TransformKind, operand: RawView<'a>) -> Self {
        Self { kind, operand, weights: None }
    }

    /// The same, and then a multiplication. The weights have the first dimensions of a tensor with
    /// a row for each edge, and its type or its accumulator's.
    pub fn weighted(self, weights: Option<RawView<'a>>) -> Self {
        Self { weights, ..self }
    }

    /// It is divided by the number of edges that have this source: the gradient of a mean.
    pub fn divide_by_count() -> Self {
        Self { kind: TransformKind::DIVIDE_BY_COUNT, ..Self::none() }
    }

    /// An element becomes zero unless `arg` names the edge there: the gradient of a min or a max.
    pub fn mask_by_arg(arg: RawView<'a>) -> Self {
        Self::of(TransformKind::MASK_BY_ARG, arg)
    }

    /// It is multiplied by the `factors` of the source's other edges: the gradient of a product.
    pub fn other_factors(factors: RawView<'a>) -> Self {
        Self::of(TransformKind::OTHER_FACTORS, factors)
    }

    pub(crate) fn is_none(&self) -> bool {
        self.kind == TransformKind::NONE && self.weights.is_none()
    }

    /// Whether the weights are wider than rows of `kind`.
    pub(crate) fn has_wide_weights(&self, kind: NumberKind) -> bool {
        self.weights.is_some_and(|weights| weights.layout.element_bytes() != kind.bytes())
    }

    /// The operand, if it has columns.
    pub(crate) fn aux(&self) -> Option<&RawView<'a>> {
        use TransformKind as Kind;
        matches!(self.kind, Kind::MASK_BY_ARG | Kind::OTHER_FACTORS).then_some(&self.operand)
    }
}

/// The factors of `alpha * (scale * x)`, for an `x` of some `kind`.
#[derive(Clone, Copy, Hash)]
pub struct Factors<'a> {
    pub kind: NumberKind,
    /// The bits of an accumulator.
    pub alpha: u64,
    pub scale: Option<RawView<'a>>,
}

impl Factors<'_> {
    pub fn one(kind: NumberKind) -> Self {
        Self { kind, alpha: kind.accumulator().one(), scale: None }
    }

    pub(crate) fn change_nothing(&self) -> bool {
        self.alpha == self.kind.accumulator().one() && self.scale.is_none()
    }

    /// The same, with the scale broadcast to `shape`.
    pub(crate) fn broadcast_to(self, shape: &[usize]) -> Result<Self> {
        self.scale.iter().try_for_each(|scale| scale.require_element_bytes(self.kind.bytes()))?;
        let scale = self.scale.map(|scale| scale.derive(|layout| layout.broadcast_to(shape)));
        Ok(Self { scale: scale.transpose()?, ..self })
    }
}
