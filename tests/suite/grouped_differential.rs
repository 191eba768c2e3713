//! Seeded property tests of `index_reduce`, `segment_reduce`, `embedding_bag` and their gradients.

use std::ops::Div;

use fastrand::Rng;
use gatherix::Reduction::{Max, Mean, Min, Prod, Sum};
use gatherix::*;

use crate::support::case::{Case, for_each_number, with};
use crate::support::grouped::Model;
use crate::support::model::{self, Bad, Choice, LEAF, ordered_sum};
use crate::support::numbers::Summable;
use crate::support::random::{self, Index, Operand, Strides};
use crate::support::{On, assert_same, tests};

tests! {
    ALL: [
        index_reduce_matches_the_model,
        segment_reduce_matches_the_model,
        embedding_bag_matches_the_model,
        source_gradients_match_the_model,
        bag_gradients_match_the_model,
        all_three_give_the_same_bits_at_every_boundary,
    ]
}

trait Real: Summable<Accumulator: Div<Output = Self::Accumulator>> + Float {}

impl<T: Summable<Accumulator: Div<Output = T::Accumulator>> + Float> Real for T {}

macro_rules! for_each_float {
    ($case:ident, $on:expr, $cases:expr) => {
        for seed in (random::seed() << 32..).step_by(4).take($cases) {
            $case::<f16>(Case::new($on, seed))?;
            $case::<bf16>(Case::new($on, seed + 1))?;
            $case::<f32>(Case::new($on, seed + 2))?;
            $case::<f64>(Case::new($on, seed + 3))?;
        }
    };
}

fn index_reduce_matches_the_model(on: &On) -> Result<()> {
    for_each_number!(index_reduce_case, on, 30);
    Ok(())
}

fn segment_reduce_matches_the_model(on: &On) -> Result<()> {
    for_each_number!(segment_reduce_case, on, 20);
    Ok(())
}

fn embedding_bag_matches_the_model(on: &On) -> Result<()> {
    for_each_number!(embedding_bag_case, on, 30);
    Ok(())
}

fn source_gradients_match_the_model(on: &On) -> Result<()> {
    for_each_float!(source_gradient_case, on, 40);
    Ok(())
}

fn bag_gradients_match_the_model(on: &On) -> Result<()> {
    for_each_float!(bag_gradient_case, on, 30);
    Ok(())
}

/// Values that show the order of a sum or a product, or that tie.
fn draw<T: Summable>(rng: &mut Rng, how: Reduction) -> T {
    let sign = if rng.bool() { 1.0 } else { -1.0 };
    match (how, rng.u16(..400)) {
        (Prod, 0..8) | (Min | Max, 0..60) => {
            T::narrow(T::times(T::near(sign).widen(), T::zeroed().widen()))
        }
        (Prod, _) => T::near(sign * (rng.f64() - 0.5).exp2()),
        (Min | Max, 60) => T::near(f64::NAN),
        (Min | Max, 61..64) => T::near(sign * f64::INFINITY),
        (Min | Max, 64..300) => T::near(sign * f64::from(rng.u8(1..4))),
        _ => T::draw(rng),
    }
}

fn values<T: Summable>(case: &mut Case, shape: &[usize], how: Reduction) -> Operand<T> {
    Operand::with(case.on, &mut case.rng, shape, Strides::Any, |rng| draw(rng, how))
}

fn widened<T: Summable>(values: &[T]) -> Vec<T::Accumulator> {
    values.iter().map(|value| value.widen()).collect()
}

fn any_reduction(case: &mut Case) -> Reduction {
    case.rng.choice([Sum, Mean, Min, Max, Prod]).unwrap()
}

/// Often with whole 16-byte vectors in its rows.
fn shape_and_dim(case: &mut Case, only_rows: bool) -> (Vec<usize>, usize) {
    if case.rng.u8(..3) == 0 {
        return (vec![case.extent(40), 8 * case.rng.usize(1..12)], 0);
    }
    let shape = case.shape(1000);
    let dim = if only_rows { 0 } else { case.rng.usize(..shape.len()) };
    (shape, dim)
}

/// An index, bare or planned.
struct Chosen {
    bare: Index,
    plan: Option<IndexPlan>,
    choices: Vec<Choice>,
}

impl Chosen {
    fn new(case: &mut Case, count: usize, size: usize) -> Self {
        let ((bare, choices), options) =
            (case.index(count, size), PlanOptions::new().bounds(case.bounds));
        let plan = (case.rng.u8(..3) == 0).then(|| IndexPlan::new(case.on, &bare, size, options));
        let _ = case.on.synchronize();
        Self { bare, plan: plan.and_then(Result::ok), choices }
    }

