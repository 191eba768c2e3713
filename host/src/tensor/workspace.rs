//! Scratch memory that the caller lends to an operator.

use super::TensorViewMut;
use crate::error::Result;
use crate::runtime::Stream;

/// Scratch memory for an `_into` operator, whose `_workspace` function gives the size.
///
/// Today's gathers need none, so [`Workspace::none`] serves them; a call that needs none keeps
/// working without one in later releases.
#[derive(Debug, Default)]
pub struct Workspace<'a> {
    bytes: Option<TensorViewMut<'a, u8>>,
}

impl<'a> Workspace<'a> {
    /// No scratch memory.
    pub fn none() -> Self {
        Self::default()
    }

    /// Lends `bytes`, which must be contiguous and on the operator's device. Their contents do not
    /// matter, and may be overwritten.
    pub fn new(bytes: impl Into<TensorViewMut<'a, u8>>) -> Self {
        Self { bytes: Some(bytes.into()) }
    }

    pub(crate) fn check(&self, stream: &Stream) -> Result<()> {
        let Some(bytes) = &self.bytes else { return Ok(()) };
        stream.require_device("the workspace", bytes.device())?;
        bytes.raw.layout.require_contiguous()
    }
}
