//! Seeded property tests of the reduce engine against the model of the summation order.

use gatherix::*;

use crate::support::case::{Case, with};
use crate::support::model::{self, Bad, Choice, LEAF, ordered_sum};
use crate::support::numbers::Summable;
use crate::support::random::{self, Index, Operand, Strides};
use crate::support::{On, assert_same, tests};

/// Runs the generic `$case` with every type that can be summed.
macro_rules! for_each_number {
    ($case:ident, $on:expr, $cases:expr) => {
        for seed in (random::seed() << 32..).step_by(6).take($cases) {
            $case::<f16>(Case::new($on, seed))?;
            $case::<bf16>(Case::new($on, seed + 1))?;
            $case::<f32>(Case::new($on, seed + 2))?;
            $case::<f64>(Case::new($on, seed + 3))?;
            $case::<i32>(Case::new($on, seed + 4))?;
            $case::<i64>(Case::new($on, seed + 5))?;
        }
    };
}

tests! {
    ALL: [
        index_add_matches_the_model,
        index_add_gradients_match_the_model,
        gather_gradients_match_the_model,
        index_copy_and_its_gradients_match_the_model,
        groups_at_every_boundary,
        a_row_depends_on_its_own_entries_alone,
        a_true_unique_hint_changes_no_bit,
        a_false_unique_hint_strays_nowhere,
        any_order_is_exact_for_whole_numbers,
    ]
    CPU_AND_GPU: [
        groups_at_the_third_level_of_joins,
    ]
    GPU: [
        a_thousand_runs_beside_a_competing_stream_agree,
    ]
}

fn index_add_matches_the_model(on: &On) -> Result<()> {
    for_each_number!(index_add_case, on, 50);
    Ok(())
}

fn index_add_gradients_match_the_model(on: &On) -> Result<()> {
    for_each_number!(index_add_gradients_case, on, 15);
    Ok(())
}

fn gather_gradients_match_the_model(on: &On) -> Result<()> {
    for_each_number!(gather_gradient_case, on, 30);
    Ok(())
}

fn index_copy_and_its_gradients_match_the_model(on: &On) -> Result<()> {
    for_each_number!(index_copy_gradients_case, on, 10);
    for seed in (random::seed() << 32..).step_by(4).take(30) {
        index_copy_case::<u8>(Case::new(on, seed))?;
        index_copy_case::<f16>(Case::new(on, seed + 1))?;
        index_copy_case::<u64>(Case::new(on, seed + 2))?;
        index_copy_case::<[f32; 3]>(Case::new(on, seed + 3))?;
    }
    Ok(())
}

/// Group lengths on both sides of a leaf, a batch of partial sums, a tile and a join.
fn groups_at_every_boundary(on: &On) -> Result<()> {
    let around = |length: usize| [length - 1, length, length + 1];
    let short = [2, 4, LEAF, 2 * LEAF, 3 * LEAF, 256, 16 * LEAF, 1024].map(around).concat();
    check_groups::<f32>(on, &short, 1)?;
    check_groups::<f32>(on, &short, 4 * 37)?;
    check_groups::<f16>(on, &short, 24)?;
    check_groups::<bf16>(on, &short, 3)?;
    check_groups::<f64>(on, &short, 2)?;
    let long = [48 * LEAF, 256 * LEAF, 257 * LEAF, 512 * LEAF].map(around).concat();
    check_groups::<f32>(on, &long, 1)?;
    check_groups::<f64>(on, &[70_000, 5], 2)
}

fn groups_at_the_third_level_of_joins(on: &On) -> Result<()> {
    let length = 256 * 256 * LEAF;
    check_groups::<f32>(on, &[length - 1, 7, length, length + 1, 2 * length + 300 * LEAF], 1)
}

/// Sums groups of these `lengths`, shuffled together, in rows of `width`.
fn check_groups<T: Summable>(on: &On, lengths: &[usize], width: usize) -> Result<()> {
    let mut case = Case::new(on, random::seed());
    let mut index: Vec<i32> =
        (0..).zip(lengths).flat_map(|(row, &length)| vec![row; length]).collect();
    case.rng.shuffle(&mut index);
    let choices: Vec<Choice> = index.iter().map(|&row| Ok(Some(row as usize))).collect();
    let grad: Vec<T> = (0..index.len() * width).map(|_| T::draw(&mut case.rng)).collect();
    let expected = sums(&[lengths.len(), width], 0, &choices, &grad);
    let (grad, index) = (on.tensor(&grad, &[index.len(), width]), on.list(&index));
    let result = index_select_backward(on, &grad, 0, &index, lengths.len(), ScatterOptions::new())?;
    assert_same(&result.to_vec(on)?, &expected, (std::any::type_name::<T>(), width));
    Ok(())
}

