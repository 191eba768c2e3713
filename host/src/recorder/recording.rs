//! Records a call, and then checks and runs it.

use super::operands::{self, Operands};
use crate::error::{ErrorKind, Operator, Result, ensure};
use crate::runtime::{Access, Address, Layout, RawView, Role, Step, Stream, Work};
use crate::tensor::{Tensor, Workspace};

/// Every temporary starts on a cache line.
const ALIGNMENT: usize = 128;

/// One call, as its primitives describe it.
pub struct Recorder<'a> {
    pub(crate) stream: &'a Stream,
    pub(super) operator: Operator,
    pub(super) work: Work,
    /// The steps of `work` after which no index is checked, if the call says.
    pub(super) checks: Option<usize>,
    /// On the CPU they are the call. On a GPU they are uploads, which come before `work`.
    pub(super) tasks: Vec<Box<dyn FnOnce() -> Result<()> + 'a>>,
    pub(super) operands: Operands<'a>,
    /// The workspace's first aligned byte.
    start: Address,
    /// The bytes from there on that hold temporaries now, and the most that ever did.
    used: usize,
    peak: usize,
}

impl<'a> Recorder<'a> {
    /// The bytes of workspace that the call needs. Nothing runs.
    pub(crate) fn measure(
        stream: &'a Stream,
        operator: Operator,
        record: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<usize> {
        let mut recorder = Self::new(stream, operator, Address::on_gpu(0));
        record(&mut recorder).map(|()| recorder.workspace_bytes())
    }

    /// Runs the call. Without a `workspace`, one that has temporaries is recorded twice: to size
    /// them, and with their addresses.
    pub(crate) fn run(
        stream: &'a Stream,
        operator: Operator,
        workspace: Option<Workspace>,
        record: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        Self::complete(stream, operator, workspace, record, Self::submit)
    }

    /// Gives `finish` the checked call, and the part of the workspace that it uses, if any.
    pub(super) fn complete<R>(
        stream: &'a Stream,
        operator: Operator,
        workspace: Option<Workspace>,
        record: impl Fn(&mut Self) -> Result<()>,
        finish: impl FnOnce(Self, Option<&RawView>) -> Result<R>,
    ) -> Result<R> {
        let is_lent = workspace.is_some();
        let workspace = workspace.unwrap_or_default().into_view(stream)?;
        let mut recorder = Self::new(stream, operator, workspace.address);
        record(&mut recorder)?;
        let (given, needed) = (workspace.layout.len(), recorder.workspace_bytes());
        if given < needed && !is_lent {
            let mut memory = Tensor::allocate(stream, Layout::list(needed, 1)?, false)?;
            let workspace = Some(Workspace::new(&mut memory));
            return Self::complete(stream, operator, workspace, record, finish);
        }
        ensure!(given >= needed, Shape, "the workspace has {given} bytes, but {needed} are needed");
        let workspace = workspace.derive(|layout| layout.narrow(0, 0, needed))?;
        let workspace = (needed > 0).then_some(&workspace);
        operands::check(stream, recorder.operands.and(workspace))?;
        finish(recorder, workspace)
    }

    fn new(stream: &'a Stream, operator: Operator, workspace: Address) -> Self {
        let start =
            workspace.offset((workspace.bits().wrapping_neg() as usize % ALIGNMENT) as isize);
        let (work, tasks, operands) = Default::default();
        Self { stream, operator, work, checks: None, tasks, operands, start, used: 0, peak: 0 }
    }

    /// Enough wherever the workspace starts.
    fn workspace_bytes(&self) -> usize {
        if self.peak == 0 { 0 } else { self.peak.saturating_add(ALIGNMENT) }
    }

    /// Takes the work that follows the checks, if an observer waits for those.
    pub(super) fn take_unobserved(&mut self) -> Work {
        let checks = self.checks.filter(|_| self.stream.observer.is_some());
        self.work.drain(checks.unwrap_or(self.work.len())..).collect()
    }

    pub(super) fn submit(mut self, workspace: Option<&RawView>) -> Result<()> {
        let rest = self.take_unobserved();
        let operands = self.operands.and(workspace);
        if let (Some(gpu), false) = (self.stream.gpu(), self.tasks.is_empty()) {
            let (device, is_captured) =
                (gpu.device(), self.stream.is_capture() || gpu.is_being_captured()?);
            ensure!(
                !is_captured,
                Capture,
                "a graph cannot read an index on the CPU; put it on {device}"
            );
        }
        let run_tasks = || {
            // A GPU would report a bad index only later, so the CPU goes on too, and both leave the
            // same output.
            let mut outcome = Ok(());
            for task in self.tasks {
                match task() {
                    Err(error) if error.kind() != ErrorKind::Index => return Err(error),
                    result => outcome = outcome.and(result),
                }
            }
            outcome
        };
        if self.stream.gpu().is_none() {
            return run_tasks();
        }
        // SAFETY: launches touch only operands and temporaries, which have passed the checks.
        unsafe {
            let Some(observer) = self.stream.observer else {
                return self.stream.submit(self.work, operands, run_tasks);
            };
            self.stream.submit(self.work, operands.clone(), run_tasks)?;
            observer.checks_are_queued()?;
            self.stream.submit(rest, operands, || Ok(()))
        }
    }

    pub(crate) fn read(&mut self, view: &RawView<'a>) {
        if view.role != Role::Temporary {
            self.operands.add(view, Access::Read);
        }
    }

    pub(crate) fn write(&mut self, view: &RawView<'a>) {
        assert!(view.role != Role::Input, "{} may not be written", view.name);
        if view.role == Role::Output {
            self.operands.add(view, Access::Write);
        }
    }

    /// A piece of the workspace with the contiguous `layout`, and with any contents.
    pub(crate) fn temporary(&mut self, layout: Layout) -> RawView<'a> {
        assert!(layout.is_contiguous());
        let skip = self.used.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        if layout.bytes() > 0 {
            self.used = skip.saturating_add(layout.bytes());
            self.peak = self.peak.max(self.used);
        }
        let view = RawView::at(self.start.offset(skip as isize), self.stream.device(), layout);
        RawView { role: Role::Temporary, ..view }
    }

    /// Records `steps`, after which their temporaries are free for others.
    pub(crate) fn scope(&mut self, steps: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let used = self.used;
        steps(self).map(|()| self.used = used)
    }

    /// Sets the contiguous `view` to zeros.
    pub(crate) fn clear(&mut self, view: &RawView<'a>) {
        assert!(view.layout.is_contiguous());
        self.write(view);
        let (address, bytes) = (view.address, view.layout.bytes());
        match self.stream.gpu() {
            _ if bytes == 0 => {}
            Some(_) => self.work.push(Step::Clear(view.span())),
            None => self.on_host(move || {
                // SAFETY: the view is written by this call, and is that many bytes.
                unsafe { address.0.write_bytes(0, bytes) };
                Ok(())
            }),
        }
    }

    /// Adds a task that runs only if every operand is on the stream's device, no output overlaps
    /// anything, and the workspace holds every temporary.
    pub(crate) fn on_host(&mut self, task: impl FnOnce() -> Result<()> + 'a) {
        self.tasks.push(Box::new(task));
    }
}
