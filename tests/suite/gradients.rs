//! Every gradient against finite differences, in f64.

use gatherix::*;

use crate::support::{On, tests};

tests! {
    ALL: [
        of_the_gathers,
        of_the_additions,
        of_index_copy,
        of_the_grouped_reductions,
        of_embedding_bag,
    ]
}

type Map<'a> = &'a dyn Fn(&Tensor<f64>) -> Result<Tensor<f64>>;

fn noise(on: &On, shape: &[usize], seed: u64) -> Tensor<f64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    on.tensor(&(0..shape.iter().product()).map(|_| rng.f64() - 0.5).collect::<Vec<_>>(), shape)
}

fn copy(on: &On, tensor: &Tensor<f64>) -> Tensor<f64> {
    on.tensor(&tensor.to_vec(on).unwrap(), tensor.shape())
}

/// `backward` of some `grad` must be the derivative of `grad · forward(x)`, at an `x` of `shape`.
#[track_caller]
fn check(on: &On, shape: &[usize], forward: Map, backward: Map) {
    const STEP: f64 = 1e-5;
    let x = noise(on, shape, 1);
    let grad = noise(on, forward(&x).unwrap().shape(), 2);
    let (weights, x) = (grad.to_vec(on).unwrap(), x.to_vec(on).unwrap());
    let loss = |at: usize, step: f64| {
        let mut moved = x.clone();
        moved[at] += step;
        let result = forward(&on.tensor(&moved, shape)).unwrap().to_vec(on).unwrap();
        result.iter().zip(&weights).map(|(value, weight)| value * weight).sum::<f64>()
    };
    let analytic = backward(&grad).unwrap();
    assert_eq!(analytic.shape(), shape);
    for (at, analytic) in analytic.to_vec(on).unwrap().into_iter().enumerate() {
        let numeric = (loss(at, STEP) - loss(at, -STEP)) / (2.0 * STEP);
        assert!((numeric - analytic).abs() < 1e-8, "element {at}: {analytic} against {numeric}");
    }
}

fn of_the_gathers(on: &On) -> Result<()> {
    let (index, padded) = (on.list(&[2, 0, 2, -1, 7]), on.list(&[0, -1, 2, 4, 2, 3]));
    for bounds in [Bounds::Clamp, Bounds::Fill] {
        let (ahead, back) =
            (GatherOptions::new().bounds(bounds).fill(3.0), ScatterOptions::new().bounds(bounds));
        check(on, &[2, 4, 2], &|x| index_select(on, x, 1, &index, ahead), &|grad| {
            index_select_backward(on, grad, 1, &index, 4, back)
        });
        check(on, &[4, 2], &|x| sparse_gather(on, x, &index, Some(4), ahead), &|grad| {
            sparse_gather_backward(on, grad, &index, Some(4), 4, back)
        });
        check(on, &[4, 2], &|x| padded_index_select(on, x, &index, &padded, ahead), &|grad| {
            padded_index_select_backward(on, grad, &index, &padded, 4, back)
        });
        let (other, indices) = (noise(on, &[5], 3), [&padded, &index]);
        let shapes: [&[usize]; 2] = [&[5], &[4, 2]];
        check(on, &[4, 2], &|x| index_select_cat(on, [&other, x], indices, ahead), &|grad| {
            Ok(index_select_cat_backward(on, grad, shapes, indices, back)?.remove(1))
        });
    }
    Ok(())
}

fn of_the_additions(on: &On) -> Result<()> {
    let (index, scale) = (on.list(&[2, 0, 2, 9]), noise(on, &[3], 3));
    let options = AddOptions::new().bounds(Bounds::Fill).alpha(0.7);
    let target = noise(on, &[3, 3], 4);
    for (dim, shape) in [(0, [4, 3]), (1, [3, 4])] {
        let add = |source: &Tensor<f64>, scale: &Tensor<f64>| {
            let mut sum = copy(on, &target);
            index_add(on, &mut sum, dim, &index, source, options.scale(scale)).map(|()| sum)
        };
        check(on, &shape, &|source| add(source, &scale), &|grad| {
            index_add_backward(on, grad, dim, &index, options.scale(&scale))
        });
        let source = noise(on, &shape, 5);
        check(on, &[3], &|scale| add(&source, scale), &|grad| {
            index_add_scale_backward(on, grad, dim, &index, &source, options)
        });
    }
    let scatter = |buffer: &Tensor<f64>| {
        let mut sum = copy(on, &target);
        sparse_scatter_add(on, &mut sum, &index, buffer, Some(3), options).map(|()| sum)
    };
    check(on, &[5, 3], &scatter, &|grad| {
        sparse_scatter_add_backward(on, grad, &index, Some(3), 5, options)
    });
    Ok(())
}

