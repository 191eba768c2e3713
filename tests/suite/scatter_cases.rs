//! Inputs that break other libraries' scatters and gradients, with their answers written out.

use gatherix::*;

use crate::support::{On, assert_fails, assert_same, tests};

tests! {
    ALL: [
        empty_in_any_dimension,
        a_vector_tail_leaves_its_neighbours_untouched,
        duplicates_add_up_and_the_last_copy_wins,
        rounding_is_that_of_the_accumulator,
        signed_zeros_and_nan,
        transposed_broadcast_and_strided_operands,
        odd_addresses,
        a_bad_index_leaves_the_target_untouched,
        the_gradient_of_a_binned_graph,
        wrong_arguments,
        aliasing_is_refused_unwritten,
    ]
    CPU_AND_GPU: [
        one_hot_row,
    ]
    EMULATOR_AND_GPU: [
        mixed_devices_and_short_workspaces,
        a_graph_replayed_with_new_indices_equals_the_call,
        the_workspace_is_bounded_by_the_entries,
    ]
}

const PLAIN: fn() -> ScatterOptions = ScatterOptions::new;

/// The gradient of a selection of rows, which every gather's must agree on.
fn gradient<'a, T: Number>(
    on: &On,
    grad: impl Into<TensorView<'a, T>>,
    index: &[i64],
    size: usize,
    options: ScatterOptions,
) -> Result<Vec<T>> {
    let (grad, list) = (grad.into(), on.list(index));
    let expected = index_select_backward(on, grad, 0, &list, size, options)?;
    let (positions, flat) =
        (on.list(&(0..index.len() as i64).collect::<Vec<_>>()), on.list(&grad.to_vec(on)?));
    let others = [
        sparse_gather_backward(on, grad, &list, None, size, options)?,
        padded_index_select_backward(on, grad, &list, &positions, size, options)?,
        index_select_cat_backward(on, &flat, [expected.shape()], [&list], options)?.remove(0),
    ];
    for other in others {
        assert_same(&other.to_vec(on)?, &expected.to_vec(on)?, index.len());
    }
    expected.to_vec(on)
}

/// The sum of `terms`, added to one zero.
fn total<T: Number>(on: &On, terms: &[T]) -> Result<T> {
    let (mut target, index) = (Tensor::zeros(on, &[1])?, Tensor::<i32>::zeros(on, &[terms.len()])?);
    index_add(on, &mut target, 0, &index, &on.list(terms), AddOptions::new())?;
    Ok(target.to_vec(on)?[0])
}

fn empty_in_any_dimension(on: &On) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::<f32>::zeros(on, shape).unwrap();
    assert_eq!(gradient(on, &zeros(&[0, 2]), &[], 3, PLAIN())?, [0.0; 6]);
    assert_eq!(gradient(on, &zeros(&[1, 0]), &[1], 3, PLAIN())?, []);
    assert_eq!(gradient(on, &zeros(&[0, 2]), &[], 0, PLAIN())?, []);
    let checked =
        index_add(on, &mut zeros(&[3, 0]), 0, &on.list(&[3]), &zeros(&[1, 0]), AddOptions::new());
    assert_fails(
        on.settle(checked),
        ErrorKind::Index,
        "index_add: position 0 of the index is 3, outside 0..3",
    );
    Ok(())
}

fn a_vector_tail_leaves_its_neighbours_untouched(on: &On) -> Result<()> {
    let (nan, grad, index) = (f32::NAN, on.list(&[7.0f32]), on.list(&[1]));
    let mut buffer = on.list(&[nan; 8]);
    let mut scratch =
        Tensor::zeros(on, &[index_select_backward_workspace(on, &grad, 0, &index, 5, PLAIN())?])?;
    let out = buffer.view_mut().narrow(0, 1, 5)?;
    index_select_backward_into(
        on,
        &grad,
        0,
        &index,
        5,
        out,
        Workspace::new(&mut scratch),
        PLAIN(),
    )?;
    assert_same(&buffer.to_vec(on)?, &[nan, 0.0, 7.0, 0.0, 0.0, 0.0, nan, nan], ());
    Ok(())
}

