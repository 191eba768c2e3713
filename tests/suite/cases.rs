//! Inputs that break other libraries, each put to every gather.

use gatherix::*;

use crate::support::{GATHERS, On, assert_same, defaults, tests};

tests! {
    ALL: [
        empty_in_any_dimension,
        as_many_indices_as_rows_or_more,
        a_vector_tail_leaves_its_neighbours_untouched,
        transposed_input,
        broadcast_input,
        odd_addresses,
        strided_index,
        one_hot_row,
    ]
    CPU_AND_GPU: [
        very_many_rows,
    ]
}

fn empty_in_any_dimension(on: &On) -> Result<()> {
    let cases: [([usize; 2], &[i64], [usize; 2]); 3] =
        [([3, 2], &[], [0, 2]), ([3, 0], &[1], [1, 0]), ([0, 2], &[], [0, 2])];
    for gather in GATHERS {
        for (shape, index, expected) in cases {
            let table = Tensor::<f32>::zeros(on, &shape)?;
            let result = gather.rows(on, &table, &on.list(index), defaults())?;
            assert_eq!((result.shape(), result.to_vec(on)?), (&expected[..], vec![]), "{gather:?}");
        }
    }
    Ok(())
}

fn as_many_indices_as_rows_or_more(on: &On) -> Result<()> {
    for gather in GATHERS {
        let result = gather.rows(on, &on.list(&[10, 20]), &on.list(&[1, 0, 1]), defaults())?;
        assert_eq!(result.to_vec(on)?, [20, 10, 20], "{gather:?}");
    }
    Ok(())
}

fn a_vector_tail_leaves_its_neighbours_untouched(on: &On) -> Result<()> {
    let (table, nan) = (on.tensor(&[0.0f32, 7.0, 0.0, 0.0, 0.0], &[1, 5]), f32::NAN);
    for gather in GATHERS {
        let mut buffer = on.list(&[nan; 12]);
        let out = buffer.view_mut().narrow(0, 4, 5)?.reshape(&[1, 5])?;
        gather.rows_into(on, &table, &on.list(&[0]), out, defaults())?;
        let expected = [nan, nan, nan, nan, 0.0, 7.0, 0.0, 0.0, 0.0, nan, nan, nan];
        assert_same(&buffer.to_vec(on)?, &expected, gather);
    }
    Ok(())
}

fn transposed_input(on: &On) -> Result<()> {
    let table = on.tensor(&[1, 2, 3, 4], &[2, 2]);
    for gather in GATHERS {
        let result =
            gather.rows(on, table.view().transpose(0, 1)?, &on.list(&[0, 0, 1]), defaults())?;
        assert_eq!(result.to_vec(on)?, [1, 3, 1, 3, 2, 4], "{gather:?}");
    }
    Ok(())
}

fn broadcast_input(on: &On) -> Result<()> {
    let one = on.list(&[5]);
    for gather in GATHERS {
        let table = one.view().broadcast_to(&[1 << 40, 3])?;
        let result = gather.rows(on, table, &on.list(&[(1i64 << 40) - 1, 0]), defaults())?;
        assert_eq!(result.to_vec(on)?, [5; 6], "{gather:?}");
    }
    Ok(())
}

fn odd_addresses(on: &On) -> Result<()> {
    let halves = |values: &[u8]| values.iter().map(|&value| f16::from(value)).collect::<Vec<_>>();
    let input = on.list(&halves(&[99, 1, 2, 3, 4, 5, 6, 7, 8, 9, 99]));
    let table = input.view().narrow(0, 1, 9)?.reshape(&[3, 3])?;
    assert_eq!(table.as_ptr().addr() % 4, 2);
    for gather in GATHERS {
        let mut buffer = on.list(&halves(&[77; 11]));
        let out = buffer.view_mut().narrow(0, 1, 9)?.reshape(&[3, 3])?;
        gather.rows_into(on, table, &on.list(&[2, 0, 1]), out, defaults())?;
        assert_eq!(buffer.to_vec(on)?, halves(&[77, 7, 8, 9, 1, 2, 3, 4, 5, 6, 77]), "{gather:?}");
    }
    Ok(())
}

fn strided_index(on: &On) -> Result<()> {
    let (table, index) = (on.list(&[10, 20, 30]), on.list(&[2, 9, 0, 9]));
    for gather in GATHERS {
        let result = gather.rows(on, &table, index.view().step_by(0, 2)?, defaults())?;
        assert_eq!(result.to_vec(on)?, [30, 10], "{gather:?}");
    }
    Ok(())
}

fn one_hot_row(on: &On) -> Result<()> {
    let (table, index) = (on.list(&[10u16, 20, 30]), on.list(&vec![1i32; 1_000_000]));
    for gather in GATHERS {
        let result = gather.rows(on, &table, &index, defaults())?;
        assert_same(&result.to_vec(on)?, &vec![20; 1_000_000], gather);
    }
    Ok(())
}

fn very_many_rows(on: &On) -> Result<()> {
    let row: Vec<f32> = (1..=16u8).map(f32::from).collect();
    let (table, index) = (on.tensor(&row, &[1, 16]), Tensor::<i64>::zeros(on, &[4_194_304])?);
    let expected = row.repeat(index.len());
    for gather in GATHERS {
        assert_same(&gather.rows(on, &table, &index, defaults())?.to_vec(on)?, &expected, gather);
    }
    Ok(())
}
