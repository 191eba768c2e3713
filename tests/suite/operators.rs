//! Each operator against values that are written out.

use gatherix::*;

use crate::support::{GATHERS, On, assert_same, defaults, tests};

tests! {
    ALL: [
        index_select_along_each_dimension,
        index_select_cat_flattens_and_joins,
        sparse_gather_leaves_the_tails_alone,
        padded_index_select_of_a_binned_graph,
        minus_one_is_padding_under_every_policy,
        each_policy_that_has_an_answer,
        a_fill_value_of_any_size_is_kept_whole,
        nan_payloads_subnormals_and_signed_zeros_keep_their_bits,
        elements_without_bytes,
        a_workspace_of_the_size_asked_for_is_enough,
    ]
}

fn index_select_along_each_dimension(on: &On) -> Result<()> {
    let input = on.tensor(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11], &[2, 3, 2]);
    let index = on.list(&[1i64, 1, 0]);
    let expected: [(&[usize], &[i32]); 3] = [
        (&[3, 3, 2], &[6, 7, 8, 9, 10, 11, 6, 7, 8, 9, 10, 11, 0, 1, 2, 3, 4, 5]),
        (&[2, 3, 2], &[2, 3, 2, 3, 0, 1, 8, 9, 8, 9, 6, 7]),
        (&[2, 3, 3], &[1, 1, 0, 3, 3, 2, 5, 5, 4, 7, 7, 6, 9, 9, 8, 11, 11, 10]),
    ];
    for dim in -3..3isize {
        let result = index_select(on, &input, dim, &index, defaults())?;
        assert_eq!((result.shape(), &result.to_vec(on)?[..]), expected[dim.rem_euclid(3) as usize]);
    }
    Ok(())
}

fn index_select_cat_flattens_and_joins(on: &On) -> Result<()> {
    let cubes = on.tensor(&[1, 2, 3, 4, 5, 6, 7, 8], &[2, 2, 2]);
    let (singles, pairs) = (on.list(&[10, 20, 30]), on.tensor(&[40, 41, 50, 51], &[2, 2]));
    let (first, second, third) = (on.list(&[1i32]), on.list(&[2i64, 2, 0]), on.list(&[1u32, 0]));
    let indices = [Indices::from(&first), (&second).into(), (&third).into()];
    let result = index_select_cat(on, [&cubes, &singles, &pairs], indices, defaults())?;
    assert_eq!(result.shape(), [11]);
    assert_eq!(result.to_vec(on)?, [5, 6, 7, 8, 30, 30, 10, 50, 51, 40, 41]);
    Ok(())
}

fn sparse_gather_leaves_the_tails_alone(on: &On) -> Result<()> {
    let features = on.tensor(&[1, 2, 3, 4, 5, 6], &[3, 2]);
    let (index, mut out) = (on.list(&[2, 0, 99, -1]), on.tensor(&[9; 6], &[3, 2]));
    sparse_gather_into(on, &features, &index, Some(2), &mut out, Workspace::none(), defaults())?;
    assert_eq!(out.to_vec(on)?, [5, 6, 1, 2, 9, 9]);
    assert_eq!(sparse_gather(on, &features, &index, Some(1), defaults())?.to_vec(on)?, [5, 6]);
    assert_eq!(sparse_gather(on, &features, &index, Some(0), defaults())?.shape(), [0, 2]);
    Ok(())
}

/// The values are those of torch_sparse's own test.
fn padded_index_select_of_a_binned_graph(on: &On) -> Result<()> {
    let features = on.tensor(&[0.0f32, 1.0, 2.0, 3.0], &[4, 1]);
    let col = on.list(&[0i64, 1, 2, 3, 0, 2, 3, 1, 3, 2]);
    let index = on.list(&[7i64, 8, 9, -1, 0, 1, 2, 3, 4, 5, 6, -1]);
    let result = padded_index_select(on, &features, &col, &index, defaults())?;
    assert_eq!(result.shape(), [12, 1]);
    assert_eq!(result.to_vec(on)?, [1., 3., 2., 0., 0., 1., 2., 3., 0., 2., 3., 0.]);
    Ok(())
}