fn duplicates_add_up_and_the_last_copy_wins(on: &On) -> Result<()> {
    assert_eq!(gradient(on, &on.list(&[1, 2]), &[0, 0], 1, PLAIN())?, [3]);
    assert_eq!(
        gradient(on, &on.list(&[1, 2, 4]), &[-1, 7, 1], 3, PLAIN().bounds(Bounds::Clamp))?,
        [1, 4, 2]
    );
    let mut target = on.list(&[0; 3]);
    index_copy(
        on,
        &mut target,
        0,
        &on.list(&[0, 1, 1, 1, 2]),
        &on.list(&[11, 12, 13, 14, 15]),
        PLAIN(),
    )?;
    assert_eq!(target.to_vec(on)?, [11, 14, 15]);
    Ok(())
}

fn rounding_is_that_of_the_accumulator(on: &On) -> Result<()> {
    let cancelling = [1e8f32, 1.0, -1e8].repeat(10_000);
    let expected = crate::support::model::ordered_sum(&cancelling, |a, b| a + b).unwrap();
    assert_same(&[total(on, &cancelling)?], &[expected], "the order of summation");
    assert_eq!(total(on, &[f16::ONE; 4096])?, f16::from_f32(4096.0));
    assert_eq!(total(on, &[bf16::ONE; 4096])?, bf16::from_f32(4096.0));
    assert_eq!(total(on, &[1e-40f32; 2])?.to_bits(), 2 * 1e-40f32.to_bits());
    assert_eq!(total(on, &[i32::MAX, 2])?, i32::MIN + 1);
    let fine = 1.0 + 2f64.powi(-40);
    assert_eq!(gradient(on, &on.list(&[fine]), &[0], 1, PLAIN())?, [fine]);

    // A fused multiply-add would keep the 2^-24 that the product rounds away.
    let (near_one, mut target) = (1.0 + 2f32.powi(-12), on.list(&[-1.0f32]));
    index_add(
        on,
        &mut target,
        0,
        &on.list(&[0]),
        &on.list(&[near_one]),
        AddOptions::new().alpha(near_one),
    )?;
    assert_eq!(target.to_vec(on)?, [2f32.powi(-11)]);
    Ok(())
}

fn signed_zeros_and_nan(on: &On) -> Result<()> {
    assert_same(&gradient(on, &on.list(&[-0.0f32; 100]), &[1; 100], 2, PLAIN())?, &[0.0, -0.0], ());
    let untouched = [f32::from_bits(0x7F80_0001), -0.0];
    let mut target = on.list(&[untouched[0], untouched[1], -0.0]);
    index_add(on, &mut target, 0, &on.list(&[2]), &on.list(&[-0.0]), AddOptions::new())?;
    assert_same(&target.to_vec(on)?, &[untouched[0], untouched[1], -0.0], ());
    assert!(
        total(on, &[bf16::ONE, bf16::NAN])?.is_nan()
            && total(on, &[f16::INFINITY, f16::NEG_INFINITY])?.is_nan()
    );
    assert_eq!(total(on, &[f16::MAX; 2])?, f16::INFINITY);
    Ok(())
}

fn transposed_broadcast_and_strided_operands(on: &On) -> Result<()> {
    let (square, one) = (on.tensor(&[1, 2, 3, 4], &[2, 2]), on.list(&[1]));
    assert_eq!(gradient(on, square.view().transpose(0, 1)?, &[0, 0], 1, PLAIN())?, [3, 7]);
    assert_eq!(
        gradient(on, one.view().broadcast_to(&[3, 2])?, &[1, 0, 1], 2, PLAIN())?,
        [1, 1, 2, 2]
    );
    let (mut target, index) = (on.list(&[0; 3]), on.list(&[2, 9, 0, 9]));
    index_add(
        on,
        &mut target,
        0,
        index.view().step_by(0, 2)?,
        &on.list(&[5, 6]),
        AddOptions::new(),
    )?;
    assert_eq!(target.to_vec(on)?, [6, 0, 5]);
    Ok(())
}