fn a_row_depends_on_its_own_entries_alone(on: &On) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(random::seed());
    let own: Vec<f32> = (0..1500).map(|_| f32::draw(&mut rng)).collect();
    let expected = ordered_sum(&own, f32::plus).unwrap();
    assert_ne!(expected, own.iter().sum::<f32>(), "these values do not show the order");
    for (others, rows) in [(0, 8), (1, 8), (77, 9), (3000, 8), (9000, 70_000)] {
        let mut index: Vec<i32> = (0..others).map(|_| (rng.i32(1..rows) + 5) % rows).collect();
        index.extend(vec![5; own.len()]);
        rng.shuffle(&mut index);
        let mut next_own = own.iter();
        let value = |row: &i32| if *row == 5 { *next_own.next().unwrap() } else { rng.f32() };
        let grad = on.list(&index.iter().map(value).collect::<Vec<_>>());
        let result = index_select_backward(
            on,
            &grad,
            0,
            &on.list(&index),
            rows as usize,
            ScatterOptions::new(),
        )?;
        assert_same(&result.to_vec(on)?[5..6], &[expected], others);
    }
    Ok(())
}

fn a_true_unique_hint_changes_no_bit(on: &On) -> Result<()> {
    let mut case = Case::new(on, random::seed());
    for (len, width) in [(5, 3), (900, 8), (5000, 16)] {
        // Those past the last row are skipped.
        let mut index: Vec<i64> = (0..len as i64).map(|row| row * 2).collect();
        case.rng.shuffle(&mut index);
        let (source, index) =
            (case.numbers::<f16>(&[len, width], Strides::Contiguous), on.list(&index));
        let old = case.numbers::<f16>(&[len, width], Strides::Contiguous).values();
        let [plain, hinted] = [false, true].map(|unique| {
            let mut target = on.tensor(&old, &[len, width]);
            let options = AddOptions::new().bounds(Bounds::Fill).alpha(0.3).unique(unique);
            index_add(on, &mut target, 0, &index, source.view(), options)?;
            target.to_vec(on)
        });
        assert_same(&hinted?, &plain?, len);
    }
    Ok(())
}

/// The emulator and memcheck watch the accesses; row 0 is named by no entry.
fn a_false_unique_hint_strays_nowhere(on: &On) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(random::seed());
    for (len, change) in [(20, 2), (33, 100), (3000, 2), (9000, 40), (20_000, 3000)] {
        let mut row = 1;
        let mut next = |_| {
            row = if rng.u32(..change) == 0 { rng.i32(1..4) } else { row };
            row
        };
        let index = on.list(&(0..len).map(&mut next).collect::<Vec<_>>());
        let (mut target, source) =
            (on.tensor(&[7; 16], &[4, 4]), Tensor::<i32>::zeros(on, &[len, 4])?);
        index_add(on, &mut target, 0, &index, &source, AddOptions::new().unique(true))?;
        index_copy(on, &mut target, 0, &index, &source, ScatterOptions::new().unique(true))?;
        assert_eq!(target.to_vec(on)?[..4], [7; 4]);
    }
    Ok(())
}

fn any_order_is_exact_for_whole_numbers(on: &On) -> Result<()> {
    fn check<T: Summable + From<i16>>(mut case: Case) -> Result<()> {
        let shape = [case.extent(40), case.rng.choice([1, 2, 9]).unwrap()];
        let (dim, count) =
            (case.rng.usize(..2), case.rng.choice([0, 7, 1024, 1025, 3000]).unwrap());
        let (index, choices) = case.index(count, shape[dim]);
        let whole = |rng: &mut fastrand::Rng| T::from(rng.i16(-99..99));
        let source =
            Operand::with(case.on, &mut case.rng, &with(&shape, dim, count), Strides::Any, whole);
        let mut target = Operand::with(case.on, &mut case.rng, &shape, Strides::Distinct, whole);
        let mut expected = target.values();
        model::scatter(&mut expected, &shape, dim, &choices, &source.values(), |old, _, terms| {
            *old =
                T::narrow(terms.iter().fold(old.widen(), |sum, term| T::plus(sum, term.widen())));
        });
        let options = AddOptions::new().bounds(case.bounds).deterministic(false);
        let call =
            index_add(case.on, target.view_mut(), dim as isize, &index, source.view(), options);
        case.check(call, &target, &expected, model::first_bad(&choices))
    }
    for seed in (random::seed() << 32..).step_by(4).take(20) {
        check::<f32>(Case::new(on, seed))?;
        check::<f64>(Case::new(on, seed + 1))?;
        check::<i32>(Case::new(on, seed + 2))?;
        check::<i64>(Case::new(on, seed + 3))?;
    }
    Ok(())
}

