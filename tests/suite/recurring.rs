//! The calls that the Python package remembers, which are recorded once and then replayed.

use std::sync::atomic::{AtomicUsize, Ordering};

use gatherix::unstable::{
    Edges, Factors, Fold, IndexMap, Map, NumberKind, Observer, Operation, Operator, RawView,
    RecurringCalls, Reduce, Update, observed_by, raw_view,
};
use gatherix::*;

use crate::support::{On, assert_same, tests};

tests! {
    ALL: [
        a_call_that_keeps_coming_back_follows_its_operands,
    ]
}

/// As another library would lend the first `len` elements.
fn lent<T: Element>(tensor: &Tensor<T>, len: usize, is_output: bool) -> Result<RawView<'_>> {
    let data = tensor.view().as_ptr().cast_mut().cast();
    // SAFETY: the test waits for each call, and touches no tensor meanwhile.
    unsafe { raw_view(tensor.device(), data, (&[len], &[1]), size_of::<T>(), is_output) }
}

struct Counter(AtomicUsize);

impl Observer for Counter {
    fn checks_are_queued(&self) -> Result<()> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

/// Every third round changes one thing about the call, and the index has new contents in each.
fn a_call_that_keeps_coming_back_follows_its_operands(on: &On) -> Result<()> {
    let (most, rows, calls) = (1500, 60, RecurringCalls::of(on));
    let (mut index, ones) = (on.list(&vec![0i32; most]), on.list(&vec![1f32; most]));
    let targets = [(); 2].map(|()| on.list(&vec![0f32; rows]));
    let mut expected = [(); 2].map(|()| vec![0f32; rows]);
    let counter: &Counter = Box::leak(Box::new(Counter(0.into())));
    let observed = observed_by(Stream::clone(on), counter);
    let other = on.another_stream();
    for round in 0..rows {
        let changes = |thing: usize| round % 3 == 2 && round / 3 % 5 == thing;
        let (len, which) = (most - usize::from(changes(0)), usize::from(changes(1)));
        let (alpha, is_bad) = (if changes(2) { 2f32 } else { 1.0 }, round % 7 == 6);
        let stream = if changes(3) {
            &other
        } else if changes(4) {
            &observed
        } else {
            &**on
        };
        index.copy_from_slice(on, &vec![if is_bad { -1 } else { round as i32 }; most])?;
        on.synchronize()?;

        // SAFETY: as for `lent`.
        let entries = unsafe {
            TensorView::from_raw_parts(on.device(), index.view().as_ptr(), &[len], &[1])
        }?;
        let edges = Edges::onto(Map::Index(IndexMap::new(entries.into(), rows, Bounds::Error)?))?;
        let factors = Factors { alpha: alpha.to_bits().into(), ..Factors::one(NumberKind::F32) };
        let mut add =
            Reduce::new(lent(&ones, len, false)?.named("source"), 0, edges, Fold::Sum(factors));
        add.update = Update::Accumulate;
        let target = lent(&targets[which], rows, true)?.named("target");
        let outcome = add.run_recurring(&calls, stream, Operator(&"index_add"), target);

        assert_eq!(outcome.and_then(|()| stream.synchronize()).is_err(), is_bad, "round {round}");
        expected[which][round] = if is_bad { 0.0 } else { alpha * len as f32 };
        for (target, expected) in targets.iter().zip(&expected) {
            assert_same(&target.to_vec(on)?, expected, round);
        }
    }
    let observations = if on.device() == Device::Cpu { 0 } else { rows / 15 };
    assert_eq!(counter.0.load(Ordering::Relaxed), observations);
    Ok(())
}
