//! Indices of any of the three index types.

use std::fmt;
use std::hash::{Hash, Hasher};

use gatherix_kernels::params::IndexKind;

use super::{Element, Plan, Tensor, TensorView};
use crate::error::{Result, ensure};
use crate::runtime::{Address, Name, RawView};

/// A type that an index can have: `i32`, `i64` or `u32`.
#[allow(private_bounds, reason = "it seals the trait")]
pub trait IndexElement: Element + Sealed {}

trait Sealed {
    const KIND: IndexKind;
}

macro_rules! index_elements {
    ($($element:ty => $kind:ident),+) => {$(
        impl IndexElement for $element {}

        impl Sealed for $element {
            const KIND: IndexKind = IndexKind::$kind;
        }
    )+};
}

index_elements!(i32 => I32, i64 => I64, u32 => U32);

/// A borrowed index of any [`IndexElement`]. Most operators take only one dimension.
///
/// Operators take anything that converts to one, such as `&Tensor<i64>`, a [`TensorView`] or an
/// [`&IndexPlan`](crate::IndexPlan), so this type needs naming only to mix them in one list.
#[derive(Clone, Copy)]
pub struct Indices<'a> {
    form: Form<'a>,
}

/// Of where the index lies, for the calls that are replayed. It is no part of the public API.
#[doc(hidden)]
impl Hash for Indices<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { form } = self;
        form.hash(state);
    }
}

#[derive(Clone, Copy, Hash)]
enum Form<'a> {
    Bare(RawView<'a>, IndexKind),
    Planned(Plan<'a>),
}

/// Where the entries of an index are; those of a plan are its keys.
#[derive(Clone, Copy)]
pub(crate) struct Entries {
    pub(crate) address: Address,
    /// In bytes.
    pub(crate) stride: isize,
    pub(crate) len: usize,
    pub(crate) kind: IndexKind,
}

impl Entries {
    /// How many must be read to see every value: a broadcast index may be endless.
    pub(crate) fn stored_len(&self) -> usize {
        if self.stride == 0 { self.len.min(1) } else { self.len }
    }
}

impl<'a> Indices<'a> {
    pub(crate) fn bare(view: RawView<'a>, kind: IndexKind) -> Self {
        assert_eq!(view.layout.element_bytes(), if kind == IndexKind::I64 { 8 } else { 4 });
        Self { form: Form::Bare(view, kind) }
    }

    pub(crate) fn planned(plan: Plan<'a>) -> Self {
        Self { form: Form::Planned(plan) }
    }

    pub(crate) fn plan(&self) -> Option<&Plan<'a>> {
        if let Form::Planned(plan) = &self.form { Some(plan) } else { None }
    }

    /// The entries, or all of their plan.
    pub(crate) fn memory(&self) -> &RawView<'a> {
        let (Form::Bare(memory, _) | Form::Planned(Plan { memory, .. })) = &self.form;
        memory
    }

    /// The same index in other `memory`, which for a plan must be a copy.
    pub(crate) fn moved_to<'m>(&self, memory: RawView<'m>) -> Indices<'m> {
        match self.form {
            Form::Bare(_, kind) => Indices::bare(memory, kind),
            Form::Planned(plan) => Indices::planned(Plan { memory, ..plan }),
        }
    }

    pub(crate) fn named(self, name: impl Into<Name>) -> Self {
        self.moved_to(self.memory().named(name))
    }

    pub(crate) fn len(&self) -> usize {
        self.plan().map_or_else(|| self.memory().layout.len(), |plan| plan.len)
    }

    /// The number of entries, or an error if the index is not one-dimensional.
    pub(crate) fn checked_len(&self) -> Result<usize> {
        let (name, shape) = (self.memory().name, self.memory().shape());
        ensure!(shape.len() == 1, Shape, "{name} must have one dimension, but has shape {shape:?}");
        Ok(self.len())
    }

    pub(crate) fn entries(&self) -> Entries {
        let (address, stride, kind) = match &self.form {
            Form::Bare(view, kind) => (view.address, view.layout.byte_stride(0), *kind),
            Form::Planned(plan) => (plan.keys(), size_of::<u32>() as isize, IndexKind::U32),
        };
        Entries { address, stride, len: self.len(), kind }
    }
}

impl fmt::Debug for Indices<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = [self.len()];
        f.debug_struct("Indices")
            .field("shape", &self.plan().map_or(self.memory().shape(), |_| &len))
            .field("device", &self.memory().device)
            .finish_non_exhaustive()
    }
}

impl<'a, I: IndexElement> From<TensorView<'a, I>> for Indices<'a> {
    fn from(view: TensorView<'a, I>) -> Self {
        Self::bare(view.input("index"), I::KIND)
    }
}

impl<'a, I: IndexElement> From<&TensorView<'a, I>> for Indices<'a> {
    fn from(view: &TensorView<'a, I>) -> Self {
        (*view).into()
    }
}

impl<'a, I: IndexElement> From<&'a Tensor<I>> for Indices<'a> {
    fn from(tensor: &'a Tensor<I>) -> Self {
        tensor.view().into()
    }
}

impl<'a> From<&Indices<'a>> for Indices<'a> {
    fn from(indices: &Indices<'a>) -> Self {
        *indices
    }
}
