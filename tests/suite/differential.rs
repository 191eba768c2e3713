//! Seeded property tests: any shape, strides, types and policy give what the model gives, touch
//! nothing else, and report the model's first bad index.

use gatherix::*;

use crate::support::case::{Case, with};
use crate::support::model::{self, Bad};
use crate::support::random::{self, Operand, Strides};
use crate::support::{On, tests};

/// For each element type.
const CASES: u64 = 60;

/// Runs the generic `$case` with elements of every lane width, and of awkward size or alignment.
macro_rules! for_each_element {
    ($case:ident, $on:expr) => {
        for_each_element!($case, $on; u8, f16, f32, u64, [u64; 2]);
        for_each_element!($case, $on; [u8; 3], [u8; 8], [f32; 3], [u16; 20]);
    };
    ($case:ident, $on:expr; $($element:ty),+) => {
        let mut seed = random::seed() << 32;
        $(for _ in 0..CASES {
            seed += 1;
            $case::<$element>(Case::new($on, seed))?;
        })+
    };
}

tests! {
    ALL: [
        index_select_matches_the_model,
        index_select_cat_matches_the_model,
        sparse_gather_matches_the_model,
        padded_index_select_matches_the_model,
        strided_transfers_match_the_model,
        rows_at_every_boundary,
        last_dimension_at_every_boundary,
    ]
    CPU_AND_GPU: [
        inputs_that_fill_the_machine,
    ]
}

fn index_select_matches_the_model(on: &On) -> Result<()> {
    for_each_element!(index_select_case, on);
    Ok(())
}

fn index_select_cat_matches_the_model(on: &On) -> Result<()> {
    for_each_element!(index_select_cat_case, on);
    Ok(())
}

fn sparse_gather_matches_the_model(on: &On) -> Result<()> {
    for_each_element!(sparse_gather_case, on);
    Ok(())
}

fn padded_index_select_matches_the_model(on: &On) -> Result<()> {
    for_each_element!(padded_index_select_case, on);
    Ok(())
}

fn strided_transfers_match_the_model(on: &On) -> Result<()> {
    for_each_element!(transfer_case, on);
    Ok(())
}

/// Row lengths on both sides of a block's width, a tile, and the longest run that a tile divides
/// by.
fn rows_at_every_boundary(on: &On) -> Result<()> {
    for lanes in [1, 2, 3, 4, 5, 15, 16, 17, 255, 257, 767, 769, 4095, 4097, 16383, 16385, 40001] {
        let count = (10_000 / lanes).max(3);
        in_every_width(on, &[5, lanes], 0, count, Strides::Contiguous)?;
        // With an outer dimension even a small gather goes by tiles.
        in_every_width(on, &[2, 5, lanes], 1, count, Strides::Contiguous)?;
    }
    Ok(())
}

/// Index lengths on both sides of a block's share, for one slab and for many.
fn last_dimension_at_every_boundary(on: &On) -> Result<()> {
    for count in [255, 256, 257, 1023, 1024, 1025, 2047, 2048, 2049, 4097] {
        in_every_width(on, &[1, 300], 1, count, Strides::Any)?;
        in_every_width(on, &[37, 300], 1, count, Strides::Contiguous)?;
        in_every_width(on, &[19, 300], 1, count, Strides::Any)?;
    }
    Ok(())
}

/// A real card uses its deepest tiles, and rayon its threads, only for this much work.
fn inputs_that_fill_the_machine(on: &On) -> Result<()> {
    for lanes in [1, 3, 33, 301, 1_100_001] {
        let shape = [(50_000 / lanes).max(3), lanes];
        in_every_width(on, &shape, 0, 3_500_000 / lanes, Strides::Contiguous)?;
    }
    select_along::<u32>(Case::new(on, 0), &[9001, 700], 1, 300, Strides::Contiguous)
}

fn in_every_width(
    on: &On,
    shape: &[usize],
    dim: usize,
    count: usize,
    strides: Strides,
) -> Result<()> {
    let seed = (random::seed() << 32) + (count + shape.iter().product::<usize>()) as u64;
    select_along::<u8>(Case::new(on, seed), shape, dim, count, strides)?;
    select_along::<u16>(Case::new(on, seed + 1), shape, dim, count, strides)?;
    select_along::<u32>(Case::new(on, seed + 2), shape, dim, count, strides)?;
    select_along::<u64>(Case::new(on, seed + 3), shape, dim, count, strides)?;
    select_along::<u128>(Case::new(on, seed + 4), shape, dim, count, strides)
}

fn index_select_case<T: Element>(mut case: Case) -> Result<()> {
    let shape = case.shape(3000);
    let dim = case.rng.usize(..shape.len());
    let count = case.count(&shape, dim);
    select_along::<T>(case, &shape, dim, count, Strides::Any)
}

