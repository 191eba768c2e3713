//! Tensors and views.

use gatherix::*;

use crate::support::{On, assert_fails, tests};

tests! {
    ALL: [
        each_transformation,
        zeros_and_overwriting,
        extreme_numbers_never_panic,
    ]
    CPU: [
        a_cpu_tensor_keeps_its_vec,
        layouts_that_leave_the_memory_are_refused,
    ]
}

fn each_transformation(on: &On) -> Result<()> {
    let tensor = on.tensor(&[1, 2, 3, 4, 5, 6], &[2, 3]);
    let view = tensor.view();
    let cases: [(TensorView<i32>, &[usize], &[i32]); 8] = [
        (view.narrow(-1, 1, 2)?, &[2, 2], &[2, 3, 5, 6]),
        (view.narrow(0, 2, 0)?, &[0, 3], &[]),
        (view.step_by(1, 2)?, &[2, 2], &[1, 3, 4, 6]),
        (view.step_by(0, usize::MAX)?, &[1, 3], &[1, 2, 3]),
        (view.flip(1)?, &[2, 3], &[3, 2, 1, 6, 5, 4]),
        (view.transpose(0, 1)?, &[3, 2], &[1, 4, 2, 5, 3, 6]),
        (view.narrow(1, 0, 1)?.broadcast_to(&[2, 2, 2])?, &[2, 2, 2], &[1, 1, 4, 4, 1, 1, 4, 4]),
        (view.with_strides(&[2, 2], &[-1, 3], 2)?, &[2, 2], &[3, 6, 2, 5]),
    ];
    for (view, shape, values) in cases {
        assert_eq!((view.shape(), &view.to_vec(on)?[..]), (shape, values));
    }
    assert_eq!(tensor.reshape(&[3, 1, 2])?.shape(), [3, 1, 2]);
    Ok(())
}

fn zeros_and_overwriting(on: &On) -> Result<()> {
    let mut tensor = Tensor::<i16>::zeros(on, &[2, 2])?;
    assert_eq!((tensor.to_vec(on)?, tensor.device()), (vec![0; 4], on.device()));
    tensor.copy_from_slice(on, &[1, 2, 3, 4])?;
    tensor.view_mut().narrow(1, 1, 1)?.copy_from_slice(on, &[7, 8])?;
    assert_eq!(tensor.to_vec(on)?, [1, 7, 3, 8]);
    assert_eq!(tensor.as_slice(), (on.device() == Device::Cpu).then_some(&[1, 7, 3, 8][..]));
    Ok(())
}

fn a_cpu_tensor_keeps_its_vec(on: &On) -> Result<()> {
    let data = vec![1, 2, 3];
    let address = data.as_ptr();
    assert_eq!(Tensor::from_vec(on, data, &[3])?.view().as_ptr(), address);
    Ok(())
}

fn layouts_that_leave_the_memory_are_refused(on: &On) -> Result<()> {
    let tensor = on.tensor(&[1, 2, 3, 4, 5, 6], &[2, 3]);
    let view = tensor.view();
    let cases = [
        (view.narrow(1, 2, 2), "narrow: 2 entries from 2 do not fit in the 3 of dim 1"),
        (view.narrow(0, 3, 0), "narrow: 0 entries from 3 do not fit in the 2 of dim 0"),
        (view.step_by(0, 0), "step_by: the step along dim 0 is 0"),
        (view.flip(-3), "flip: dim -3 is outside -2..2, for shape [2, 3]"),
        (view.reshape(&[7]), "reshape: shape [7] holds 7 elements, but there are 6"),
        (
            view.flip(0)?.reshape(&[6]),
            "reshape: shape [2, 3] with strides [-3, 1] is not contiguous",
        ),
        (view.broadcast_to(&[2, 6]), "broadcast_to: shape [2, 3] does not broadcast to [2, 6]"),
        (view.broadcast_to(&[3]), "broadcast_to: shape [2, 3] does not broadcast to [3]"),
        (
            view.with_strides(&[2], &[], 0),
            "with_strides: shape [2] and strides [] differ in length",
        ),
        (
            view.with_strides(&[2], &[5], 1),
            "with_strides: shape [2] with strides [5] from offset 1 reaches elements 1..=6, outside 0..6",
        ),
        (
            view.with_strides(&[2], &[-1], 0),
            "with_strides: shape [2] with strides [-1] from offset 0 reaches elements -1..=0, outside 0..6",
        ),
        (
            view.with_strides(&[3], &[1 << 62], 0),
            "with_strides: the span of shape [3] with strides [4611686018427387904] overflows",
        ),
        (
            TensorView::from_slice(&[1], &[]),
            "from_slice: shape [] has 0 dimensions, but a tensor has 1 to 8",
        ),
        (
            TensorView::from_slice(&[1], &[2]),
            "from_slice: shape [2] holds 2 elements, but 1 were given",
        ),
    ];
    for (result, message) in cases {
        assert_fails(result, ErrorKind::Shape, message);
    }
    // SAFETY: a misaligned address is refused before anything is read.
    let odd = unsafe {
        TensorView::<i32>::from_raw_parts(Device::Cpu, std::ptr::without_provenance(6), &[1], &[1])
    };
    assert_fails(odd, ErrorKind::Shape, "from_raw_parts: address 0x6 is not a multiple of 4");
    Ok(())
}

/// Overflow checks are on in tests, so this also shows that nothing wraps.
fn extreme_numbers_never_panic(on: &On) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(crate::support::random::seed());
    let sizes =
        [0, 1, 1, 2, 2, 3, 1 << 31, 1 << 59, 1 << 62, isize::MAX as usize, 1 << 63, usize::MAX];
    let (tensor, index, mut accepted) = (on.list(&[7u16; 12]), on.list(&[0]), 0);
    for _ in 0..20_000 {
        let mut view = tensor.view();
        for _ in 0..4 {
            let [a, b, c, d] = [(); 4].map(|()| rng.choice(sizes).unwrap());
            let dim = rng.isize(-1..2);
            let changed = match rng.u8(..6) {
                0 => view.narrow(dim, a, b),
                1 => view.step_by(dim, a),
                2 => view.flip(dim),
                3 => view.broadcast_to(&[a, b]),
                4 => view.transpose(0, dim),
                _ => view.with_strides(&[a, b], &[c as isize, d as isize], rng.usize(..12)),
            };
            view = changed.unwrap_or(view);
        }
        if view.len() <= 12 && view.shape().iter().all(|&extent| extent <= 12) && rng.u8(..20) == 0
        {
            let options = GatherOptions::new().bounds(Bounds::Fill).fill(7);
            let values = index_select(on, view, -1, &index, options)?.to_vec(on)?;
            assert!(values.iter().chain(&view.to_vec(on)?).all(|&value| value == 7), "{view:?}");
            accepted += 1;
        }
    }
    assert!(accepted > 500);
    Ok(())
}
