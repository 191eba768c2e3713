//! Reductions straight from offsets: their tiles, and what bad offsets can do before they are
//! found.

use fastrand::Rng;
use gatherix::Reduction::{Max, Sum};
use gatherix::*;

use crate::support::model::{LEAF, ordered_sum};
use crate::support::numbers::Summable;
use crate::support::{Backend, On, assert_same, random, tests};

tests! {
    ALL: [
        mixed_lengths_cross_every_tile,
        segments_lie_ever_farther_from_an_even_spread,
        narrow_segments_end_at_every_boundary_of_a_node,
        a_warp_takes_several_long_bags,
        nearly_all_segments_may_be_empty,
        any_offsets_stray_nowhere,
        shared_findings_start_clear_and_keep_a_bad_offset,
    ]
    CPU_AND_GPU: [
        very_many_blocks_share_their_findings,
        segments_at_the_upper_levels_of_joins,
    ]
}

/// Sums segments of these `lengths`, with some entries before and after that none covers.
fn check_segments(on: &On, rng: &mut Rng, lengths: &[usize], width: usize) -> Result<()> {
    let mut offsets = vec![rng.usize(..3000)];
    lengths.iter().for_each(|length| offsets.push(offsets[offsets.len() - 1] + length));
    let len = offsets[lengths.len()] + rng.usize(..3000);
    let values: Vec<f32> = (0..len * width).map(|_| f32::draw(rng)).collect();
    let sum = |at: usize| {
        let rows = offsets[at / width]..offsets[at / width + 1];
        let terms: Vec<f32> = rows.map(|row| values[row * width + at % width]).collect();
        ordered_sum(&terms, f32::plus).unwrap_or(0.0)
    };
    let expected: Vec<f32> = (0..lengths.len() * width).map(sum).collect();
    let offsets = on.list(&offsets.iter().map(|&at| at as u32).collect::<Vec<_>>());
    let values = on.tensor(&values, &[len, width]);
    let sums = segment_reduce(on, &values, &offsets, Sum, SegmentOptions::new())?;
    assert_same(&sums.to_vec(on)?, &expected, (lengths.len(), width));
    Ok(())
}

/// Runs of empty, short and long segments, enough for the longest tiles that narrow rows get.
fn mixed_lengths_cross_every_tile(on: &On) -> Result<()> {
    let mut rng = Rng::with_seed(random::seed());
    for (runs, width) in [(40, 1), (12, 4), (4, 3), (2, 136)] {
        let mut lengths = vec![];
        for _ in 0..runs {
            for (longest, count) in [(0, 700), (3, 300), (3 * LEAF, 20), (80 * LEAF, 2)] {
                lengths.extend(
                    (0..rng.usize(..=count)).map(|_| rng.usize(..=longest)).collect::<Vec<_>>(),
                );
            }
        }
        check_segments(on, &mut rng, &lengths, width)?;
    }
    Ok(())
}

/// A tile first looks for its segment among the 256 around where equal lengths would put it. Here
/// the distance from there grows slowly, to either side, through the edge of that window.
fn segments_lie_ever_farther_from_an_even_spread(on: &On) -> Result<()> {
    let mut rng = Rng::with_seed(random::seed());
    for halves in [[15, 17], [17, 15]] {
        check_segments(on, &mut rng, &halves.map(|length| [length; 6000]).concat(), 1)?;
    }
    Ok(())
}

/// A warp takes each of these, or 16 leaves of it, four at a time.
fn narrow_segments_end_at_every_boundary_of_a_node(on: &On) -> Result<()> {
    let mut rng = Rng::with_seed(random::seed());
    let around = |leaves: usize| [leaves * LEAF - 1, leaves * LEAF, leaves * LEAF + 1, 0];
    let mut lengths = [1, 4, 8, 12, 16, 17, 32, 50].map(around).concat();
    for width in [1, 3, 4, 16] {
        rng.shuffle(&mut lengths);
        check_segments(on, &mut rng, &lengths, width)?;
    }
    Ok(())
}

/// More than the GPU has warps for, with rows of which one, two or four fit side by side.
fn a_warp_takes_several_long_bags(on: &On) -> Result<()> {
    let mut rng = Rng::with_seed(random::seed());
    let lengths = [0, 1, 63, 200, 255, 256, 257, 513, 1024, 1025, 2500];
    let mut offsets = vec![0];
    for _ in 0..if on.backend == Backend::Gpu { 10_000 } else { 150 } {
        offsets.push(offsets[offsets.len() - 1] + rng.choice(lengths).unwrap());
    }
    let index = Vec::from_iter((0..offsets[offsets.len() - 1]).map(|_| rng.u32(..50)));
    for width in 1..=4 {
        let table = Vec::from_iter((0..50 * width).map(|_| f32::draw(&mut rng)));
        let sum = |at: usize| {
            let bag = &index[offsets[at / width] as usize..offsets[at / width + 1] as usize];
            let terms =
                Vec::from_iter(bag.iter().map(|row| table[*row as usize * width + at % width]));
            ordered_sum(&terms, f32::plus).unwrap_or(0.0)
        };
        let expected = Vec::from_iter((0..(offsets.len() - 1) * width).map(sum));
        let (table, lists) =
            (on.tensor(&table, &[50, width]), [&index, &offsets].map(|it| on.list(it)));
        let sums = embedding_bag(on, &table, &lists[0], &lists[1], Sum, BagOptions::new())?;
        assert_same(&sums.to_vec(on)?, &expected, width);
    }
    Ok(())
}