fn odd_addresses(on: &On) -> Result<()> {
    let halves = |values: &[u8]| values.iter().map(|&value| f16::from(value)).collect::<Vec<_>>();
    let (mut buffer, source) =
        (on.list(&halves(&[7; 11])), on.tensor(&halves(&[1, 2, 3, 4, 5, 6]), &[2, 3]));
    let target = buffer.view_mut().narrow(0, 1, 9)?.reshape(&[3, 3])?;
    index_add(on, target, 0, &on.list(&[2, 0]), &source, AddOptions::new())?;
    assert_eq!(buffer.to_vec(on)?, halves(&[7, 11, 12, 13, 7, 7, 7, 8, 9, 10, 7]));
    Ok(())
}

fn a_bad_index_leaves_the_target_untouched(on: &On) -> Result<()> {
    let (mut target, source) = (on.list(&[1, 2, 3, 4]), on.list(&[5, 6]));
    for value in [-1, (1i64 << 32) + 2] {
        let (index, add) = (on.list(&[0, value]), AddOptions::new());
        let fails = |result: Result<()>, operator: &str| {
            let message = format!("{operator}: position 1 of the index is {value}, outside 0..4");
            assert_fails(on.settle(result), ErrorKind::Index, &message);
        };
        for options in [add, add.unique(true), add.deterministic(false)] {
            fails(index_add(on, &mut target, 0, &index, &source, options), "index_add");
        }
        fails(
            sparse_scatter_add(on, &mut target, &index, &source, None, add),
            "sparse_scatter_add",
        );
        fails(index_copy(on, &mut target, 0, &index, &source, PLAIN()), "index_copy");
        assert_eq!(target.to_vec(on)?, [1, 2, 3, 4]);
    }
    let result = index_select_cat_backward(
        on,
        &source,
        [[4], [2]],
        [&on.list(&[3]), &on.list(&[3])],
        PLAIN(),
    );
    let message = "index_select_cat_backward: position 0 of indices[1] is 3, outside 0..2";
    assert_fails(on.settle(result), ErrorKind::Index, message);
    Ok(())
}

/// The values are those of torch_sparse's own test.
fn the_gradient_of_a_binned_graph(on: &On) -> Result<()> {
    let (col, index) = (
        on.list(&[0, 1, 2, 3, 0, 2, 3, 1, 3, 2]),
        on.list(&[7, 8, 9, -1, 0, 1, 2, 3, 4, 5, 6, -1]),
    );
    let grad = on.list(&(0..12).collect::<Vec<i32>>());
    assert_eq!(
        padded_index_select_backward(on, &grad, &col, &index, 4, PLAIN())?.to_vec(on)?,
        [12, 5, 17, 18]
    );
    Ok(())
}

fn wrong_arguments(on: &On) -> Result<()> {
    let (mut target, index, source) =
        (on.tensor(&[0; 6], &[3, 2]), on.list(&[0, 1]), on.tensor(&[1; 4], &[2, 2]));
    let fails = |result: Result<()>, message| assert_fails(result, ErrorKind::Shape, message);
    fails(
        index_add(on, &mut target, 1, &index, &source, AddOptions::new()),
        "index_add: source has shape [2, 2], but target and the index call for [3, 2]",
    );
    fails(
        index_add(on, &mut target, 0, &index, &source, AddOptions::new().scale(&source)),
        "index_add: scale has shape [2, 2], but the last dimension calls for [2]",
    );
    fails(
        sparse_scatter_add(on, &mut target, &on.list(&[0; 3]), &source, None, AddOptions::new()),
        "sparse_scatter_add: count is 3, but buffer has 2 rows",
    );
    fails(
        index_select_backward(on, &target, 0, &index, 3, PLAIN()).map(drop),
        "index_select_backward: the index has 2 entries, but grad has shape [3, 2], with 3 along dim 0",
    );
    for size in [usize::MAX, 1 << 45, 1 << 62] {
        assert_eq!(
            index_select_backward(on, &source, 0, &index, size, PLAIN()).unwrap_err().kind(),
            ErrorKind::Shape
        );
    }
    assert_eq!(target.to_vec(on)?, [0; 6]);
    let (grad, index) = (on.list(&[1.0f32]), on.list(&[0, 0]));
    assert_fails(
        sparse_scatter_add_backward_workspace(on, &grad, &index, None, 1, AddOptions::new()),
        ErrorKind::Shape,
        "sparse_scatter_add_backward: count is 2, but the buffer has 1 rows",
    );
    Ok(())
}

