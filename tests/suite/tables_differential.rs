//! Many tables in one call, and their optimizers, against a model that works one element at a time.

use gatherix::*;
use gatherix_kernels::rounding::{BF16_DROPS, F16_DROPS, noise, stochastic};

use crate::support::case::Case;
use crate::support::model::{choose, ordered_sum};
use crate::support::numbers::Summable;
use crate::support::random::{self, Index, Operand, Strides};
use crate::support::{On, tests};

tests! {
    ALL: [
        lookups_and_steps_are_those_of_the_model,
    ]
}

const OPTIMIZERS: [Optimizer; 4] = [
    Optimizer::Sgd,
    Optimizer::Adagrad { eps: 1e-3 },
    Optimizer::RowWiseAdagrad { eps: 1e-3 },
    Optimizer::Adam { betas: [0.5, 0.75], eps: 1e-3 },
];

/// The model computes in `f64`, and rounds each result to the accumulator.
trait Trainable: Summable<Accumulator: Summable + Into<f64>> + Float + Into<f64> {
    const DROPS: u32 = 0;

    fn round(value: f64) -> f64 {
        Self::Accumulator::near(value).into()
    }

    fn sum(terms: impl Iterator<Item = f64>) -> Option<f64> {
        ordered_sum(&Vec::from_iter(terms), |a, b| Self::round(a + b))
    }

    /// Of a power of two of terms.
    fn pairwise(terms: &[f64]) -> f64 {
        match terms.split_at(terms.len() / 2) {
            ([], only) => only[0],
            (left, right) => Self::round(Self::pairwise(left) + Self::pairwise(right)),
        }
    }
}

impl Trainable for f16 {
    const DROPS: u32 = F16_DROPS;
}
impl Trainable for bf16 {
    const DROPS: u32 = BF16_DROPS;
}
impl Trainable for f32 {}
impl Trainable for f64 {}

fn floats<T: Element + Into<f64>>(operand: &Operand<T>) -> Vec<f64> {
    operand.values().into_iter().map(Into::into).collect()
}

fn elements<T: Summable>(values: &[f64]) -> Vec<T> {
    values.iter().map(|it| T::near(*it)).collect()
}

/// An entry that is not skipped.
struct Entry {
    position: usize,
    table: usize,
    sample: usize,
    row: usize,
}

struct Lookup<T: Trainable> {
    index: Index,
    offsets: Index,
    weights: Option<Operand<T::Accumulator>>,
    grad: Operand<T>,
    len: usize,
    /// Those of each bag.
    bags: Vec<Vec<Entry>>,
}

impl<T: Trainable> Lookup<T> {
    fn draw(case: &mut Case, shapes: &[[usize; 2]], is_mean: bool, strides: Strides) -> Self {
        let (batch, columns) = (case.extent(9), shapes.iter().map(|it| it[1]).sum());
        let (most, skew) =
            (case.rng.choice([1, 5, 200]).unwrap(), case.rng.choice([1, 9]).unwrap());
        let (mut values, mut ends, mut bags) = (vec![], vec![0], vec![]);
        for (table, sample) in (0..shapes.len() * batch).map(|bag| (bag / batch, bag % batch)) {
            let (rows, mut bag) = (shapes[table][0], vec![]);
            let is_huge = case.rng.usize(..12 * shapes.len() * batch) == 0;
            for _ in 0..if rows == 0 {
                0
            } else if is_huge {
                // The longer is more than one block sorts.
                case.rng.choice([1100, 4200]).unwrap()
            } else {
                case.rng.usize(..=most / shapes.len().isqrt())
            } {
                let strays =
                    matches!(case.bounds, Bounds::Clamp | Bounds::Fill) && case.rng.u8(..9) == 0;
                let value = if strays {
                    rows as i64
                } else {
                    (rows as f64 * case.rng.f64().powi(skew)) as i64
                };
                let (position, row) = (values.len(), choose(0, value, rows, case.bounds).unwrap());
                bag.extend(row.map(|row| Entry { position, table, sample, row }));
                values.push(value);
            }
            ends.push(values.len() as i64);
            bags.push(bag);
        }
        let [index, offsets] =
            [&values, &ends].map(|it| Index::holding(case.on, &mut case.rng, it));
        let weights =
            (!is_mean && case.rng.bool()).then(|| case.numbers(&[values.len()], Strides::Any));
        Self {
            index,
            offsets,
            weights,
            grad: numbers(case, [batch, columns], strides),
            len: values.len(),
            bags,
        }
    }

