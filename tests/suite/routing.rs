//! `Routing`, against a stable sort.

use gatherix::*;

use crate::support::case::Case;
use crate::support::model::{choose, ordered_sum};
use crate::support::random::{self, Operand, Strides};
use crate::support::{On, assert_fails, assert_same, tests};

tests! {
    ALL: [
        rows_go_to_their_experts_and_come_back,
        a_bad_choice_is_named,
    ]
}

fn routing_case(mut case: Case) -> Result<()> {
    let (on, bounds) = (case.on, case.bounds);
    let [tokens, k, width, experts] = [1500, 5, 12, 300].map(|most| case.extent(most));
    // Now and then with rows that are wide enough for a kernel of their own.
    let [tokens, width] =
        if case.rng.u8(..3) == 0 { [tokens % 20, 1024 + 8 * width] } else { [tokens, width] };
    let (experts, strays) = (experts.max(1) as i64, i64::from(bounds != Bounds::Error));
    let beyond = if bounds == Bounds::Wrap { 0 } else { strays };
    let choice = Operand::with(on, &mut case.rng, &[tokens, k], Strides::Any, |rng| {
        rng.i64(-strays..experts + beyond)
    });
    let routing =
        Routing::new(on, choice.view(), experts as usize, PlanOptions::new().bounds(bounds))?;

    let chosen = Vec::from_iter(
        choice.values().iter().map(|it| choose(0, *it, experts as usize, bounds).unwrap()),
    );
    let mut order = Vec::from_iter((0..tokens * k).filter(|at| chosen[*at].is_some()));
    order.sort_by_key(|at| chosen[*at]);
    let start = |expert| order.partition_point(|at| chosen[*at] < Some(expert as usize)) as i64;
    assert_eq!(routing.offsets().to_vec(on)?, Vec::from_iter((0..=experts).map(start)));

    let x = case.operand::<u16>(&[tokens, width], Strides::Any);
    let (rows, mut sent) = (x.values(), vec![0; tokens * k * width]);
    for (place, at) in order.iter().enumerate() {
        sent[place * width..][..width].copy_from_slice(&rows[at / k * width..][..width]);
    }
    assert_eq!(routing.permute(on, x.view())?.to_vec(on)?, sent);

    let (y, weights) = (
        case.numbers::<f32>(&[tokens * k, width], Strides::Any),
        case.numbers::<f32>(&[tokens * k], Strides::Any),
    );
    let (rows, each, mut places) = (y.values(), weights.values(), vec![None; tokens * k]);
    order.iter().enumerate().for_each(|(place, at)| places[*at] = Some(place));
    let sum = |number: usize| {
        let own = number / width * k..(number / width + 1) * k;
        let terms =
            own.filter_map(|at| Some(each[at] * rows[places[at]? * width + number % width]));
        ordered_sum(&Vec::from_iter(terms), |a, b| a + b).unwrap_or(0.0)
    };
    let options = SpmmOptions::new().weights(weights.view());
    let back = routing.unpermute(on, y.view(), options)?;
    let sums = Vec::from_iter((0..tokens * width).map(sum));
    assert_same(&back.to_vec(on)?, &sums, bounds);
    let of_place = |number: usize| {
        order
            .get(number / width)
            .map_or(0.0, |at| each[*at] * sums[at / k * width + number % width])
    };
    let of_y = routing.unpermute_backward(on, &back, options)?;
    assert_same(&of_y.to_vec(on)?, &Vec::from_iter((0..rows.len()).map(of_place)), bounds);

    // Without gaps, wide rows take both gradients in one pass.
    let dense = on.tensor(&rows, &[tokens * k, width]);
    let dots = spmm_weights_backward(on, &back, &dense, routing.edges(), Saved::Sum, options)?;
    let both = routing.unpermute_gradients(on, &back, &dense, options)?;
    assert_same(&both.0.to_vec(on)?, &of_y.to_vec(on)?, bounds);
    assert_same(&both.1.to_vec(on)?, &dots.to_vec(on)?, bounds);
    Ok(())
}

fn rows_go_to_their_experts_and_come_back(on: &On) -> Result<()> {
    (random::seed() << 32..).take(40).try_for_each(|seed| routing_case(Case::new(on, seed)))
}

fn a_bad_choice_is_named(on: &On) -> Result<()> {
    let routing = Routing::new(on, &on.tensor(&[0, 1, 2, 9], &[2, 2]), 3, PlanOptions::new());
    let message = "position 3 of the index is 9, outside 0..3";
    let Ok(routing) = routing else {
        assert_fails(routing, ErrorKind::Index, &format!("Routing: {message}"));
        return Ok(());
    };
    assert_fails(on.synchronize(), ErrorKind::Index, &format!("Routing: {message}"));
    let sent = routing.permute(on, &on.list(&[1, 2]))?;
    assert_fails(on.synchronize(), ErrorKind::Index, &format!("Routing::permute: {message}"));
    assert_eq!((sent.to_vec(on)?, routing.offsets().to_vec(on)?), (vec![0; 4], vec![0; 4]));

    let ones = |rows| on.tensor(&vec![1f32; rows * 512], &[rows, 512]);
    let (grad, y, weights) = (ones(2), ones(4), on.list(&[1f32; 4]));
    let both = routing.unpermute_gradients(on, &grad, &y, SpmmOptions::new().weights(&weights))?;
    assert_fails(
        on.synchronize(),
        ErrorKind::Index,
        &format!("Routing::unpermute_gradients: {message}"),
    );
    assert_eq!((both.0.to_vec(on)?, both.1.to_vec(on)?), (vec![0.0; 4 * 512], vec![0.0; 4]));
    Ok(())
}