fn aliasing_is_refused_unwritten(on: &On) -> Result<()> {
    let (list, other) = (on.list(&[1, 0]), on.list(&[1, 0]));
    let alias = || crate::overlap::alias(list.view());
    let fails = |result: Result<()>, message| assert_fails(result, ErrorKind::Overlap, message);
    fails(
        index_add(on, alias(), 0, &list, &other, AddOptions::new()),
        "index_add: target overlaps index",
    );
    fails(
        index_add(on, alias(), 0, &other, &other, AddOptions::new().scale(&list)),
        "index_add: target overlaps scale",
    );
    fails(index_copy(on, alias(), 0, &other, &list, PLAIN()), "index_copy: target overlaps source");
    let mut scratch = Tensor::zeros(on, &[4096])?;
    let result = index_select_backward_into(
        on,
        &list,
        0,
        &other,
        2,
        alias(),
        Workspace::new(&mut scratch),
        PLAIN(),
    );
    fails(result, "index_select_backward: out overlaps grad");
    assert_eq!(list.to_vec(on)?, [1, 0]);
    Ok(())
}

fn one_hot_row(on: &On) -> Result<()> {
    assert_eq!(total(on, &vec![1.0f32; 1_000_000])?, 1e6);
    Ok(())
}

fn mixed_devices_and_short_workspaces(on: &On) -> Result<()> {
    let (mut target, list) = (on.list(&[0, 0]), on.list(&[1, 0]));
    let host = Tensor::from_vec(&Stream::cpu(), vec![1, 0], &[2])?;
    let plan = IndexPlan::new(&Stream::cpu(), &host, 2, PlanOptions::new())?;
    for index in [Indices::from(&host), (&plan).into()] {
        let message = "index_add: index is on cpu, but the stream is on cuda:0";
        assert_fails(
            index_add(on, &mut target, 0, index, &list, AddOptions::new()),
            ErrorKind::Device,
            message,
        );
    }
    let needed = index_add_workspace(on, &target, 0, &list, &list, AddOptions::new())?;
    let result =
        index_add_into(on, &mut target, 0, &list, &list, Workspace::none(), AddOptions::new());
    assert_fails(
        result,
        ErrorKind::Shape,
        &format!("index_add: the workspace has 0 bytes, but {needed} are needed"),
    );
    Ok(())
}

fn a_graph_replayed_with_new_indices_equals_the_call(on: &On) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    for len in [3073, 9000] {
        let grad = on.list(&(0..len).map(|_| rng.f32()).collect::<Vec<_>>());
        let mut index = Tensor::<i64>::zeros(on, &[len])?;
        let (mut graph, replayed) =
            on.capture(|stream| index_select_backward(stream, &grad, 0, &index, 600, PLAIN()))?;
        for rows in [600, 5, 70] {
            index.copy_from_slice(on, &(0..len).map(|_| rng.i64(0..rows)).collect::<Vec<_>>())?;
            graph.launch()?;
            let called = index_select_backward(on, &grad, 0, &index, 600, PLAIN())?;
            assert_same(&replayed.to_vec(on)?, &called.to_vec(on)?, rows);
        }
    }
    Ok(())
}

fn the_workspace_is_bounded_by_the_entries(on: &On) -> Result<()> {
    let zero = on.list(&[0]);
    for len in [100_000, 1 << 24, u32::MAX as usize] {
        let list = zero.view().broadcast_to(&[len])?;
        let partials = 2 * len.div_ceil(crate::support::model::LEAF) * size_of::<i32>();
        for size in [2, 1 << 18, 1 << 27, u32::MAX as usize] {
            assert!(
                index_select_backward_workspace(on, list, 0, list, size, PLAIN())?
                    <= 24 * len + partials
            );
        }
    }
    Ok(())
}