    fn options(&self, bounds: Bounds) -> BagOptions<'_, T> {
        let options = BagOptions::new().bounds(bounds);
        self.weights.as_ref().map_or(options, |weights| options.wide_weights(weights.view()))
    }

    fn gradient(&self) -> BagsGradient<'_, T> {
        let gradient = BagsGradient::new(self.grad.view(), &self.index, &self.offsets);
        self.weights.as_ref().map_or(gradient, |weights| gradient.weights(weights.view()))
    }

    fn factors(&self) -> Vec<f64> {
        self.weights.as_ref().map_or(vec![1.0; self.len], floats)
    }
}

/// Contiguous ones are also aligned, so that whole vectors can take the fast kernels.
fn operand<T: Element>(
    case: &mut Case,
    shape: [usize; 2],
    strides: Strides,
    draw: fn(&mut fastrand::Rng) -> T,
) -> Operand<T> {
    let fits = |it: &Operand<T>| strides != Strides::Contiguous || it.layout.offset == 16;
    std::iter::repeat_with(|| Operand::with(case.on, &mut case.rng, &shape, strides, draw))
        .find(fits)
        .unwrap()
}

fn numbers<T: Summable>(case: &mut Case, shape: [usize; 2], strides: Strides) -> Operand<T> {
    operand(case, shape, strides, T::draw)
}

fn check_lookup<T: Trainable>(
    case: &mut Case,
    tables: &[Operand<T>],
    lookup: &Lookup<T>,
    mode: Reduction,
    strides: Strides,
) -> Result<()> {
    let (on, options, shape) = (case.on, lookup.options(case.bounds), &lookup.grad.layout.shape);
    let (rows, grad, factors) =
        (Vec::from_iter(tables.iter().map(floats)), floats(&lookup.grad), lookup.factors());
    let width = |table: usize| tables[table].layout.shape[1];
    let (mut pooled, mut dots) = (vec![0.0; grad.len()], vec![0.0; lookup.len]);
    for bag in lookup.bags.iter().filter(|bag| !bag.is_empty()) {
        let Entry { table, sample, .. } = bag[0];
        let first = sample * shape[1] + (0..table).map(width).sum::<usize>();
        let value = |entry: &Entry, column| rows[table][entry.row * width(table) + column];
        for column in 0..width(table) {
            let sum =
                T::sum(bag.iter().map(|it| T::round(factors[it.position] * value(it, column))))
                    .unwrap();
            pooled[first + column] =
                if mode == Reduction::Mean { T::round(sum / bag.len() as f64) } else { sum };
        }
        for entry in bag.iter().filter(|_| width(table) > 0) {
            let product = |column| T::round(value(entry, column) * grad[first + column]);
            let chain =
                |start| T::sum((start..width(table)).step_by(32).map(product)).unwrap_or(-0.0);
            dots[entry.position] = T::pairwise(&Vec::from_iter((0..32).map(chain)));
        }
    }

    let (views, index, offsets) =
        (|| tables.iter().map(Operand::view), &lookup.index, &lookup.offsets);
    let mut out = numbers::<T>(case, [shape[0], shape[1]], strides);
    let mut scratch =
        case.scratch(embedding_bags_workspace(on, views(), index, offsets, mode, options)?);
    let call = embedding_bags_into(
        on,
        views(),
        index,
        offsets,
        mode,
        out.view_mut(),
        Workspace::new(scratch.view_mut()),
        options,
    );
    case.check_numbers(call, &out, &elements(&pooled), None)?;
    let mut out = case.numbers::<T>(&[lookup.len], Strides::Distinct);
    let grad = lookup.grad.view();
    let mut scratch = case.scratch(embedding_bags_weights_backward_workspace(
        on,
        grad,
        views(),
        index,
        offsets,
        options,
    )?);
    let call = embedding_bags_weights_backward_into(
        on,
        grad,
        views(),
        index,
        offsets,
        out.view_mut(),
        Workspace::new(scratch.view_mut()),
        options,
    );
    case.check_numbers(call, &out, &elements(&dots), None)
}