    fn index(&self) -> Indices<'_> {
        self.plan.as_ref().map_or((&self.bare).into(), Indices::from)
    }
}

/// Offsets of `size` segments within `len` entries, and each entry's segment.
fn segments(case: &mut Case, len: usize, size: usize, cover: bool) -> (Index, Vec<Choice>) {
    let crowded = case.rng.usize(..=len);
    let mut cut = |_| if case.rng.u8(..3) == 0 { crowded } else { case.rng.usize(..=len) } as i64;
    let mut offsets: Vec<i64> = (0..=size).map(&mut cut).collect();
    offsets.sort_unstable();
    if cover {
        (offsets[0], offsets[size]) = (0, len as i64);
    }
    let segment =
        |entry| Ok(offsets.windows(2).position(|ends| (ends[0]..ends[1]).contains(&entry)));
    (Index::holding(case.on, &mut case.rng, &offsets), (0..len as i64).map(segment).collect())
}

/// Calls a reduction with or without `arg`, and checks all that it writes.
fn check_reduction<T: Summable>(
    case: &mut Case,
    (shape, how, bytes): (&[usize], Reduction, usize),
    (expected, winners): (Vec<T>, Vec<i64>),
    bad: Option<Bad>,
    run: impl FnOnce(TensorViewMut<T>, Option<TensorViewMut<i64>>, Workspace) -> Result<()>,
) -> Result<()> {
    let (mut out, mut scratch) = (case.operand(shape, Strides::Distinct), case.scratch(bytes));
    let wants_arg = matches!(how, Min | Max) && case.rng.u8(..4) != 0;
    let mut arg = wants_arg.then(|| case.operand::<i64>(shape, Strides::Distinct));
    let call = run(
        out.view_mut(),
        arg.as_mut().map(Operand::view_mut),
        Workspace::new(scratch.view_mut()),
    );
    case.check_numbers(call, &out, &expected, bad)?;
    arg.map_or(Ok(()), |arg| case.check(Ok(()), &arg, &winners, None))
}

fn index_reduce_case<T: Summable>(mut case: Case) -> Result<()> {
    let ((shape, dim), how) = (shape_and_dim(&mut case, false), any_reduction(&mut case));
    let (on, size, count) = (case.on, shape[dim], case.count(&shape, dim));
    let (chosen, source) = (
        Chosen::new(&mut case, count, size),
        values::<T>(&mut case, &with(&shape, dim, count), how),
    );
    let expected =
        Model::new(&shape, dim, &chosen.choices, size).reduce::<T>(&widened(&source.values()), how);
    let (source, index, dim) = (source.view(), chosen.index(), dim as isize);
    let options = ScatterOptions::new().bounds(case.bounds);
    let bytes = index_reduce_workspace(on, source, dim, index, size, how, options)?;
    let bad = model::first_bad(&chosen.choices);
    check_reduction(&mut case, (&shape, how, bytes), expected, bad, |mut out, arg, scratch| {
        match arg {
            Some(mut arg) => index_reduce_with_arg_into(
                on, source, dim, index, size, how, &mut out, &mut arg, scratch, options,
            ),
            None => {
                index_reduce_into(on, source, dim, index, size, how, &mut out, scratch, options)
            }
        }
    })
}

fn segment_reduce_case<T: Summable>(mut case: Case) -> Result<()> {
    let ((shape, dim), how) = (shape_and_dim(&mut case, false), any_reduction(&mut case));
    let (on, count) = (case.on, case.count(&shape, dim));
    let (offsets, choices) = segments(&mut case, count, shape[dim], false);
    let source = values::<T>(&mut case, &with(&shape, dim, count), how);
    let expected =
        Model::new(&shape, dim, &choices, shape[dim]).reduce::<T>(&widened(&source.values()), how);
    let (source, options) = (source.view(), SegmentOptions::new().dim(dim as isize));
    let bytes = segment_reduce_workspace(on, source, &offsets, how, options)?;
    check_reduction(&mut case, (&shape, how, bytes), expected, None, |mut out, arg, scratch| {
        match arg {
            Some(mut arg) => segment_reduce_with_arg_into(
                on, source, &offsets, how, &mut out, &mut arg, scratch, options,
            ),
            None => segment_reduce_into(on, source, &offsets, how, &mut out, scratch, options),
        }
    })
}