fn select_along<T: Element>(
    mut case: Case,
    shape: &[usize],
    dim: usize,
    count: usize,
    strides: Strides,
) -> Result<()> {
    let table = case.operand::<T>(shape, strides);
    let (index, choices) = case.index(count, shape[dim]);
    let out_strides = if strides == Strides::Any { Strides::Distinct } else { strides };
    let mut out = case.operand(&with(shape, dim, count), out_strides);
    let (options, fill) = case.options();
    let signed = dim as isize - if case.rng.bool() { shape.len() as isize } else { 0 };

    let call = index_select_into(
        case.on,
        table.view(),
        signed,
        &index,
        out.view_mut(),
        Workspace::none(),
        options,
    );
    let expected = model::select(&table.values(), shape, dim, &choices, fill);
    case.check(call, &out, &expected, model::first_bad(&choices))
}

fn index_select_cat_case<T: Element>(mut case: Case) -> Result<()> {
    let count = case.rng.choice([0, 1, 2, 2, 3, 3, 5, 9, 9, 70]).unwrap();
    let (options, fill) = case.options::<T>();
    // Rows of whole 16-element groups let the launch keep wide lanes.
    let group = case.rng.choice([1, 16]).unwrap();
    let (mut tables, mut indices, mut expected, mut bad) = (vec![], vec![], vec![], None);
    for source in 0..count {
        let mut shape = case.shape(2000 / group / count);
        shape.truncate(MAX_RANK - 1);
        shape.push(group);
        let strides = if case.rng.u8(..6) == 0 { Strides::Any } else { Strides::Contiguous };
        let (table, len) =
            (case.operand::<T>(&shape, strides), case.count(&shape, 0).div_ceil(count));
        let (index, choices) = case.index(len, shape[0]);
        expected.extend(model::select(&table.values(), &shape, 0, &choices, fill));
        bad = bad.or(model::first_bad(&choices).map(|bad| Bad { source: Some(source), ..bad }));
        tables.push(table);
        indices.push(index);
    }
    let strides = if case.rng.u8(..4) == 0 { Strides::Distinct } else { Strides::Contiguous };
    let mut out = case.operand(&[expected.len()], strides);

    let sources = tables.iter().map(Operand::view);
    let call = index_select_cat_into(
        case.on,
        sources,
        &indices,
        out.view_mut(),
        Workspace::none(),
        options,
    );
    case.check(call, &out, &expected, bad)
}

fn sparse_gather_case<T: Element>(mut case: Case) -> Result<()> {
    let shape = case.shape(3000);
    let (table, len) = (case.operand::<T>(&shape, Strides::Any), case.count(&shape, 0));
    let (index, mut choices) = case.index(len, shape[0]);
    let count = (case.rng.u8(..4) > 0).then(|| case.rng.usize(..=len));
    choices.truncate(count.unwrap_or(len));
    let rows = choices.len() + case.rng.usize(..4);
    let mut out = case.operand(&with(&shape, 0, rows), Strides::Distinct);
    let (options, fill) = case.options();

    let call = sparse_gather_into(
        case.on,
        table.view(),
        &index,
        count,
        out.view_mut(),
        Workspace::none(),
        options,
    );
    let expected = model::select(&table.values(), &shape, 0, &choices, fill);
    case.check(call, &out, &expected, model::first_bad(&choices))
}

fn padded_index_select_case<T: Element>(mut case: Case) -> Result<()> {
    let shape = case.shape(3000);
    let table = case.operand::<T>(&shape, Strides::Any);
    let (edges, len) = (case.extent(50), case.count(&shape, 0));
    let (col, index) = (case.index(edges, shape[0]).0, case.index(len, edges).0);
    let mut out = case.operand(&with(&shape, 0, len), Strides::Distinct);
    let (options, fill) = case.options();

    let call = padded_index_select_into(
        case.on,
        table.view(),
        &col,
        &index,
        out.view_mut(),
        Workspace::none(),
        options,
    );
    let col = col.values();
    let choose =
        |(position, value)| model::choose_through(position, value, &col, shape[0], case.bounds);
    let choices: Vec<_> = index.values().into_iter().enumerate().map(choose).collect();
    let expected = model::select(&table.values(), &shape, 0, &choices, fill);
    case.check(call, &out, &expected, model::first_bad(&choices))
}

fn transfer_case<T: Element>(mut case: Case) -> Result<()> {
    let shape = case.shape(3000);
    let from = case.operand::<T>(&shape, Strides::Any);
    let mut to = case.operand(&shape, Strides::Distinct);
    let call = to.view_mut().copy_from_slice(case.on, &from.view().to_vec(case.on)?);
    case.check(call, &to, &from.values(), None)
}
