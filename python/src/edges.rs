//! Maps and edge transforms, as the Python side passes them.

use gatherix::unstable::{self, End, IndexMap, Offsets, borrow_end, borrow_plan};
use gatherix::{Bounds, Device, Indices};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::fault::{Result, raise};
use crate::operand::Operand;
use crate::streams::has_side_streams;

/// The kinds of map are these, then offsets, and then the two ends of edges under each of these.
const POLICIES: [Bounds; 4] = [Bounds::Error, Bounds::Wrap, Bounds::Clamp, Bounds::Fill];

const OFFSETS: usize = POLICIES.len();

pub fn policy(number: usize) -> Result<Bounds> {
    let Some(bounds) = POLICIES.get(number) else {
        raise!(PyValueError, "there is no bounds policy {number}")
    };
    Ok(*bounds)
}

/// Lets the current stream use a plan's memory from here on.
fn acquire(memory: &Operand) -> Result<()> {
    static ACQUIRE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if memory.device != Device::Cpu && has_side_streams() {
        ACQUIRE
            .import(memory.py(), "gatherix._streams", "acquire_plan")?
            .call1((&memory.tensor,))?;
    }
    Ok(())
}

/// The Python class of this name.
#[derive(FromPyObject)]
pub struct Map<'py> {
    pub entries: Operand<'py>,
    pub size: usize,
    kind: usize,
    pub plan: Option<Operand<'py>>,
    col: Option<Operand<'py>>,
}

impl Map<'_> {
    pub fn bounds(&self) -> Result<Bounds> {
        policy(self.kind.checked_sub(OFFSETS + 1).map_or(self.kind, |it| it / 2))
    }

    /// The index, or its plan.
    pub fn indices(&self) -> Result<Indices<'_>> {
        let Some(plan) = &self.plan else { return self.entries.indices("index") };
        acquire(plan)?;
        let len = self.entries.shape.iter().product();
        // SAFETY: `gatherix.IndexPlan` passes what `index_plan` gave it, and tracing a copy of
        // that.
        Ok(unsafe { borrow_plan(plan.view()?, len, self.size, self.bounds()?) }?)
    }

    pub fn end(&self) -> Result<End<'_>> {
        let (Some(kind), Some(nodes)) = (self.kind.checked_sub(OFFSETS + 1), &self.col) else {
            raise!(PyValueError, "the map is not an end of edges")
        };
        if nodes.shape[..] != [self.size] {
            raise!(
                PyValueError,
                "the edges have {:?} nodes at that end, but there are {}",
                nodes.shape,
                self.size
            );
        }
        [&self.entries].into_iter().chain(&self.plan).try_for_each(acquire)?;
        let sorted = self.plan.as_ref().map(|plan| plan.input("edges")).transpose()?;
        // SAFETY: `gatherix.EdgePlan` passes what it was given for so many nodes, and tracing a
        // copy.
        Ok(unsafe {
            borrow_end(
                (self.entries.input("edges")?, sorted),
                kind % 2 == 1,
                self.size,
                self.bounds()?,
            )
        }?)
    }

    pub fn index(&self) -> Result<IndexMap<'_>> {
        if self.kind > OFFSETS
            && let unstable::Map::Index(map) = self.map()?.alone()
        {
            return Ok(map);
        }
        let (index, bounds) = (self.indices()?, self.bounds()?);
        Ok(match &self.col {
            Some(col) => IndexMap::padded(index, col.indices("col")?, self.size, bounds)?,
            None => IndexMap::new(index, self.size, bounds)?,
        })
    }

    /// An index without a plan, which errors call `name`.
    pub fn bare(&self, name: &'static str) -> Result<IndexMap<'_>> {
        Ok(IndexMap::new(
            unstable::named(self.entries.indices(name)?, name),
            self.size,
            self.bounds()?,
        )?)
    }

    /// Such an index, or offsets.
    pub fn named(&self, name: &'static str) -> Result<unstable::Map<'_>> {
        if self.kind < OFFSETS { self.bare(name).map(unstable::Map::Index) } else { self.map() }
    }

    pub fn map(&self) -> Result<unstable::Map<'_>> {
        Ok(match self.kind {
            ..OFFSETS => unstable::Map::Index(self.index()?),
            OFFSETS => {
                unstable::Map::Offsets(Offsets::among(self.entries.indices("offsets")?, self.size)?)
            }
            _ => unstable::Map::End(self.end()?),
        })
    }
}

/// The name of an edge transform, and its operand if it has one.
#[derive(FromPyObject)]
pub struct Transform<'py>(Bound<'py, PyAny>, Option<Operand<'py>>);

impl Transform<'_> {
    /// For the rows of `table`.
    pub fn of(&self, table: &Operand) -> Result<unstable::Transform<'_>> {
        use unstable::Transform;
        Ok(match (self.0.extract()?, &self.1) {
            ("none", _) => Transform::none(),
            ("divide", _) => Transform::divide_by_count(),
            ("mask", Some(arg)) => Transform::mask_by_arg(arg.input("arg")?),
            ("cofactors", Some(it)) => Transform::other_factors(it.input_like("source", table)?),
            (name, _) => raise!(PyValueError, "there is no transform {name:?}"),
        })
    }
}

/// The map to the sources, unless each edge has its own, and that to the targets.
#[derive(FromPyObject)]
pub struct Edges<'py>(Option<Map<'py>>, Map<'py>);

impl Edges<'_> {
    pub fn edges(&self) -> Result<unstable::Edges<'_>> {
        let targets = self.1.map()?;
        Ok(match &self.0 {
            Some(sources) => unstable::Edges::new(sources.map()?, targets)?,
            None => unstable::Edges::onto(targets)?,
        })
    }
}
