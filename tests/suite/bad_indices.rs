//! A bad index is an error that names it, and everything keeps working.

use gatherix::*;

use crate::support::{GATHERS, On, assert_fails, defaults, tests};

/// Every gather must refuse `position` of `index`, saying `what`.
#[track_caller]
fn check<I: IndexElement>(
    on: &On,
    shape: &[usize],
    index: &[I],
    bounds: Bounds,
    position: usize,
    what: &str,
) {
    let (table, index) = (Tensor::<f32>::zeros(on, shape).unwrap(), on.list(index));
    for gather in GATHERS {
        let result = on.settle(gather.rows(on, &table, &index, defaults().bounds(bounds)));
        let message = format!("{}: {} {what}", gather.name(), gather.place(position));
        assert_fails(result, ErrorKind::Index, &message);
    }
}

tests! {
    ALL: [
        the_error_names_the_numbers_and_the_next_call_works,
        an_index_is_checked_before_it_is_narrowed,
        policies_have_their_limits,
        an_index_is_checked_even_if_the_rows_are_empty,
        the_first_of_many_bad_positions_is_reported,
        bad_rows_are_zeros_and_the_others_are_written,
        a_padded_index_is_checked_against_col,
    ]
    CPU: [
        the_cpu_returns_the_error_from_the_call,
    ]
    EMULATOR_AND_GPU: [
        a_recorded_error_is_returned_once_by_whatever_comes_first,
        the_first_of_several_queued_errors_is_reported,
        a_new_stream_inherits_no_error,
    ]
}

fn the_error_names_the_numbers_and_the_next_call_works(on: &On) -> Result<()> {
    check(on, &[6], &[1, 30], Bounds::Error, 1, "30, outside 0..6");
    let table = on.list(&[0, 10, 20, 30, 40, 50]);
    for gather in GATHERS {
        let error = on.settle(gather.rows(on, &table, &on.list(&[1, 30]), defaults())).unwrap_err();
        let bad = error.bad_index().unwrap();
        assert_eq!(
            (error.operator(), bad.position, bad.value, bad.size),
            (gather.name(), 1, 30, 6)
        );
        assert_eq!(gather.rows(on, &table, &on.list(&[1, 3]), defaults())?.to_vec(on)?, [10, 30]);
    }
    Ok(())
}

fn an_index_is_checked_before_it_is_narrowed(on: &On) -> Result<()> {
    check(on, &[4], &[1, (1i64 << 32) + 2], Bounds::Error, 1, "4294967298, outside 0..4");
    check(on, &[4], &[1, u32::MAX], Bounds::Wrap, 1, "4294967295, outside -4..4");
    Ok(())
}

fn policies_have_their_limits(on: &On) -> Result<()> {
    check(on, &[3], &[0, -1], Bounds::Error, 1, "-1, outside 0..3");
    check(on, &[3], &[-3, -4], Bounds::Wrap, 1, "-4, outside -3..3");
    check(on, &[3], &[3], Bounds::Wrap, 0, "3, outside -3..3");
    check(on, &[3], &[i64::MIN], Bounds::Wrap, 0, "-9223372036854775808, outside -3..3");
    check(on, &[0, 2], &[0], Bounds::Clamp, 0, "0, outside 0..0");
    Ok(())
}

fn an_index_is_checked_even_if_the_rows_are_empty(on: &On) -> Result<()> {
    check(on, &[3, 0], &[1, 7], Bounds::Error, 1, "7, outside 0..3");
    let (table, seven) = (Tensor::<u8>::zeros(on, &[3, 0])?, on.list(&[7]));
    let result = index_select(on, &table, 0, seven.view().broadcast_to(&[1 << 60])?, defaults());
    let message = "index_select: position 0 of the index is 7, outside 0..3";
    assert_fails(on.settle(result), ErrorKind::Index, message);
    Ok(())
}