fn of_index_copy(on: &On) -> Result<()> {
    let (index, options) = (on.list(&[2, 0, 2, 9]), ScatterOptions::new().bounds(Bounds::Fill));
    let (target, source) = (noise(on, &[2, 3], 3), noise(on, &[2, 4], 4));
    let overwrite = |target: &Tensor<f64>, source: &Tensor<f64>| {
        let mut result = copy(on, target);
        index_copy(on, &mut result, 1, &index, source, options).map(|()| result)
    };
    check(on, &[2, 4], &|source| overwrite(&target, source), &|grad| {
        index_copy_backward(on, grad, 1, &index, options)
    });
    check(on, &[2, 3], &|target| overwrite(target, &source), &|grad| {
        index_copy_target_backward(on, grad, 1, &index, options)
    });
    Ok(())
}

/// `x` is where [`check`] takes the derivative, and `arg` that of its min or max.
fn saved<'a>(
    how: Reduction,
    x: &'a Tensor<f64>,
    arg: &'a Result<(Tensor<f64>, Tensor<i64>)>,
) -> Saved<'a, f64> {
    match how {
        Reduction::Sum => Saved::Sum,
        Reduction::Mean => Saved::Mean,
        Reduction::Prod => Saved::Source(x.view()),
        _ => Saved::Arg(arg.as_ref().unwrap().1.view()),
    }
}

const BAG_MODES: [Reduction; 4] = [Reduction::Sum, Reduction::Mean, Reduction::Min, Reduction::Max];

fn of_the_grouped_reductions(on: &On) -> Result<()> {
    let (index, offsets, x) =
        (on.list(&[2, 0, 2, 9, 2]), on.list(&[1, 1, 4, 5]), noise(on, &[2, 5], 1));
    let (skipping, along) =
        (ScatterOptions::new().bounds(Bounds::Fill), SegmentOptions::new().dim(1));
    for how in BAG_MODES.into_iter().chain([Reduction::Prod]) {
        let arg = index_reduce_with_arg(on, &x, 1, &index, 3, how, skipping);
        check(on, x.shape(), &|x| index_reduce(on, x, 1, &index, 3, how, skipping), &|grad| {
            index_reduce_backward(on, grad, 1, &index, saved(how, &x, &arg), skipping)
        });
        let arg = segment_reduce_with_arg(on, &x, &offsets, how, along);
        check(on, x.shape(), &|x| segment_reduce(on, x, &offsets, how, along), &|grad| {
            segment_reduce_backward(on, grad, &offsets, 5, saved(how, &x, &arg), along)
        });
    }
    Ok(())
}

fn of_embedding_bag(on: &On) -> Result<()> {
    let (index, offsets, x) =
        (on.list(&[2, 0, 2, 9, 3, 2]), on.list(&[0, 3, 3, 6]), noise(on, &[4, 2], 1));
    let (plain, weights) = (BagOptions::new().bounds(Bounds::Fill), noise(on, &[6], 3));
    let modes = BAG_MODES.map(|how| (how, plain)).into_iter();
    for (how, options) in modes.chain([(Reduction::Sum, plain.weights(&weights))]) {
        let arg = embedding_bag_with_arg(on, &x, &index, &offsets, how, options);
        check(on, x.shape(), &|x| embedding_bag(on, x, &index, &offsets, how, options), &|grad| {
            embedding_bag_backward(on, grad, &index, &offsets, 4, saved(how, &x, &arg), options)
        });
    }
    let forward = |weights: &Tensor<f64>| {
        embedding_bag(on, &x, &index, &offsets, Reduction::Sum, plain.weights(weights))
    };
    check(on, &[6], &forward, &|grad| {
        embedding_bag_weights_backward(on, grad, &x, &index, &offsets, plain)
    });
    Ok(())
}
