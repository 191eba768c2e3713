//! The memory of a graph's plan: a snapshot of its edges, and those sorted by one end.

use gatherix_kernels::params::{IndexKind, LEAF};

use super::{Bounds, Indices, Plan};
use crate::error::{Result, ensure};
use crate::runtime::{Device, Layout, RawView};

/// The list of `len` elements that starts so many `words` into `memory`.
fn part<'a>(memory: &RawView<'a>, words: usize, len: usize, element_bytes: usize) -> RawView<'a> {
    let layout = Layout::list(len, element_bytes).expect("it is part of a larger layout");
    assert!(8 * words + layout.bytes() <= memory.layout.bytes());
    RawView { address: memory.address.offset(8 * words as isize), layout, ..*memory }
}

fn require_memory(memory: &RawView, layout: &Layout) -> Result<()> {
    let is_aligned = memory.device == Device::Cpu || memory.address.bits().is_multiple_of(16);
    ensure!(
        memory.require_like(layout).is_ok() && memory.layout.is_contiguous() && is_aligned,
        Shape,
        "this is not the memory of such an EdgePlan on {}; move a plan with its own `to`",
        memory.device
    );
    Ok(())
}

/// A status, each edge's target, and each edge's source. A skipped or bad edge has neither.
#[derive(Clone, Copy, Hash)]
pub struct EdgeList<'a> {
    pub(crate) memory: RawView<'a>,
    pub(crate) len: usize,
    pub(crate) bounds: Bounds,
}

impl<'a> EdgeList<'a> {
    /// No two lengths have the same layout.
    pub(crate) fn layout(len: usize) -> Result<Layout> {
        Plan::check_count(len, "edges")?;
        Layout::list(Plan::layout_of_keys(0)?.len() + len + 4, size_of::<u64>())
    }

    pub(crate) fn new(memory: RawView<'a>, len: usize, bounds: Bounds) -> Result<Self> {
        require_memory(&memory, &Self::layout(len)?).map(|()| Self { memory, len, bounds })
    }

    /// The status and the targets, which are laid out as a plan's keys are.
    pub(crate) fn head(&self, targets: usize) -> Plan<'a> {
        let words = Plan::layout_of_keys(self.len).map_or(0, |layout| layout.len());
        Plan::new(part(&self.memory, 0, words, size_of::<u64>()), self.len, targets, self.bounds)
    }

    /// A `u32` for each edge.
    pub(crate) fn keys(&self, of_targets: bool) -> RawView<'a> {
        let words = Plan::layout_of_keys(if of_targets { 0 } else { self.len });
        part(&self.memory, words.map_or(0, |layout| layout.len()), self.len, size_of::<u32>())
    }
}

/// One end of a list's edges.
#[derive(Clone, Copy, Hash)]
pub struct End<'a> {
    pub(crate) list: EdgeList<'a>,
    /// Which of the list's ends it is. In flipped edges that is not the one that it serves as.
    pub(crate) is_target: bool,
    pub(crate) rows: usize,
    /// The edges sorted by this end, if they have been.
    pub(crate) sorted: Option<Adjacency<'a>>,
}

impl<'a> End<'a> {
    /// To be read under [`Bounds::Fill`].
    pub(crate) fn keys(&self) -> Indices<'a> {
        Indices::bare(self.list.keys(self.is_target), IndexKind::U32)
    }

    pub(crate) fn layout_of_sorted(&self) -> Result<Layout> {
        Adjacency::layout(self.list.len, self.rows, self.list.memory.device)
    }

    /// The same end, whose sorted edges are, or are to be, in `memory`.
    pub(crate) fn sorted_in(self, memory: RawView<'a>) -> Result<(Self, Adjacency<'a>)> {
        require_memory(&memory, &Adjacency::layout(self.list.len, self.rows, memory.device)?)?;
        let sorted =
            Adjacency { memory, len: self.list.len, rows: self.rows, bounds: self.list.bounds };
        Ok((Self { sorted: Some(sorted), ..self }, sorted))
    }
}

/// Edges sorted by one end: a plan with the list's status, each sorted edge's neighbour and each
/// row's size. A GPU's also has a schedule's leaves and first-level nodes.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Adjacency<'a> {
    pub(crate) memory: RawView<'a>,
    pub(crate) len: usize,
    pub(crate) rows: usize,
    bounds: Bounds,
}

impl<'a> Adjacency<'a> {
    /// Room for the parts, rounded up to a formula that a traced program can follow.
    pub(crate) fn layout(len: usize, rows: usize, device: Device) -> Result<Layout> {
        Plan::check_count(len, "edges")?;
        Plan::check_count(rows, "nodes")?;
        let schedule = if device == Device::Cpu { 0 } else { 16 + len / 16 + 2 * rows };
        Layout::list(48 + 2 * len + rows / 2 + schedule, size_of::<u64>())
    }

    pub(crate) fn plan(&self) -> Plan<'a> {
        Plan::new(self.parts()[0], self.len, self.rows, self.bounds)
    }

    /// The stretches of [`LEAF`] edges.
    pub(crate) fn stretches(&self) -> usize {
        self.len.div_ceil(LEAF as usize)
    }

    pub(crate) fn neighbours(&self) -> RawView<'a> {
        self.parts()[1]
    }

    pub(crate) fn sizes(&self) -> RawView<'a> {
        self.parts()[2]
    }

    /// The plan, the neighbours, the sizes, the leaves and the nodes, each aligned to 16 bytes.
    pub(crate) fn parts(&self) -> [RawView<'a>; 5] {
        let plan = Plan::layout(self.len).map_or(0, |layout| layout.len());
        let listed = |count| if self.memory.device == Device::Cpu { 0 } else { count };
        let (leaves, nodes) = (listed(self.stretches() + self.rows), listed(self.stretches()));
        let mut words = 0;
        [(plan, 8), (self.len, 4), (self.rows, 4), (leaves, 16), (nodes, 16)].map(|(len, bytes)| {
            let view = part(&self.memory, words, len, bytes);
            words += 2 * (len * bytes).div_ceil(16);
            view
        })
    }
}