fn the_first_of_many_bad_positions_is_reported(on: &On) -> Result<()> {
    for (first, width) in [(0, 1), (255, 1), (256, 3), (4099, 1), (5001, 8), (9999, 2)] {
        let index: Vec<i32> = (0..10_000).map(|at| if at < first { 1 } else { at + 2 }).collect();
        let what = format!("{}, outside 0..2", first + 2);
        check(on, &[2, width], &index, Bounds::Error, first as usize, &what);
    }
    Ok(())
}

fn bad_rows_are_zeros_and_the_others_are_written(on: &On) -> Result<()> {
    let (table, index) = (on.tensor(&[1, 2, 3, 4], &[2, 2]), on.list(&[1, 5, 0]));
    for gather in GATHERS {
        let mut out = on.tensor(&[9; 6], &[3, 2]);
        let result = on.settle(gather.rows_into(on, &table, &index, &mut out, defaults().fill(7)));
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Index);
        assert_eq!(out.to_vec(on)?, [3, 4, 0, 0, 1, 2], "{gather:?}");
    }
    Ok(())
}

fn a_padded_index_is_checked_against_col(on: &On) -> Result<()> {
    let (table, col) = (on.list(&[10, 20, 30, 40]), on.list(&[3, 99]));
    let select = |index: &[i32]| {
        on.settle(padded_index_select(on, &table, &col, &on.list(index), defaults()))
    };
    let message = "padded_index_select: position 1 of the index is -2, outside 0..2";
    assert_fails(select(&[-1, -2, 1]), ErrorKind::Index, message);
    // An entry of `col` that nothing leads to is not looked at.
    assert_eq!(select(&[0, -1])?.to_vec(on)?, [40, 0]);
    Ok(())
}

fn the_cpu_returns_the_error_from_the_call(on: &On) -> Result<()> {
    assert!(index_select(on, &on.list(&[1]), 0, &on.list(&[1]), defaults()).is_err());
    on.synchronize()?;
    Ok(())
}

fn a_recorded_error_is_returned_once_by_whatever_comes_first(on: &On) -> Result<()> {
    let (table, index) = (on.list(&[1, 2]), on.list(&[2]));
    let (other, empty) = (on.another_stream(), on.list::<i32>(&[]));
    let collectors: [&dyn Fn() -> Result<()>; 4] =
        [&|| on.synchronize(), &|| on.poll(), &|| table.to_vec(on).map(drop), &|| {
            empty.to_vec(on).map(drop)
        }];
    for collect in collectors {
        let out = index_select(on, &table, 0, &index, defaults())?;
        // This waits for the call, and shows that its error is not another stream's business.
        assert_eq!(out.to_vec(&other)?, [0]);
        assert_eq!(collect().unwrap_err().operator(), "index_select");
        collectors.iter().try_for_each(|collect| collect())?;
    }
    Ok(())
}

fn the_first_of_several_queued_errors_is_reported(on: &On) -> Result<()> {
    let (table, first, second) = (on.list(&[1, 2]), on.list(&[5]), on.list(&[6]));
    let out = sparse_gather(on, &table, &first, None, defaults())?;
    out.to_vec(&on.another_stream())?;
    // On the emulator this call is still queued when the error is collected.
    index_select(on, &table, 0, &second, defaults())?;
    let message = "sparse_gather: position 0 of the index is 5, outside 0..2";
    assert_fails(on.poll(), ErrorKind::Index, message);
    on.synchronize()?;
    Ok(())
}

fn a_new_stream_inherits_no_error(on: &On) -> Result<()> {
    let (table, index) = (on.list(&[1, 2]), on.list(&[2]));
    for _ in 0..20 {
        let stream = on.another_stream();
        stream.synchronize()?;
        let (table, index) = (table.to_vec(on)?, index.to_vec(on)?);
        let (table, index) =
            (Tensor::from_vec(&stream, table, &[2])?, Tensor::from_vec(&stream, index, &[1])?);
        index_select(&stream, &table, 0, &index, defaults())?.to_vec(on)?;
    }
    Ok(())
}