fn a_thousand_runs_beside_a_competing_stream_agree(on: &On) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(random::seed());
    let (len, rows, other) = (200_000, 1000, on.another_stream());
    let index: Vec<i64> = (0..len).map(|_| (rows as f64).powf(rng.f64()) as i64 - 1).collect();
    let choices: Vec<Choice> = index.iter().map(|&row| Ok(Some(row as usize))).collect();
    let grad: Vec<f32> = (0..len * 8).map(|_| f32::draw(&mut rng)).collect();
    let expected = sums(&[rows, 8], 0, &choices, &grad);
    let (grad, index) = (on.tensor(&grad, &[len, 8]), on.list(&index));
    for run in 0..1000 {
        index_select_backward(&other, &grad, 0, &index, rows << (run % 12), ScatterOptions::new())?;
        let result = index_select_backward(on, &grad, 0, &index, rows, ScatterOptions::new())?;
        assert_same(&result.to_vec(on)?, &expected, run);
    }
    other.synchronize()
}

fn sum_of<T: Summable>(terms: &[T]) -> Option<T::Accumulator> {
    ordered_sum(&terms.iter().map(|term| term.widen()).collect::<Vec<_>>(), T::plus)
}

/// The gradient of a gather from a table of `shape`.
fn sums<T: Summable>(shape: &[usize], dim: usize, choices: &[Choice], grad: &[T]) -> Vec<T> {
    let mut result = vec![T::zeroed(); shape.iter().product()];
    model::scatter(&mut result, shape, dim, choices, grad, |sum, _, terms| {
        *sum = sum_of(terms).map_or(T::zeroed(), T::narrow);
    });
    result
}

/// A target's shape, a dimension, and an index along it, bare or planned.
struct Setting {
    shape: Vec<usize>,
    dim: usize,
    bare: Index,
    plan: Option<IndexPlan>,
    choices: Vec<Choice>,
}

impl Setting {
    fn new(case: &mut Case) -> Self {
        let shape = case.shape(1000);
        let dim = case.rng.usize(..shape.len());
        let count = case.count(&shape, dim);
        let (bare, choices) = case.index(count, shape[dim]);
        let options = PlanOptions::new().bounds(case.bounds);
        let plan =
            (case.rng.u8(..3) == 0).then(|| IndexPlan::new(case.on, &bare, shape[dim], options));
        // A GPU hands a bad plan out all the same, and its use must report the error again.
        let _ = case.on.synchronize();
        Self { shape, dim, bare, plan: plan.and_then(Result::ok), choices }
    }

    fn index(&self) -> Indices<'_> {
        self.plan.as_ref().map_or((&self.bare).into(), Indices::from)
    }

    fn source_shape(&self) -> Vec<usize> {
        with(&self.shape, self.dim, self.choices.len())
    }

    fn bad(&self) -> Option<Bad> {
        model::first_bad(&self.choices)
    }
}

struct Factors<T: Summable> {
    alpha: Option<T::Accumulator>,
    scale: Option<(Operand<T>, Vec<T>)>,
}

impl<T: Summable> Factors<T> {
    fn new(case: &mut Case, shape: &[usize]) -> Self {
        let alpha = case.rng.bool().then(|| T::draw(&mut case.rng).widen());
        let scale = case.rng.bool().then(|| case.numbers(&shape[shape.len() - 1..], Strides::Any));
        Self {
            alpha,
            scale: scale
                .map(|scale| (scale.values(), scale))
                .map(|(values, scale)| (scale, values)),
        }
    }

    fn options(&self, bounds: Bounds) -> AddOptions<'_, T> {
        let options = AddOptions::new().bounds(bounds);
        let options = self.alpha.map_or(options, |alpha| options.alpha(alpha));
        self.scale.as_ref().map_or(options, |(scale, _)| options.scale(scale.view()))
    }

    fn times_alpha(&self, value: T::Accumulator) -> T::Accumulator {
        self.alpha.map_or(value, |alpha| T::times(alpha, value))
    }

    /// For the target's element `at`.
    fn apply(&self, at: usize, value: T::Accumulator) -> T::Accumulator {
        let scale = self.scale.as_ref().map(|(_, scale)| scale[at % scale.len()].widen());
        self.times_alpha(scale.map_or(value, |scale| T::times(scale, value)))
    }
}