/// One row's step, which is the second.
fn update<T: Trainable>(
    optimizer: Optimizer,
    rate: f64,
    row: usize,
    grad: &[f64],
    values: &mut [f64],
    mut states: Vec<&mut [f64]>,
) {
    let (r, mut change) = (T::round, grad.to_vec());
    let over_root = |value: f64, squares: f64, eps: f64| r(value / r(r(squares.sqrt()) + r(eps)));
    let rate = match optimizer {
        Optimizer::Adagrad { eps } => {
            for (at, change) in change.iter_mut().enumerate() {
                states[0][at] = r(states[0][at] + r(*change * *change));
                *change = over_root(*change, states[0][at], eps);
            }
            r(rate)
        }
        Optimizer::RowWiseAdagrad { eps } => {
            let each = 16 / size_of::<T>();
            let square = |at: usize| grad.get(at).map_or(0.0, |it| r(it * it));
            let vector = |number: usize| {
                T::pairwise(&Vec::from_iter((number * each..).take(each).map(square)))
            };
            let chain = |start| {
                T::sum((start..grad.len().div_ceil(each)).step_by(32).map(vector)).unwrap_or(0.0)
            };
            states[0][0] = r(states[0][0]
                + r(T::pairwise(&Vec::from_iter((0..32).map(chain))) / grad.len() as f64));
            over_root(r(rate), states[0][0], eps)
        }
        Optimizer::Adam { betas: [first, second], eps } => {
            let toward = |old: f64, new: f64, beta: f64| r(old + r(r(new - old) * r(1.0 - beta)));
            for (at, change) in change.iter_mut().enumerate() {
                states[0][at] = toward(states[0][at], r(*change * *change), second);
                states[1][at] = toward(states[1][at], *change, first);
                *change = over_root(states[1][at], states[0][at], eps);
            }
            r(rate * (1.0 - second * second).sqrt() / (1.0 - first * first))
        }
        _ => r(rate),
    };
    for (column, (value, change)) in (0..).zip(values.iter_mut().zip(change)) {
        *value = r(*value - r(rate * change));
        if T::DROPS > 0 {
            *value = stochastic(*value as f32, T::DROPS, noise(2, row as u32, column)).into();
        }
    }
}