fn minus_one_is_padding_under_every_policy(on: &On) -> Result<()> {
    let (table, col, index) = (on.list(&[10, 20]), on.list(&[1, 0]), on.list(&[0, -1, 1]));
    for bounds in [Bounds::Error, Bounds::Wrap, Bounds::Clamp, Bounds::Fill] {
        let result =
            padded_index_select(on, &table, &col, &index, defaults().bounds(bounds).fill(7))?;
        assert_eq!(result.to_vec(on)?, [20, 7, 10], "{bounds:?}");
    }
    Ok(())
}

fn each_policy_that_has_an_answer(on: &On) -> Result<()> {
    let table = on.list(&[10, 20, 30]);
    let cases: [(Bounds, &[i64], &[i32]); 3] = [
        (Bounds::Wrap, &[-1, -3, 1], &[30, 10, 20]),
        (Bounds::Clamp, &[-1, 7, 1, i64::MIN, i64::MAX], &[10, 30, 20, 10, 30]),
        (Bounds::Fill, &[-1, 3, 1, (1 << 32) + 2], &[7, 7, 20, 7]),
    ];
    for (gather, (bounds, index, expected)) in GATHERS.iter().flat_map(|g| cases.map(|c| (g, c))) {
        let result = gather.rows(on, &table, &on.list(index), defaults().bounds(bounds).fill(7))?;
        assert_eq!(result.to_vec(on)?, expected, "{gather:?} {bounds:?}");
    }
    Ok(())
}

fn a_fill_value_of_any_size_is_kept_whole(on: &On) -> Result<()> {
    let table = on.tensor(&[[1u8, 2, 3], [4, 5, 6]], &[1, 2]);
    let options = defaults().bounds(Bounds::Fill).fill([7, 8, 9]);
    for gather in GATHERS {
        let result = gather.rows(on, &table, &on.list(&[1, 0]), options)?;
        assert_eq!(result.to_vec(on)?, [[7, 8, 9], [7, 8, 9], [1, 2, 3], [4, 5, 6]], "{gather:?}");
    }
    Ok(())
}

fn nan_payloads_subnormals_and_signed_zeros_keep_their_bits(on: &On) -> Result<()> {
    let values = [f64::from_bits(0x7FF0_0000_0000_0001), 1e-310, -0.0, 1.0 + 2f64.powi(-40)];
    for gather in GATHERS {
        let result = gather.rows(on, &on.list(&values), &on.list(&[0, 1, 2, 3]), defaults())?;
        assert_same(&result.to_vec(on)?, &values, gather);
    }
    Ok(())
}

fn elements_without_bytes(on: &On) -> Result<()> {
    for gather in GATHERS {
        let result = gather.rows(on, &on.list(&[(); 3]), &on.list(&[2, 0]), defaults())?;
        assert_eq!(result.to_vec(on)?.len(), 2, "{gather:?}");
    }
    Ok(())
}

fn a_workspace_of_the_size_asked_for_is_enough(on: &On) -> Result<()> {
    let (table, index, options) = (on.list(&[10, 20, 30]), on.list(&[2, 0]), defaults());
    let sizes = [
        index_select_workspace(on, &table, 0, &index, options)?,
        index_select_cat_workspace(on, [&table], [&index], options)?,
        sparse_gather_workspace(on, &table, &index, None, options)?,
        padded_index_select_workspace(on, &table, &index, &index, options)?,
    ];
    // The manual promises that a gather works with `Workspace::none`.
    assert_eq!(sizes, [0; 4]);
    let (mut scratch, mut out) = (Tensor::zeros(on, &[sizes[0]])?, Tensor::zeros(on, &[2])?);
    index_select_into(on, &table, 0, &index, &mut out, Workspace::new(&mut scratch), options)?;
    assert_eq!(out.to_vec(on)?, [30, 10]);
    Ok(())
}