/// Exactly `bytes`, full of noise, at an odd address.
fn workspace(case: &mut Case, bytes: usize) -> Operand<u8> {
    case.operand(&[bytes], Strides::Contiguous)
}

fn index_add_case<T: Summable>(mut case: Case) -> Result<()> {
    let it = Setting::new(&mut case);
    let source = case.numbers::<T>(&it.source_shape(), Strides::Any);
    let (mut target, factors) =
        (case.numbers::<T>(&it.shape, Strides::Distinct), Factors::new(&mut case, &it.shape));
    let mut expected = target.values();
    model::scatter(
        &mut expected,
        &it.shape,
        it.dim,
        &it.choices,
        &source.values(),
        |old, at, terms| {
            *old = sum_of(terms)
                .map_or(*old, |sum| T::narrow(T::plus(old.widen(), factors.apply(at, sum))));
        },
    );
    let (on, dim, options) = (case.on, it.dim as isize, factors.options(case.bounds));
    let call = if dim == 0 && case.rng.bool() {
        sparse_scatter_add(on, target.view_mut(), it.index(), source.view(), None, options)
    } else {
        let bytes =
            index_add_workspace(on, target.view(), dim, it.index(), source.view(), options)?;
        let mut scratch = workspace(&mut case, bytes);
        index_add_into(
            on,
            target.view_mut(),
            dim,
            it.index(),
            source.view(),
            Workspace::new(scratch.view_mut()),
            options,
        )
    };
    case.check(call, &target, &expected, it.bad())
}

fn index_add_gradients_case<T: Summable>(mut case: Case) -> Result<()> {
    let it = Setting::new(&mut case);
    let (grad, factors) =
        (case.numbers::<T>(&it.shape, Strides::Any), Factors::<T>::new(&mut case, &it.shape));
    let (on, dim, options) = (case.on, it.dim as isize, factors.options(case.bounds));
    let scaled = |(at, value): (usize, T)| T::narrow(factors.apply(at, value.widen()));
    let scaled: Vec<T> = grad.values().into_iter().enumerate().map(scaled).collect();
    let mut out = case.operand(&it.source_shape(), Strides::Distinct);
    let call = index_add_backward_into(
        on,
        grad.view(),
        dim,
        it.index(),
        out.view_mut(),
        Workspace::none(),
        options,
    );
    case.check(
        call,
        &out,
        &model::select(&scaled, &it.shape, it.dim, &it.choices, T::zeroed()),
        it.bad(),
    )?;

    let (last, zero) = (it.shape.len() - 1, T::zeroed().widen());
    let source = case.numbers::<T>(&it.source_shape(), Strides::Any);
    let present = model::select(&vec![1u8; scaled.len()], &it.shape, it.dim, &it.choices, 0);
    let chosen = model::select(&grad.values(), &it.shape, it.dim, &it.choices, T::zeroed());
    let product = |((a, b), present): ((T, T), u8)| {
        if present == 1 { T::times(a.widen(), b.widen()) } else { zero }
    };
    let products: Vec<_> =
        source.values().into_iter().zip(chosen).zip(present).map(product).collect();
    let width = it.source_shape()[last];
    let column = |at| {
        ordered_sum(&products.iter().skip(at).step_by(width).copied().collect::<Vec<_>>(), T::plus)
    };
    let mut totals: Vec<_> = (0..width).map(column).collect();
    if it.dim == last {
        let of_group = |group: Vec<usize>| {
            group.iter().map(|&at| totals[at].unwrap_or(zero)).collect::<Vec<_>>()
        };
        let groups = model::groups(&it.choices, it.shape[last]).into_iter().map(of_group);
        totals = groups
            .map(|terms| ordered_sum(&terms, T::plus).filter(|_| it.bad().is_none()))
            .collect();
    }
    let expected: Vec<_> =
        totals.iter().map(|total| total.map_or(zero, |sum| factors.times_alpha(sum))).collect();
    let mut out = case.operand(&it.shape[last..], Strides::Distinct);
    let bytes = index_add_scale_backward_workspace(
        on,
        grad.view(),
        dim,
        it.index(),
        source.view(),
        options,
    )?;
    let mut scratch = workspace(&mut case, bytes);
    let scratch = Workspace::new(scratch.view_mut());
    let call = index_add_scale_backward_into(
        on,
        grad.view(),
        dim,
        it.index(),
        source.view(),
        out.view_mut(),
        scratch,
        options,
    );
    case.check(call, &out, &expected, it.bad())
}

