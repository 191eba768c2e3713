//! Copies between views and the host's slices.

use super::owned::{layout_of, zeroed_vec};
use super::{Element, Layout, RawView, Tensor, TensorView, TensorViewMut};
use crate::engine::Operator;
use crate::error::{Result, named};
use crate::runtime::Stream;

impl<T: Element> TensorView<'_, T> {
    /// Copies the elements to the host, in row-major order.
    ///
    /// On a GPU this waits for `stream`, and returns a bad index that the stream has recorded.
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        named("to_vec", || {
            stream.require_device("the tensor", self.device())?;
            stream.require_no_capture()?;
            let mut data = zeroed_vec(self.len())?;
            match stream.gpu() {
                None => {
                    copy(stream, self.raw, TensorViewMut::from_slice(&mut data, self.shape())?)?
                }
                Some(gpu) if self.is_contiguous() => {
                    gpu.download(&self.raw, bytes_of_mut(&mut data))?
                }
                Some(gpu) => {
                    let layout = Layout::contiguous(self.shape(), size_of::<T>())?;
                    let mut packed = Tensor::<T>::for_output(stream, layout)?;
                    copy(stream, self.raw, packed.view_mut())?;
                    gpu.download(&packed.view().raw, bytes_of_mut(&mut data))?;
                }
            }
            Ok(data)
        })
    }
}

impl<T: Element> TensorViewMut<'_, T> {
    /// Overwrites the elements with `data`, in row-major order. On a GPU this waits for `stream`.
    pub fn copy_from_slice(&mut self, stream: &Stream, data: &[T]) -> Result<()> {
        named("copy_from_slice", || {
            stream.require_device("the tensor", self.device())?;
            stream.require_no_capture()?;
            let layout = layout_of(data, self.shape())?;
            if self.is_contiguous() {
                self.write_contiguous(stream, data)
            } else if stream.gpu().is_none() {
                copy(stream, RawView::on_cpu(data.as_ptr().cast_mut(), layout), self.view_mut())
            } else {
                let packed = Tensor::copy_of(stream, data, self.shape())?;
                copy(stream, packed.view().raw, self.view_mut())
            }
        })
    }

    /// The view must be contiguous, on the stream's device, and as long as `data`.
    pub(super) fn write_contiguous(&mut self, stream: &Stream, data: &[T]) -> Result<()> {
        debug_assert!(self.is_contiguous() && self.len() == data.len());
        let bytes: &[u8] = bytemuck::cast_slice(data);
        match stream.gpu() {
            Some(gpu) => gpu.upload(&self.raw, bytes)?,
            None if bytes.is_empty() => {}
            // SAFETY: the view is `bytes.len()` bytes of host memory that we may write.
            None => unsafe { self.raw.address.0.copy_from(bytes.as_ptr(), bytes.len()) },
        }
        Ok(())
    }
}

fn bytes_of_mut<T: Element>(data: &mut [T]) -> &mut [u8] {
    bytemuck::cast_slice_mut(data)
}

/// Copies between two layouts of one shape.
fn copy<T: Element>(stream: &Stream, from: RawView, to: TensorViewMut<T>) -> Result<()> {
    let zero = Tensor::<u32>::allocate(stream, Layout::contiguous(&[1], size_of::<u32>())?, true)?;
    Operator::Copy.copy(stream, from, &to.raw, zero.view().raw)
}
