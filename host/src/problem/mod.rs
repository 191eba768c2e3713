//! What the primitives are asked to do, in terms that both devices share.

#![allow(missing_docs, reason = "only the Python binding sees these from outside")]

mod attention;
mod coalesced;
mod columns;
mod edges;
mod gather;
mod graph;
mod index_map;
mod locate;
mod offsets;
mod padding;
mod reduce;
mod softmax;
mod sort;
mod tables;

pub use attention::{Attention, AttentionGradient, Scoring};
pub use edges::{Edges, Factors, Map, Transform};
pub use gather::{Gather, ScaledGather, Sddmm};
pub use graph::{GcnWeights, ListEdges, Permute, Route, SortEdges, UnpermuteGradient};
pub use index_map::IndexMap;
pub use locate::{Coordinate, Locate};
pub use offsets::Offsets;
pub use reduce::{Fold, Hints, Reduce, Update};
pub use softmax::{Normalizers, Softmax};
pub use sort::Winners;
pub use tables::{BagDots, Bags, FetchBags, Optimizer, Pool, Table, Tables, TrainTables};

pub(crate) use attention::{Attend, Pass};
pub(crate) use coalesced::{Axis, Coalesced};
pub(crate) use columns::Columns;
pub(crate) use gather::{Dots, Spread};
pub(crate) use padding::Padding;
pub(crate) use reduce::SCALED_PRODUCT_BYTES;
pub(crate) use softmax::Normalize;
pub(crate) use sort::{Expand, Needs, Scan};
pub(crate) use tables::{Lookups, Training};