fn check_step<T: Trainable>(
    case: &mut Case,
    tables: &mut [Operand<T>],
    lookups: &[Lookup<T>],
    mode: Reduction,
    strides: Strides,
) -> Result<()> {
    let (on, optimizer, rate) = (case.on, case.rng.choice(OPTIMIZERS).unwrap(), 0.01);
    let (mut states, mut expected, mut first_column) = (vec![], vec![], 0);
    let inputs = Vec::from_iter(lookups.iter().map(|it| (it, floats(&it.grad), it.factors())));
    for (table, operand) in tables.iter().enumerate() {
        let [rows, width] = operand.layout.shape[..] else { unreachable!() };
        let widths = match optimizer {
            Optimizer::Sgd => vec![],
            Optimizer::RowWiseAdagrad { .. } => vec![1],
            Optimizer::Adagrad { .. } => vec![width],
            _ => vec![width; 2],
        };
        let own = Vec::from_iter(widths.iter().map(|width| {
            self::operand(case, [rows, *width], strides, |rng| T::Accumulator::near(rng.f64()))
        }));
        let (mut values, mut numbers) = (floats(operand), Vec::from_iter(own.iter().map(floats)));
        let mut terms = vec![vec![]; rows];
        for (lookup, grad, factors) in &inputs {
            for (bag, entry) in lookup
                .bags
                .iter()
                .flat_map(|bag| bag.iter().map(move |it| (bag, it)))
                .filter(|it| it.1.table == table)
            {
                let own =
                    &grad[entry.sample * lookup.grad.layout.shape[1] + first_column..][..width];
                let count = if mode == Reduction::Mean { bag.len() as f64 } else { 1.0 };
                terms[entry.row].push(Vec::from_iter(
                    own.iter().map(|it| T::round(it * factors[entry.position] / count)),
                ));
            }
        }
        for (row, terms) in terms.iter().enumerate().filter(|(_, it)| !it.is_empty() && width > 0) {
            let grad =
                Vec::from_iter((0..width).map(|at| T::sum(terms.iter().map(|it| it[at])).unwrap()));
            let of_row =
                numbers.iter_mut().zip(&widths).map(|(it, width)| &mut it[row * width..][..*width]);
            update::<T>(
                optimizer,
                rate,
                row,
                &grad,
                &mut values[row * width..][..width],
                of_row.collect(),
            );
        }
        states.push(own);
        expected.push((values, numbers));
        first_column += width;
    }

    let mut trained = Vec::from_iter(tables.iter_mut().zip(&mut states).map(|(table, states)| {
        states
            .iter_mut()
            .fold(TrainedTable::new(table.view_mut()), |it, state| it.state(state.view_mut()))
    }));
    let (gradients, mut steps) =
        (Vec::from_iter(lookups.iter().map(Lookup::gradient)), on.list(&[1i64]));
    let options = TrainOptions::new(optimizer, rate).mode(mode).bounds(case.bounds);
    let mut scratch = case.scratch(train_tables_workspace(on, &trained, &gradients, options)?);
    train_tables_into(
        on,
        &mut trained,
        &gradients,
        &mut steps,
        Workspace::new(scratch.view_mut()),
        options,
    )?;
    assert_eq!(steps.to_vec(on)?, [2]);
    for ((table, states), (values, numbers)) in tables.iter().zip(&states).zip(expected) {
        states
            .iter()
            .zip(numbers)
            .try_for_each(|(state, it)| case.check_numbers(Ok(()), state, &elements(&it), None))?;
        case.check_numbers(Ok(()), table, &elements(&values), None)?;
    }
    Ok(())
}

fn tables_case<T: Trainable>(mut case: Case) -> Result<()> {
    let case = &mut case;
    let (count, is_aligned) = (case.rng.choice([1, 2, 3, 3, 40]).unwrap(), case.rng.bool());
    let widest = case.rng.choice([8, 40, 600 / count]).unwrap();
    let strides = if is_aligned { Strides::Contiguous } else { Strides::Distinct };
    let shapes = Vec::from_iter((0..count).map(|_| {
        [case.extent(60), case.extent(widest).next_multiple_of(if is_aligned { 8 } else { 1 })]
    }));
    let mode = case.rng.choice([Reduction::Sum, Reduction::Sum, Reduction::Mean]).unwrap();
    let mut tables = Vec::from_iter(shapes.iter().map(|shape| numbers::<T>(case, *shape, strides)));
    let lookups = Vec::from_iter(
        (0..case.rng.usize(1..=2))
            .map(|_| Lookup::draw(case, &shapes, mode == Reduction::Mean, strides)),
    );
    check_lookup(case, &tables, &lookups[0], mode, strides)?;
    check_step(case, &mut tables, &lookups, mode, strides)
}

fn lookups_and_steps_are_those_of_the_model(on: &On) -> Result<()> {
    for seed in (random::seed() << 32..).step_by(4).take(30) {
        tables_case::<f16>(Case::new(on, seed))?;
        tables_case::<bf16>(Case::new(on, seed + 1))?;
        tables_case::<f32>(Case::new(on, seed + 2))?;
        tables_case::<f64>(Case::new(on, seed + 3))?;
    }
    Ok(())
}