fn gather_gradient_case<T: Summable>(mut case: Case) -> Result<()> {
    let mut it = Setting::new(&mut case);
    let (on, dim, size) = (case.on, it.dim as isize, it.shape[it.dim]);
    let options = ScatterOptions::new().bounds(case.bounds);
    let grad = case.numbers::<T>(&it.source_shape(), Strides::Any);
    let mut out = case.operand(&it.shape, Strides::Distinct);
    let call = if dim == 0 && case.rng.bool() {
        let (index, col) = (case.index(it.choices.len(), it.choices.len()).0, it.bare.values());
        let choose =
            |(position, value)| model::choose_through(position, value, &col, size, case.bounds);
        it.choices = index.values().into_iter().enumerate().map(choose).collect();
        let bytes = padded_index_select_backward_workspace(
            on,
            grad.view(),
            &it.bare,
            &index,
            size,
            options,
        )?;
        let mut scratch = workspace(&mut case, bytes);
        let scratch = Workspace::new(scratch.view_mut());
        padded_index_select_backward_into(
            on,
            grad.view(),
            &it.bare,
            &index,
            size,
            out.view_mut(),
            scratch,
            options,
        )
    } else {
        let bytes =
            index_select_backward_workspace(on, grad.view(), dim, it.index(), size, options)?;
        let mut scratch = workspace(&mut case, bytes);
        let scratch = Workspace::new(scratch.view_mut());
        index_select_backward_into(
            on,
            grad.view(),
            dim,
            it.index(),
            size,
            out.view_mut(),
            scratch,
            options,
        )
    };
    case.check(call, &out, &sums(&it.shape, it.dim, &it.choices, &grad.values()), it.bad())
}

fn index_copy_case<T: Element>(mut case: Case) -> Result<()> {
    let it = Setting::new(&mut case);
    let source = case.operand::<T>(&it.source_shape(), Strides::Any);
    let mut target = case.operand::<T>(&it.shape, Strides::Distinct);
    let mut expected = target.values();
    model::scatter(
        &mut expected,
        &it.shape,
        it.dim,
        &it.choices,
        &source.values(),
        |old, _, terms| {
            *old = *terms.last().unwrap_or(old);
        },
    );
    let options = ScatterOptions::new().bounds(case.bounds);
    let call =
        index_copy(case.on, target.view_mut(), it.dim as isize, it.index(), source.view(), options);
    case.check(call, &target, &expected, it.bad())
}

fn index_copy_gradients_case<T: Summable>(mut case: Case) -> Result<()> {
    let it = Setting::new(&mut case);
    let (on, dim, options) = (case.on, it.dim as isize, ScatterOptions::new().bounds(case.bounds));
    let grad = case.numbers::<T>(&it.shape, Strides::Any);

    let mut winners = vec![Ok(None); it.choices.len()];
    for last in model::groups(&it.choices, it.shape[it.dim]).iter().filter_map(|group| group.last())
    {
        winners[*last] = it.bad().map_or(it.choices[*last], Err);
    }
    let mut out = case.operand(&it.source_shape(), Strides::Distinct);
    let mut scratch = workspace(
        &mut case,
        index_copy_backward_workspace(on, grad.view(), dim, it.index(), options)?,
    );
    let call = index_copy_backward_into(
        on,
        grad.view(),
        dim,
        it.index(),
        out.view_mut(),
        Workspace::new(scratch.view_mut()),
        options,
    );
    case.check(
        call,
        &out,
        &model::select(&grad.values(), &it.shape, it.dim, &winners, T::zeroed()),
        it.bad(),
    )?;

    let (mut expected, zeros) =
        (grad.values(), vec![T::zeroed(); it.source_shape().iter().product()]);
    model::scatter(&mut expected, &it.shape, it.dim, &it.choices, &zeros, |old, _, terms| {
        *old = *terms.last().unwrap_or(old);
    });
    let mut out = case.operand(&it.shape, Strides::Distinct);
    let mut scratch = workspace(
        &mut case,
        index_copy_target_backward_workspace(on, grad.view(), dim, it.index(), options)?,
    );
    let call = index_copy_target_backward_into(
        on,
        grad.view(),
        dim,
        it.index(),
        out.view_mut(),
        Workspace::new(scratch.view_mut()),
        options,
    );
    case.check(call, &out, &expected, it.bad())
}
