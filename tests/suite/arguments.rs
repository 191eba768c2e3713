//! Wrong arguments are errors that name the numbers, never panics or aborts.

use gatherix::*;

use crate::support::{GATHERS, On, assert_fails, defaults, tests};

tests! {
    ALL: [
        shapes_that_do_not_fit,
        huge_sizes_are_errors_and_the_process_lives,
    ]
    EMULATOR_AND_GPU: [
        mixed_devices_are_both_named,
    ]
    CPU_AND_GPU: [
        a_gpu_that_does_not_exist,
    ]
}

fn shapes_that_do_not_fit(on: &On) -> Result<()> {
    let (table, index) = (on.tensor(&[1, 2, 3, 4, 5, 6], &[3, 2]), on.list(&[0, 1]));
    let (mut out, none) = (on.tensor(&[9; 2], &[1, 2]), Workspace::none);
    let fails = |result: Result<()>, message| assert_fails(result, ErrorKind::Shape, message);
    fails(
        index_select(on, &table, 2, &index, defaults()).map(drop),
        "index_select: dim 2 is outside -2..2, for shape [3, 2]",
    );
    fails(
        index_select_workspace(on, &table, isize::MIN, &index, defaults()).map(drop),
        "index_select: dim -9223372036854775808 is outside -2..2, for shape [3, 2]",
    );
    fails(
        index_select(on, &table, 0, &table, defaults()).map(drop),
        "index_select: index must have one dimension, but has shape [3, 2]",
    );
    fails(
        index_select_into(on, &table, 0, &index, &mut out, none(), defaults()),
        "index_select: out has shape [1, 2], but the result has [2, 2]",
    );
    fails(
        index_select_cat(on, [&table, &table], [&index], defaults()).map(drop),
        "index_select_cat: there are 2 sources, but 1 indices",
    );
    fails(
        index_select_cat(on, [&table, &table], [&index, &table], defaults()).map(drop),
        "index_select_cat: indices[1] must have one dimension, but has shape [3, 2]",
    );
    fails(
        index_select_cat_into(on, [&table], [&index], &mut out, none(), defaults()),
        "index_select_cat: out has shape [1, 2], but the result has [4]",
    );
    fails(
        sparse_gather(on, &table, &index, Some(3), defaults()).map(drop),
        "sparse_gather: count is 3, but the index has 2 entries",
    );
    fails(
        sparse_gather_into(on, &table, &index, None, &mut out, none(), defaults()),
        "sparse_gather: count is 2, but out has 1 rows",
    );
    fails(
        padded_index_select(on, &table, &table, &index, defaults()).map(drop),
        "padded_index_select: col must have one dimension, but has shape [3, 2]",
    );
    assert_eq!(out.to_vec(on)?, [9, 9]);
    Ok(())
}

fn huge_sizes_are_errors_and_the_process_lives(on: &On) -> Result<()> {
    let (table, zero) = (on.tensor(&[1.0f32; 4], &[1, 4]), on.list(&[0]));
    let cases = [
        (1 << 45, ErrorKind::OutOfMemory),
        (1 << 62, ErrorKind::Shape),
        (usize::MAX, ErrorKind::Shape),
    ];
    for (size, kind) in cases {
        assert_eq!(Tensor::<f32>::zeros(on, &[size, 4]).unwrap_err().kind(), kind);
    }
    for (size, kind) in [(1 << 45, ErrorKind::OutOfMemory), (1 << 60, ErrorKind::Shape)] {
        let index = zero.view().broadcast_to(&[size])?;
        let errors = [
            index_select(on, &table, 0, index, defaults()).unwrap_err(),
            index_select_cat(on, [&table], [index], defaults()).unwrap_err(),
            sparse_gather(on, &table, index, None, defaults()).unwrap_err(),
            padded_index_select(on, &table, &zero, index, defaults()).unwrap_err(),
        ];
        for (error, gather) in errors.iter().zip(GATHERS) {
            assert_eq!((error.kind(), error.operator()), (kind, gather.name()), "{error}");
        }
        assert_eq!(index.to_vec(on).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    let index = zero.view().broadcast_to(&[1 << 58])?;
    let overflow = index_select_cat(on, [&table; 17], [index; 17], defaults());
    assert_fails(
        overflow,
        ErrorKind::Shape,
        "index_select_cat: the result's size overflows at sources[15]",
    );
    assert_eq!(index_select(on, &table, 0, &zero, defaults())?.to_vec(on)?, [1.0; 4]);
    Ok(())
}

fn mixed_devices_are_both_named(on: &On) -> Result<()> {
    let (table, index, mut out) = (on.list(&[1, 2]), on.list(&[0, 1]), on.list(&[9, 9]));
    let mut host = Tensor::from_vec(&Stream::cpu(), vec![0, 1], &[2])?;
    let fails = |result: Result<()>, operand: &str| {
        assert_fails(
            result,
            ErrorKind::Device,
            &format!("{operand} is on cpu, but the stream is on cuda:0"),
        );
    };
    let (none, options) = (Workspace::none, defaults());
    fails(index_select(on, &table, 0, &host, options).map(drop), "index_select: index");
    fails(index_select(on, &host, 0, &index, options).map(drop), "index_select: input");
    fails(
        index_select_cat(on, [&table; 2], [&index, &host], options).map(drop),
        "index_select_cat: indices[1]",
    );
    fails(sparse_gather(on, &table, &host, None, options).map(drop), "sparse_gather: index");
    fails(
        padded_index_select(on, &table, &host, &index, options).map(drop),
        "padded_index_select: col",
    );
    fails(
        index_select_into(on, &table, 0, &index, &mut host, none(), options),
        "index_select: out",
    );
    fails(host.to_vec(on).map(drop), "to_vec: the tensor");
    fails(host.copy_from_slice(on, &[1, 2]), "copy_from_slice: the tensor");
    let mut bytes = [0u8; 8];
    let scratch = Workspace::new(TensorViewMut::from_slice(&mut bytes, &[8])?);
    fails(
        index_select_into(on, &table, 0, &index, &mut out, scratch, options),
        "index_select: the workspace",
    );

    let message = "index_select: input is on cuda:0, but the stream is on cpu";
    assert_fails(
        index_select(&Stream::cpu(), &table, 0, &host, options),
        ErrorKind::Device,
        message,
    );
    Ok(())
}

fn a_gpu_that_does_not_exist(on: &On) -> Result<()> {
    let error = Stream::new(Device::Cuda(usize::MAX)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoGpu);
    assert!(error.to_string().starts_with("Stream::new: there is no "), "{error}");
    on.synchronize()?;
    Ok(())
}