struct Bags<T> {
    how: Reduction,
    table: Operand<T>,
    chosen: Chosen,
    offsets: Index,
    weights: Option<Operand<T>>,
    /// For each entry, its bag unless it is skipped or bad.
    bags: Vec<Choice>,
    result_shape: Vec<usize>,
    width: usize,
}

impl<T: Summable> Bags<T> {
    fn new(case: &mut Case) -> Self {
        let ((shape, _), how) = (
            shape_and_dim(case, true),
            case.rng.choice([Sum, Sum, Sum, Mean, Mean, Min, Max]).unwrap(),
        );
        let count = case.count(&shape, 0);
        let size = case.extent(30).max(count.min(1));
        let (chosen, (offsets, bags)) =
            (Chosen::new(case, count, shape[0]), segments(case, count, size, true));
        let unless_skipped = |(row, bag): (&Choice, Choice)| row.and_then(|row| Ok(row.and(bag?)));
        Self {
            how,
            table: values(case, &shape, how),
            weights: (how == Sum && case.rng.u8(..3) != 0).then(|| values(case, &[count], Sum)),
            bags: chosen.choices.iter().zip(bags).map(unless_skipped).collect(),
            result_shape: with(&shape, 0, size),
            width: shape[1..].iter().product(),
            chosen,
            offsets,
        }
    }

    fn options(&self, bounds: Bounds) -> BagOptions<'_, T> {
        let options = BagOptions::new().bounds(bounds);
        self.weights.as_ref().map_or(options, |weights| options.weights(weights.view()))
    }

    fn model(&self) -> Model {
        Model::new(&self.result_shape, 0, &self.bags, self.result_shape[0])
    }

    fn rows(&self) -> Vec<T> {
        model::select(
            &self.table.values(),
            &self.table.layout.shape,
            0,
            &self.chosen.choices,
            T::zeroed(),
        )
    }

    /// `terms` has a row for each entry.
    fn weighted(&self, terms: Vec<T::Accumulator>) -> Vec<T::Accumulator> {
        let Some(weights) = self.weights.as_ref().map(Operand::values) else { return terms };
        (0..terms.len()).map(|at| T::times(weights[at / self.width].widen(), terms[at])).collect()
    }
}

fn embedding_bag_case<T: Summable>(mut case: Case) -> Result<()> {
    let it = Bags::<T>::new(&mut case);
    let expected = it.model().reduce::<T>(&it.weighted(widened(&it.rows())), it.how);
    let (on, table, index, offsets, how) =
        (case.on, it.table.view(), it.chosen.index(), &it.offsets, it.how);
    let (options, bad) = (it.options(case.bounds), model::first_bad(&it.bags));
    let bytes = embedding_bag_workspace(on, table, index, offsets, how, options)?;
    check_reduction(
        &mut case,
        (&it.result_shape, how, bytes),
        expected,
        bad,
        |mut out, arg, scratch| match arg {
            Some(mut arg) => embedding_bag_with_arg_into(
                on, table, index, offsets, how, &mut out, &mut arg, scratch, options,
            ),
            None => embedding_bag_into(on, table, index, offsets, how, &mut out, scratch, options),
        },
    )
}

/// `values`, in any strides.
fn holding(case: &mut Case, shape: &[usize], values: &[i64]) -> Result<Operand<i64>> {
    let mut operand = case.operand(shape, Strides::Distinct);
    operand.view_mut().copy_from_slice(case.on, values).map(|()| operand)
}

fn saved<'a, T: Real>(
    how: Reduction,
    source: &'a Operand<T>,
    arg: &'a Operand<i64>,
) -> Saved<'a, T> {
    match how {
        Sum => Saved::Sum,
        Mean => Saved::Mean,
        Prod => Saved::Source(source.view()),
        _ => Saved::Arg(arg.view()),
    }
}

