//! The views that a call touches, and the checks on them.

use smallvec::SmallVec;

use crate::error::{Result, ensure};
use crate::runtime::{Access, RawView, Stream};

#[derive(Default)]
pub(super) struct Operands<'a>(SmallVec<[(RawView<'a>, Access); 4]>);

/// Whether both are parts of one argument, which a composition may write and read again.
fn is_same_argument(one: &RawView, other: &RawView) -> bool {
    (one.name, one.role) == (other.name, other.role)
}

impl<'a> Operands<'a> {
    pub(super) fn add(&mut self, view: &RawView<'a>, access: Access) {
        // Most calls begin with their whole output, which stands for its parts.
        let is_covered = self.0.first().is_some_and(|(first, first_access)| {
            let covers =
                || first.span().start <= view.span().start && view.span().end <= first.span().end;
            *first_access == Access::Write && is_same_argument(first, view) && covers()
        });
        if !is_covered {
            self.0.push((*view, access));
        }
    }

    /// All of them, and then any `workspace`.
    pub(super) fn and<'v>(
        &'v self,
        workspace: Option<&'v RawView<'v>>,
    ) -> impl Iterator<Item = (&'v RawView<'v>, Access)> + Clone {
        let workspace = workspace.map(|view| (view, Access::Write));
        self.0.iter().map(|(view, access)| (view, *access)).chain(workspace)
    }
}

/// Refuses an operand on another device, and an output that overlaps itself or another operand.
///
/// Only operands whose spans meet are compared, so thousands of separate ones cost a sort.
pub(super) fn check<'v>(
    stream: &Stream,
    operands: impl Iterator<Item = (&'v RawView<'v>, Access)>,
) -> Result<()> {
    let mut by_start = SmallVec::<[_; 8]>::new();
    for (view, access) in operands {
        let (name, shape, strides) = (view.name, view.shape(), view.layout.strides());
        stream.require_device(name, view.device)?;
        ensure!(
            access == Access::Read || !view.overlaps_itself(),
            Overlap,
            "{name} overlaps itself, with shape {shape:?} and strides {strides:?}"
        );
        by_start.push((view.span(), view, access == Access::Write));
    }
    by_start.sort_by_key(|(span, ..)| span.start);

    // The inputs, and the outputs, that may reach the operands which are still to come.
    let mut open: [SmallVec<[(u64, &RawView); 4]>; 2] = Default::default();
    for (span, view, is_output) in by_start {
        for others in &mut open[usize::from(!is_output)..] {
            others.retain(|(end, _)| *end > span.start);
            for (_, other) in others.iter().filter(|(_, other)| !is_same_argument(view, other)) {
                let [output, other] = if is_output { [view, other] } else { [other, view] };
                ensure!(
                    !output.overlaps(other),
                    Overlap,
                    "{} overlaps {}",
                    output.name,
                    other.name
                );
            }
        }
        open[usize::from(is_output)].push((span.end, view));
    }
    Ok(())
}