fn nearly_all_segments_may_be_empty(on: &On) -> Result<()> {
    let mut rng = Rng::with_seed(random::seed());
    let mut lengths = vec![0; if on.backend == Backend::Gpu { 5_000_000 } else { 200_000 }];
    for length in [1, 2, LEAF, 20 * LEAF] {
        let at = rng.usize(..lengths.len());
        lengths[at] = length;
    }
    check_segments(on, &mut rng, &lengths, 2)
}

fn segments_at_the_upper_levels_of_joins(on: &On) -> Result<()> {
    let around = |leaves: usize| [leaves * LEAF - 1, leaves * LEAF, leaves * LEAF + 1];
    let lengths = [16 * 17, 4096, 4096 + 256, 65_536].map(around).concat();
    check_segments(on, &mut Rng::with_seed(random::seed()), &lengths, 1)
}

/// The emulator and memcheck watch the accesses.
fn any_offsets_stray_nowhere(on: &On) -> Result<()> {
    let mut rng = Rng::with_seed(random::seed());
    for round in 0..40 {
        let (len, groups) =
            (rng.i64(0..6000), rng.usize(2..if round % 2 == 0 { 20 } else { 3000 }));
        let mut offsets: Vec<i64> =
            (0..=groups).map(|at| len * at as i64 / groups as i64).collect();
        for _ in 0..rng.choice([1, 5, groups]).unwrap() {
            let (near, wild) = (rng.i64(0..=len), rng.i64(..));
            offsets[rng.usize(1..groups)] = rng.choice([near, near, 0, len, wild]).unwrap();
        }
        offsets[rng.usize(1..groups)] = len + 1;
        let is_bad = |at: &usize| !(offsets[at - 1]..=len).contains(&offsets[*at]);
        let first_bad = (1..groups).find(is_bad).unwrap();

        let (len, width) = (len as usize, rng.choice([1, 8]).unwrap());
        let (values, index) =
            (on.tensor(&vec![1f32; len * width], &[len, width]), on.list(&vec![0; len]));
        let (offsets, shape) = (on.list(&offsets), [groups, width]);
        let (mut out, mut arg) = (Tensor::zeros(on, &shape)?, Tensor::zeros(on, &shape)?);
        let mut scratch = Tensor::zeros(on, &[1 << 20])?;
        let scratch = Workspace::new(&mut scratch);
        let has_arg = round % 4 < 2;
        let call = if !has_arg {
            embedding_bag_into(
                on,
                &values,
                &index,
                &offsets,
                Sum,
                &mut out,
                scratch,
                BagOptions::new(),
            )
        } else if rng.bool() {
            let options = SegmentOptions::new();
            segment_reduce_with_arg_into(
                on, &values, &offsets, Max, &mut out, &mut arg, scratch, options,
            )
        } else {
            let options = BagOptions::new();
            embedding_bag_with_arg_into(
                on, &values, &index, &offsets, Max, &mut out, &mut arg, scratch, options,
            )
        };
        let bad = *on.settle(call).unwrap_err().bad_index().unwrap();
        assert_eq!((bad.list, bad.position), (BadList::Offsets, first_bad), "in round {round}");
        assert_same(&out.to_vec(on)?, &vec![0.0; groups * width], round);
        assert_same(&arg.to_vec(on)?, &vec![-i64::from(has_arg); groups * width], round);
    }
    Ok(())
}

/// A row so wide that over 8,192 blocks share it, in a workspace that is full of ones.
fn shared_findings_start_clear_and_keep_a_bad_offset(on: &On) -> Result<()> {
    let (width, one, options) = (32 * 8200 + 1, on.list(&[1]), SegmentOptions::new());
    let values = one.view().broadcast_to(&[2, width])?;
    for (end, expected) in [(2, 2), (3, 0)] {
        let (offsets, mut out) = (on.list(&[0, end]), on.tensor(&vec![7; width], &[1, width]));
        let bytes = segment_reduce_workspace(on, values, &offsets, Sum, options)?;
        let mut scratch = on.list(&vec![0xFF; bytes]);
        let scratch = Workspace::new(&mut scratch);
        let call = segment_reduce_into(on, values, &offsets, Sum, &mut out, scratch, options);
        assert_eq!(on.settle(call).is_err(), end == 3);
        assert_same(&out.to_vec(on)?, &vec![expected; width], end);
    }
    Ok(())
}

/// One block among over 8,192 meets a long bag, or a bad entry.
fn very_many_blocks_share_their_findings(on: &On) -> Result<()> {
    let (len, long) = (10_000_000, 1000);
    let offsets = on.list(&(0..=len - long).step_by(10).chain([len]).collect::<Vec<i32>>());
    let (table, mut index) = (on.list(&[1, 2]), vec![0; len as usize]);
    let mut expected = vec![10; offsets.len() - 1];
    expected[offsets.len() - 2] = long;
    let mut out = embedding_bag(on, &table, &on.list(&index), &offsets, Sum, BagOptions::new())?;
    assert_same(&out.to_vec(on)?, &expected, ());

    index[7_000_001] = 2;
    let (index, options) = (on.list(&index), BagOptions::new());
    let bytes = embedding_bag_workspace(on, &table, &index, &offsets, Sum, options)?;
    let mut scratch = Tensor::zeros(on, &[bytes])?;
    let scratch = Workspace::new(&mut scratch);
    let call = embedding_bag_into(on, &table, &index, &offsets, Sum, &mut out, scratch, options);
    assert_eq!(on.settle(call).unwrap_err().bad_index().unwrap().position, 7_000_001);
    assert_same(&out.to_vec(on)?, &vec![0; expected.len()], ());
    Ok(())
}