fn source_gradient_case<T: Real>(mut case: Case) -> Result<()> {
    let ((shape, dim), how) = (shape_and_dim(&mut case, false), any_reduction(&mut case));
    let (on, size, count) = (case.on, shape[dim], case.count(&shape, dim));
    let (chosen, (offsets, of_segments)) =
        (Chosen::new(&mut case, count, size), segments(&mut case, count, size, false));
    let by_index = case.rng.bool();
    let choices = if by_index { &chosen.choices } else { &of_segments };
    let (source, grad) = (
        values::<T>(&mut case, &with(&shape, dim, count), how),
        values::<T>(&mut case, &shape, Sum),
    );
    let model = Model::new(&shape, dim, choices, size);
    let arg = holding(&mut case, &shape, &model.reduce::<T>(&widened(&source.values()), how).1)?;
    let expected = model.spread(&source.values(), &grad.values(), how, Div::div);
    let expected: Vec<T> =
        expected.into_iter().map(|part| part.map_or(T::zeroed(), T::narrow)).collect();

    let mut out = case.operand(&source.layout.shape, Strides::Distinct);
    let (grad, dim, saved) = (grad.view(), dim as isize, saved(how, &source, &arg));
    let call = if by_index {
        let (index, options) = (chosen.index(), ScatterOptions::new().bounds(case.bounds));
        let mut scratch =
            case.scratch(index_reduce_backward_workspace(on, grad, dim, index, saved, options)?);
        let scratch = Workspace::new(scratch.view_mut());
        index_reduce_backward_into(on, grad, dim, index, saved, out.view_mut(), scratch, options)
    } else {
        let options = SegmentOptions::new().dim(dim);
        let mut scratch = case
            .scratch(segment_reduce_backward_workspace(on, grad, &offsets, count, saved, options)?);
        let scratch = Workspace::new(scratch.view_mut());
        segment_reduce_backward_into(
            on,
            grad,
            &offsets,
            count,
            saved,
            out.view_mut(),
            scratch,
            options,
        )
    };
    case.check_numbers(call, &out, &expected, model::first_bad(choices))
}

fn bag_gradient_case<T: Real>(mut case: Case) -> Result<()> {
    let it = Bags::<T>::new(&mut case);
    let (rows, shape, zero) = (it.rows(), &it.table.layout.shape, T::zeroed().widen());
    let grad = values::<T>(&mut case, &it.result_shape, Sum);
    let arg =
        holding(&mut case, &it.result_shape, &it.model().reduce::<T>(&widened(&rows), it.how).1)?;
    let parts = it.model().spread(&rows, &grad.values(), it.how, Div::div);
    let terms = it.weighted(parts.iter().map(|part| part.unwrap_or(zero)).collect());
    let (expected, _) = Model::new(shape, 0, &it.chosen.choices, shape[0]).reduce::<T>(&terms, Sum);

    let (on, index, offsets, size) = (case.on, it.chosen.index(), &it.offsets, shape[0]);
    let (options, bad, grad) = (it.options(case.bounds), model::first_bad(&it.bags), grad.view());
    let (saved, mut out) = (saved(it.how, &it.table, &arg), case.operand(shape, Strides::Distinct));
    let mut scratch = case
        .scratch(embedding_bag_backward_workspace(on, grad, index, offsets, size, saved, options)?);
    let workspace = Workspace::new(scratch.view_mut());
    let call = embedding_bag_backward_into(
        on,
        grad,
        index,
        offsets,
        size,
        saved,
        out.view_mut(),
        workspace,
        options,
    );
    case.check_numbers(call, &out, &expected, bad)?;

    match embedding_bag_sparse_backward(on, grad, index, offsets, size, saved, options) {
        Ok(sparse) => {
            let groups = model::groups(&it.chosen.choices, size);
            let used: Vec<i64> =
                (0..size as i64).filter(|row| !groups[*row as usize].is_empty()).collect();
            assert_eq!((sparse.rows.to_vec(on)?, bad), (used, None));
            let dense = index_select(on, out.view(), 0, &sparse.rows, GatherOptions::new())?;
            assert_same(&sparse.values.to_vec(on)?, &dense.to_vec(on)?, "the sparse gradient");
        }
        Err(error) => assert_eq!(Some(error.bad_index().map(Bad::from).ok_or(error)?), bad),
    }
    if it.how != Sum {
        return Ok(());
    }

    let dot = |entry: usize| {
        let product = |at: usize| Some(T::times(parts[at]?, rows[at].widen()));
        let products =
            (entry * it.width..).take(it.width).map(product).collect::<Option<Vec<_>>>()?;
        let chain = |first| products.iter().skip(first).step_by(32).copied().reduce(T::plus);
        let mut chains: Vec<_> = (0..32).filter_map(chain).collect();
        while chains.len() > 1 {
            chains = chains.chunks(2).filter_map(|pair| ordered_sum(pair, T::plus)).collect();
        }
        chains.pop()
    };
    let expected: Vec<T> =
        (0..it.bags.len()).map(|entry| dot(entry).map_or(T::zeroed(), T::narrow)).collect();
    let (table, mut out) = (it.table.view(), case.operand(&[it.bags.len()], Strides::Distinct));
    let mut scratch = case.scratch(embedding_bag_weights_backward_workspace(
        on, grad, table, index, offsets, options,
    )?);
    let workspace = Workspace::new(scratch.view_mut());
    let call = embedding_bag_weights_backward_into(
        on,
        grad,
        table,
        index,
        offsets,
        out.view_mut(),
        workspace,
        options,
    );
    case.check_numbers(call, &out, &expected, bad)
}

