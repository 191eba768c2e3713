//! What the emulator sees of the launch configurations.

use gatherix::*;
use gatherix_kernels::catalog::Kernel;

use crate::support::{On, defaults, tests};

fn launched<T>(on: &On, call: Result<T>) -> Vec<&'static str> {
    on.settle(call).map(drop).unwrap();
    on.emulator.take_launched()
}

tests! {
    EMULATOR: [
        the_load_width_follows_row_size_and_alignment,
        sixty_four_sources_take_one_launch,
        hints_and_offsets_spare_the_sort,
        a_thread_takes_several_elements_of_a_long_unaligned_row,
        narrow_rows_and_short_lists_have_kernels_of_their_own,
        an_operator_only_queues_its_work,
    ]
}

fn the_load_width_follows_row_size_and_alignment(on: &On) -> Result<()> {
    let (buffer, index) = (Tensor::<u8>::zeros(on, &[1000])?, Tensor::<i32>::zeros(on, &[3000])?);
    let mut seen = vec![];
    for width in [1, 2, 4, 8, 16] {
        let names = ["rows", "scalars", "small", "cat"].map(|it| format!("gather_{it}_{width}"));
        let [rows, scalars, small, cat] = names.each_ref().map(String::as_str);
        let table = |bytes: usize, stride: usize, offset| {
            buffer.view().with_strides(&[2, bytes], &[stride as isize, 1], offset).unwrap()
        };
        let select = |table| launched(on, index_select(on, table, 0, &index, defaults()));
        assert_eq!(select(table(5 * width, 128, 0)), [rows], "by the row's size");
        assert_eq!(select(table(32, 32 + width, 0)), [rows], "by the stride");
        assert_eq!(select(table(32, 32, width)), [rows], "by the address");
        assert_eq!(select(table(width, width, 0)), [scalars]);
        assert_eq!(select(table(3 * width, 64, 0)), [if width <= 4 { scalars } else { rows }]);
        let few = index.view().narrow(0, 0, 5)?;
        let call = index_select(on, table(3 * width, 64, 0), 0, few, defaults());
        assert_eq!(launched(on, call), [small]);
        let sources = [table(32, 32, 0), table(3 * width, 64, 0)];
        assert_eq!(launched(on, index_select_cat(on, sources, [&index; 2], defaults())), [cat]);
        seen.extend(names);
    }
    fn of_slabs<T: Element>(on: &On, index: &Tensor<i32>) -> Vec<&'static str> {
        let slabs = Tensor::<T>::zeros(on, &[2, 16 / size_of::<T>()]).unwrap();
        launched(on, index_select(on, &slabs, 1, index, defaults()))
    }
    for select in [of_slabs::<u64>, of_slabs::<u32>, of_slabs::<u16>, of_slabs::<u8>] {
        seen.extend(select(on, &index).into_iter().map(String::from));
    }
    let beyond_the_cache = Tensor::<u8>::zeros(on, &[200, 512])?;
    seen.push(launched(on, index_select(on, &beyond_the_cache, 0, &index, defaults())).concat());
    let no_columns = Tensor::<u8>::zeros(on, &[1, 0])?;
    assert_eq!(launched(on, index_select(on, &no_columns, 0, &index, defaults())), ["check_index"]);
    for name in Kernel::all().map(|kernel| kernel.entry().name) {
        let moves_bytes = name.starts_with("gather") && !name.starts_with("gather_scaled");
        assert!(!moves_bytes || seen.contains(&name.into()), "{name} is never chosen");
    }
    Ok(())
}

fn sixty_four_sources_take_one_launch(on: &On) -> Result<()> {
    // Among them are sources without rows, without columns and without entries.
    let table =
        |number: usize| Tensor::<f32>::zeros(on, &[number % 5, 2, 2 * (number % 3)]).unwrap();
    let tables: Vec<_> = (0..128).map(table).collect();
    let indices: Vec<_> = (0..128).map(|number| on.list(&vec![0; number % 7])).collect();
    let options = defaults().bounds(Bounds::Fill).fill(1.5);
    for (sources, launches) in [(64, 1), (128, 2)] {
        let call = index_select_cat(on, &tables[..sources], &indices[..sources], options);
        assert_eq!(launched(on, call), vec!["gather_cat_16"; launches]);
    }
    Ok(())
}

