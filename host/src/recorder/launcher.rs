//! The recorder of a call on a GPU, to which kernels can be added.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use gatherix_kernels::catalog::Kernel;

use super::recording::Recorder;
use crate::error::{Operator, Result};
use crate::runtime::queue::Properties;
use crate::runtime::{Launch, Layout, RawView, Step};

pub(crate) struct Launcher<'r, 'a> {
    recorder: &'r mut Recorder<'a>,
    pub(crate) device: &'a Properties,
}

impl<'a> Recorder<'a> {
    /// `None` on the CPU.
    ///
    /// # Safety
    ///
    /// The launcher may be given only problems whose shapes have been checked, and whose views have
    /// been declared with [`read`](Self::read) and [`write`](Self::write).
    pub(crate) unsafe fn launcher(&mut self) -> Option<Launcher<'_, 'a>> {
        Some(Launcher { device: self.stream.queue()?.properties(), recorder: self })
    }

    /// Records a problem for whichever device the stream is on.
    ///
    /// # Safety
    ///
    /// As for [`launcher`](Self::launcher).
    pub(crate) unsafe fn dispatch(
        &mut self,
        gpu: impl FnOnce(&mut Launcher<'_, 'a>) -> Result<()>,
        cpu: impl FnOnce() -> Result<()> + 'a,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        match unsafe { self.launcher() } {
            Some(mut launcher) => return gpu(&mut launcher),
            None => self.on_host(cpu),
        }
        Ok(())
    }
}

impl<'a> Launcher<'_, 'a> {
    pub(crate) fn launch<P: Pod>(
        &mut self,
        kernel: Kernel<P>,
        blocks: u64,
        params: &P,
    ) -> Result<()> {
        self.recorder.work.push(Step::Launch(Launch::new(kernel, blocks, params)?));
        Ok(())
    }

    /// Says that no later step of the call can find a bad index.
    pub(crate) fn end_checks(&mut self) {
        self.recorder.checks = Some(self.recorder.work.len());
    }

    pub(crate) fn operator(&self) -> Operator {
        self.recorder.operator
    }

    /// A temporary of so many bytes.
    pub(crate) fn bytes(&mut self, bytes: usize) -> Result<RawView<'a>> {
        Ok(self.temporary(Layout::list(bytes, 1)?))
    }

    /// The address of a temporary that starts out as zeros.
    pub(crate) fn zeroed(&mut self, bytes: usize) -> Result<u64> {
        let view = self.bytes(bytes)?;
        self.clear(&view);
        Ok(view.address.bits())
    }

    /// See [`Recorder::scope`].
    pub(crate) fn scope(
        &mut self,
        steps: impl FnOnce(&mut Launcher<'_, 'a>) -> Result<()>,
    ) -> Result<()> {
        let device = self.device;
        self.recorder.scope(|recorder| steps(&mut Launcher { recorder, device }))
    }
}

impl<'a> Deref for Launcher<'_, 'a> {
    type Target = Recorder<'a>;

    fn deref(&self) -> &Recorder<'a> {
        self.recorder
    }
}

impl DerefMut for Launcher<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.recorder
    }
}
