//! Seeded property tests: any shape, strides, types and policy give what the model gives, touch
//! nothing else, and report the model's first bad index.

use gatherix::*;

use crate::support::case::{Case, with};
use crate::support::model::{self, Bad};
use crate::support::random::{self, Index, Operand, Strides};
use crate::support::{Backend, On, assert_same, tests};

/// For each element type.
const CASES: u64 = 60;

/// Runs the generic `$case` with elements of every vector width, and of awkward size or alignment.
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
        rows_of_a_few_vectors_at_every_boundary,
        slabs_that_fit_in_shared_memory,
        wide_rows_repeated_from_a_table_that_outgrows_the_cache,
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

/// Row lengths on both sides of a warp's width and stretch, a block's width, a tile, and the
/// longest run that a tile divides by.
fn rows_at_every_boundary(on: &On) -> Result<()> {
    let narrow = [1, 2, 3, 4, 5, 15, 16, 17, 32, 33, 128, 129];
    for vectors in narrow.into_iter().chain([255, 257, 767, 769, 4095, 4097, 16383, 16385, 40001]) {
        let count = (10_000 / vectors).max(3);
        in_every_width(on, &[5, vectors], 0, count, Strides::Contiguous)?;
        // With an outer dimension even a small gather goes by tiles.
        in_every_width(on, &[2, 5, vectors], 1, count, Strides::Contiguous)?;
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

/// A block's share is a whole number of rows.
fn rows_of_a_few_vectors_at_every_boundary(on: &On) -> Result<()> {
    for count in [85, 86, 340, 341, 342, 681, 682, 683, 1024, 1025, 2047] {
        in_every_width(on, &[50, 3], 0, count, Strides::Contiguous)?;
        in_every_width(on, &[19, 50, 3], 1, count, Strides::Contiguous)?;
        in_every_width(on, &[3, 50, 2], 1, count, Strides::Any)?;
    }
    Ok(())
}

/// Aligned slabs up to the largest that a block copies, and one just beyond it.
fn slabs_that_fit_in_shared_memory(on: &On) -> Result<()> {
    fn check<T: Element>(mut case: Case, slabs: usize, bytes: usize, count: usize) -> Result<()> {
        let shape = [slabs, bytes / size_of::<T>()];
        let values = random::elements::<T>(&mut case.rng, slabs * shape[1]);
        let ((index, choices), (options, fill)) = (case.index(count, shape[1]), case.options());
        let mut out = case.operand::<T>(&[slabs, count], Strides::Contiguous);
        let (table, none) = (case.on.tensor(&values, &shape), Workspace::none());
        let call = index_select_into(case.on, &table, 1, &index, out.view_mut(), none, options);
        let expected = model::select(&values, &shape, 1, &choices, fill);
        case.check(call, &out, &expected, model::first_bad(&choices))
    }
    let shapes =
        [(2, 16, 1024), (37, 1200, 4095), (5, 32_768, 4096), (3, 32_752, 8193), (2, 32_784, 1500)];
    for (seed, (slabs, bytes, count)) in (random::seed() << 32..).step_by(4).zip(shapes.repeat(3)) {
        check::<u8>(Case::new(on, seed), slabs, bytes, count)?;
        check::<u16>(Case::new(on, seed + 1), slabs, bytes, count)?;
        check::<u32>(Case::new(on, seed + 2), slabs, bytes, count)?;
        check::<u64>(Case::new(on, seed + 3), slabs, bytes, count)?;
    }
    Ok(())
}

fn wide_rows_repeated_from_a_table_that_outgrows_the_cache(on: &On) -> Result<()> {
    let (table_bytes, rounds) =
        if on.backend == Backend::Gpu { (64 << 20, 1) } else { (150_000, 8) };
    let kinds = [(32, false), (32, true), (50, false), (1000, false), (1000, true)].repeat(rounds);
    for (seed, (width, is_sorted)) in (random::seed() << 32..).zip(kinds) {
        let (mut case, shape) = (Case::new(on, seed), [table_bytes / (16 * width), width]);
        let values = random::elements::<u128>(&mut case.rng, shape[0] * width);
        let (mut index, mut choices) = case.index(shape[0] * 5 / 2, shape[0]);
        if is_sorted {
            let mut entries: Vec<_> =
                choices.iter().map(|_| case.rng.i64(0..shape[0] as i64)).collect();
            entries.sort_unstable();
            index = Index::holding(on, &mut case.rng, &entries);
            choices = entries.iter().map(|entry| Ok(Some(*entry as usize))).collect();
        }
        let (table, (options, fill)) = (on.tensor(&values, &shape), case.options());
        let mut out = Tensor::zeros(on, &[choices.len(), width])?;
        let call = index_select_into(on, &table, 0, &index, &mut out, Workspace::none(), options);
        let reported = on.settle(call).err().map(|error| Bad::from(error.bad_index().unwrap()));
        assert_eq!(reported, model::first_bad(&choices));
        assert_same(&out.to_vec(on)?, &model::select(&values, &shape, 0, &choices, fill), seed);
        let launched = on.emulator.take_launched();
        assert!(on.backend != Backend::Emulator || launched.contains(&"gather_bands"));
    }
    Ok(())
}

/// A real card uses its deepest tiles, and rayon its threads, only for this much work.
fn inputs_that_fill_the_machine(on: &On) -> Result<()> {
    for vectors in [1, 3, 33, 301, 1_100_001] {
        let shape = [(50_000 / vectors).max(3), vectors];
        in_every_width(on, &shape, 0, 3_500_000 / vectors, Strides::Contiguous)?;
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
    // Rows of whole 16-element groups let the launch keep wide vectors.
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