fn hints_and_offsets_spare_the_sort(on: &On) -> Result<()> {
    let (index, source) = (on.list(&Vec::from_iter(0..5000)), Tensor::zeros(on, &[5000, 4])?);
    let add = |rows, index: TensorView<i32>, options| {
        let mut target = Tensor::<f32>::zeros(on, &[rows, 4]).unwrap();
        launched(on, index_add(on, &mut target, 0, index, &source, options))
    };
    let any_order = AddOptions::new().deterministic(false).bounds(Bounds::Clamp);
    assert_eq!(
        add(5000, index.view(), AddOptions::new().unique(true)),
        ["sort_count", "add_distinct_f32"]
    );
    assert_eq!(add(5000, index.view(), any_order), ["sort_count", "add_atomic_f32"]);
    assert_eq!(add(100, index.view(), any_order), ["fill", "add_atomic_f32", "commit_f32"]);
    let (few, rows) = (index.view().narrow(0, 0, 1024)?, source.view().narrow(0, 0, 1024)?);
    let add_few = |rows| {
        let mut target = Tensor::<f32>::zeros(on, &[100, 4]).unwrap();
        launched(on, index_add(on, &mut target, 0, few, rows, any_order))
    };
    assert_eq!(add_few(rows), ["add_small_f32"]);
    assert_eq!(add_few(rows.narrow(1, 0, 1)?.broadcast_to(&[1024, 4])?), ["add_atomic_f32"]);

    let offsets = on.list(&Vec::from_iter((0..=5000).step_by(10)));
    let two = ["sum_segments_f32_16", "join_segments_f32"];
    let call = segment_reduce(on, &source, &offsets, Reduction::Sum, SegmentOptions::new());
    assert_eq!(launched(on, call), two);
    let call = embedding_bag(on, &source, &index, &offsets, Reduction::Sum, BagOptions::new());
    assert_eq!(launched(on, call), two);
    Ok(())
}

fn a_thread_takes_several_elements_of_a_long_unaligned_row(on: &On) -> Result<()> {
    let (index, offsets) = (on.list(&[1; 100]), on.list(&Vec::from_iter(0..=100)));
    let edges = EdgePlan::from_csr(on, &offsets, &index, 2, PlanOptions::new())?;
    launched(on, Ok(()));
    for (width, of_bags, of_graph) in [
        (15, "sum_segments_f32", "spmm_general_f32"),
        (17, "sum_unaligned_f32", "spmm_unaligned_f32"),
        (36, "sum_segments_f32_16", "spmm_f32_16"),
    ] {
        let table = Tensor::<f32>::zeros(on, &[2, width])?;
        let call = embedding_bag(on, &table, &index, &offsets, Reduction::Mean, BagOptions::new());
        assert_eq!(launched(on, call)[0], of_bags);
        let call = spmm(on, &table, &edges, Reduction::Mean, SpmmOptions::new());
        assert_eq!(launched(on, call)[0], of_graph);
    }
    Ok(())
}

fn narrow_rows_and_short_lists_have_kernels_of_their_own(on: &On) -> Result<()> {
    let (index, rows) = (on.list(&[1; 20_000]), Tensor::<f32>::zeros(on, &[1000, 4])?);
    let (few, sum) = (index.view().narrow(0, 0, 1000)?, Reduction::Sum);
    let call = index_add(on, &mut Tensor::zeros(on, &[2, 4])?, 0, few, &rows, AddOptions::new());
    assert_eq!(launched(on, call), ["sum_short_f32_16"]);

    let offsets = on.list(&Vec::from_iter((0..=20_000).step_by(200)));
    let call = embedding_bag(on, &rows, &index, &offsets, sum, BagOptions::new());
    assert_eq!(launched(on, call), ["sum_nodes_f32_16", "join_segments_f32"]);

    let small = EdgePlan::new(on, few, few, [1000, 2], PlanOptions::new())?;
    let large = EdgePlan::new(on, &index, &index, [1000; 2], PlanOptions::new())?;
    launched(on, Ok(()));
    let call = spmm(on, &rows, &small, sum, SpmmOptions::new());
    assert_eq!(launched(on, call), ["spmm_relayed_f32_16", "join_sum_f32"]);
    let wide = Tensor::<f32>::zeros(on, &[1000, 24])?;
    let call = sddmm(on, &wide, &wide, &large, SddmmOptions::new());
    assert_eq!(launched(on, call), ["sddmm_f32_16", "unsort_4"]);

    let routing = Routing::new(on, &on.tensor(&[1, 0], &[1, 2]), 2, PlanOptions::new())?;
    let ([grad, y], weights) =
        ([1, 2].map(|rows| Tensor::zeros(on, &[rows, 512])), on.list(&[1f32; 2]));
    launched(on, Ok(()));
    let call = routing.unpermute_gradients(on, &grad?, &y?, SpmmOptions::new().weights(&weights));
    assert_eq!(launched(on, call), ["sddmm_spreading_f32_16"]);
    Ok(())
}

fn an_operator_only_queues_its_work(on: &On) -> Result<()> {
    let (table, index) = (on.list(&[1, 2]), on.list(&[1]));
    let call = index_select(on, &table, 0, &index, defaults());
    on.poll()?;
    assert_eq!(on.emulator.take_launched(), [""; 0]);
    assert_eq!(launched(on, call), ["gather_small_4"]);
    Ok(())
}
