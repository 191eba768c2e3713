//! Views without their element type, as the primitives see them.

use std::hash::{Hash, Hasher};
use std::{fmt, ops::Range, sync::Arc};

use super::layout::{Derived, Layout};
use super::lent::Lent;
use crate::error::{Result, ensure};
use crate::runtime::allocation::Allocation;
use crate::runtime::device::Device;

/// An address on any device. Only the CPU path follows one.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Address(pub(crate) *mut u8);

// SAFETY: an address alone gives no access; views add the lifetime and the exclusivity.
unsafe impl Send for Address {}
// SAFETY: as for `Send`.
unsafe impl Sync for Address {}

impl Address {
    pub(crate) fn on_gpu(address: u64) -> Self {
        Self(std::ptr::without_provenance_mut(address as usize))
    }

    pub(crate) fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_offset(bytes))
    }

    pub(crate) fn bits(self) -> u64 {
        self.0.addr() as u64
    }
}

/// What errors call an operand: `index`, or with a number `indices[3]`.
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Name(pub &'static str, pub Option<usize>);

impl From<&'static str> for Name {
    fn from(text: &'static str) -> Self {
        Self(text, None)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)?;
        self.1.map_or(Ok(()), |number| write!(f, "[{number}]"))
    }
}

/// Where a view comes from, and so whether it may be written.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Role {
    Input,
    /// From a mutable borrow.
    Output,
    /// From the workspace.
    Temporary,
}

/// Elements somewhere, which whoever holds it may read for `'a`.
#[derive(Clone, Copy)]
pub struct RawView<'a> {
    /// The element whose coordinates are all 0.
    pub(crate) address: Address,
    pub(crate) layout: Layout,
    pub(crate) device: Device,
    /// The GPU memory that gatherix owns behind the view, if it owns any.
    pub(crate) allocation: Option<&'a Arc<Allocation>>,
    pub(crate) name: Name,
    pub(crate) role: Role,
}

impl Hash for RawView<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { address, layout, device, allocation, name, role } = self;
        (address, layout, device, allocation.map(Arc::as_ptr), name, role).hash(state);
    }
}

impl RawView<'_> {
    pub(crate) fn at(address: Address, device: Device, layout: Layout) -> Self {
        Self { address, layout, device, allocation: None, name: "".into(), role: Role::Input }
    }

    /// A view of memory that gatherix does not own, whose elements are aligned to `align` bytes.
    pub(crate) fn foreign(
        device: Device,
        data: *mut u8,
        align: usize,
        layout: Layout,
    ) -> Result<Self> {
        if layout.bytes() > 0 {
            ensure!(!data.is_null(), Shape, "the address is null");
            let is_aligned = data.addr().is_multiple_of(align);
            ensure!(is_aligned, Shape, "address {data:p} is not a multiple of {align}");
        }
        Ok(Self::at(Address(data), device, layout))
    }

    /// A view of no bytes.
    pub(crate) fn nothing(device: Device) -> Self {
        Self::at(Address::on_gpu(0), device, Layout::NO_BYTES)
    }

    /// The same view, as errors are to call it.
    pub fn named(self, name: impl Into<Name>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Refuses a view that does not have the shape and the element size of `expected`.
    pub(crate) fn require_like(&self, expected: &Layout) -> Result<()> {
        let (name, shape, wanted) = (self.name, self.shape(), expected.shape());
        ensure!(
            shape == wanted,
            Shape,
            "{name} has shape {shape:?}, but the result has {wanted:?}"
        );
        self.require_element_bytes(expected.element_bytes())
    }

    pub(crate) fn require_element_bytes(&self, wanted: usize) -> Result<()> {
        let (name, bytes) = (self.name, self.layout.element_bytes());
        ensure!(bytes == wanted, Argument, "{name} has elements of {bytes} bytes, not {wanted}");
        Ok(())
    }

    pub(crate) fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The view of the same memory whose layout is `change` of this one's.
    pub(crate) fn derive(self, change: impl FnOnce(Layout) -> Result<Derived>) -> Result<Self> {
        let (layout, elements) = change(self.layout)?;
        let address = self.address.offset(elements * layout.element_bytes() as isize);
        Ok(Self { address, layout, ..self })
    }

    /// From the view's lowest byte to just past its highest.
    pub(crate) fn span(&self) -> Range<u64> {
        if self.layout.bytes() == 0 {
            return 0..0;
        }
        let (low, high) = self.layout.reach();
        let at = |element| self.address.offset(element * self.layout.element_bytes() as isize);
        at(low).bits()..at(high + 1).bits()
    }
}

impl<'a> RawView<'a> {
    pub(crate) fn on_cpu<T>(data: *mut T, layout: Layout) -> Self {
        Self::at(Address(data.cast()), Device::Cpu, layout)
    }

    pub(crate) fn lent(lent: &Lent, device: Device, layout: Layout) -> Self {
        Self::at(Address(std::ptr::with_exposed_provenance_mut(lent.address)), device, layout)
    }

    pub(crate) fn on_gpu(allocation: &'a Arc<Allocation>, layout: Layout) -> Self {
        let view = Self::at(Address::on_gpu(allocation.address()), allocation.device(), layout);
        Self { allocation: Some(allocation), ..view }
    }
}