fn all_three_give_the_same_bits_at_every_boundary(on: &On) -> Result<()> {
    let around = |length: usize| [length - 1, length, length + 1];
    let short = [1, 8, LEAF, 2 * LEAF, 16 * LEAF].map(around).concat();
    same_bits::<f16>(on, &short, 8)?;
    same_bits::<bf16>(on, &short, 1)?;
    same_bits::<i32>(on, &short, 4)?;
    same_bits::<i64>(on, &short, 1)?;
    same_bits::<f64>(on, &short, 2)?;
    // Rows without vectors, of which a thread takes several elements.
    same_bits::<f16>(on, &short[..12], 67)?;
    same_bits::<bf16>(on, &short[..12], 259)?;
    same_bits::<f32>(on, &short[..12], 33)?;
    same_bits::<f64>(on, &short[..12], 17)?;
    same_bits::<f32>(on, &[256 * LEAF, 0, 257 * LEAF + 1], 1)
}

/// Groups of these `lengths`, in rows of `width`: shuffled, sorted, and as bags with skipped
/// entries.
fn same_bits<T: Summable>(on: &On, lengths: &[usize], width: usize) -> Result<()> {
    let mut case = Case::new(on, random::seed());
    let mut index: Vec<i64> =
        (0..).zip(lengths).flat_map(|(row, &length)| vec![row; length]).collect();
    case.rng.shuffle(&mut index);
    let choices: Vec<Choice> = index.iter().map(|&row| Ok(Some(row as usize))).collect();
    let groups: Vec<Vec<i64>> = model::groups(&choices, lengths.len())
        .into_iter()
        .map(|group| group.into_iter().map(|at| at as i64).collect())
        .collect();
    let with_gaps: Vec<Vec<i64>> =
        groups.iter().map(|group| group.chunks(5).collect::<Vec<_>>().join(&-1)).collect();
    let lists = |groups: &[Vec<i64>]| {
        let ends = (0..=groups.len()).map(|end| groups[..end].concat().len() as i64);
        (on.list(&groups.concat()), on.list(&ends.collect::<Vec<_>>()))
    };
    let ((order, offsets), (gappy, gappy_offsets)) = (lists(&groups), lists(&with_gaps));
    let (shape, size) = ([index.len(), width], lengths.len());

    for how in [Sum, Mean, Min, Max, Prod] {
        let source: Vec<T> = (0..index.len() * width).map(|_| draw(&mut case.rng, how)).collect();
        let (expected, winners) =
            Model::new(&shape, 0, &choices, size).reduce::<T>(&widened(&source), how);
        let (source, index, options) =
            (on.tensor(&source, &shape), on.list(&index), ScatterOptions::new());
        let sorted = index_select(on, &source, 0, &order, GatherOptions::new())?;
        let mut results = vec![
            index_reduce(on, &source, 0, &index, size, how, options)?,
            segment_reduce(on, &sorted, &offsets, how, SegmentOptions::new())?,
        ];
        if how != Prod {
            let skipping = BagOptions::new().bounds(Bounds::Fill);
            results.push(embedding_bag(on, &source, &order, &offsets, how, BagOptions::new())?);
            results.push(embedding_bag(on, &source, &gappy, &gappy_offsets, how, skipping)?);
        }
        let without_nan = |values: Vec<T>| -> Vec<T> {
            values
                .into_iter()
                .map(|value| if value.is_nan() { T::near(77.0) } else { value })
                .collect()
        };
        for (form, result) in results.iter().enumerate() {
            let case = (std::any::type_name::<T>(), how, form);
            assert_same(&without_nan(result.to_vec(on)?), &without_nan(expected.clone()), case);
        }
        if matches!(how, Min | Max) {
            let (_, arg) = index_reduce_with_arg(on, &source, 0, &index, size, how, options)?;
            assert_eq!(arg.to_vec(on)?, winners);
        }
    }
    Ok(())
}
