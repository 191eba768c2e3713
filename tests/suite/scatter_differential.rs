//! Seeded property tests of the scatters and gradients: any shape, strides, types and policy.

use gatherix::*;

use crate::support::case::{Case, for_each_number, with};
use crate::support::model::{self, Bad, Choice, ordered_sum, sum_of, sums};
use crate::support::numbers::Summable;
use crate::support::random::{self, Index, Operand, Strides};
use crate::support::{On, tests};

tests! {
    ALL: [
        index_add_matches_the_model,
        index_add_gradients_match_the_model,
        gather_gradients_match_the_model,
        index_copy_and_its_gradients_match_the_model,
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

    /// What `index_copy` does.
    fn copy<T: Copy>(&self, target: &mut [T], source: &[T]) {
        model::scatter(target, &self.shape, self.dim, &self.choices, source, |old, _, terms| {
            *old = *terms.last().unwrap_or(old);
        });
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
        let mut scratch = case.scratch(bytes);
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
    let mut scratch = case.scratch(bytes);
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
        let mut scratch = case.scratch(bytes);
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
        let mut scratch = case.scratch(bytes);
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
    it.copy(&mut expected, &source.values());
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
    let mut scratch =
        case.scratch(index_copy_backward_workspace(on, grad.view(), dim, it.index(), options)?);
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
    it.copy(&mut expected, &zeros);
    let mut out = case.operand(&it.shape, Strides::Distinct);
    let mut scratch = case.scratch(index_copy_target_backward_workspace(
        on,
        grad.view(),
        dim,
        it.index(),
        options,
    )?);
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
