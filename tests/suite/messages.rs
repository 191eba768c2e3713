//! `EdgePlan`, `spmm`, `sddmm` and their gradients, against a model that works one element at a
//! time.

use gatherix::Reduction::*;
use gatherix::*;

use crate::support::case::{Case, for_each_float};
use crate::support::graph::Drawn;
use crate::support::model::ordered_sum;
use crate::support::numbers::Summable;
use crate::support::random::{self, Operand, Strides};
use crate::support::{Backend, On, assert_fails, assert_same, tests};

tests! {
    ALL: [
        spmm_and_its_gradients_follow_the_model,
        fusing_changes_no_bit,
        a_hub_follows_the_tree_at_every_size,
        results_that_outgrow_the_cache_reach_their_places,
        a_bag_takes_wide_weights,
        gcn_weights_follow_the_degrees,
        a_bad_edge_is_named,
        mismatched_shapes_name_both,
        a_graph_may_lack_nodes_and_edges,
    ]
    EMULATOR_AND_GPU: [
        a_bad_plan_gives_zeros_and_its_error_on_every_use,
        a_gradient_is_captured_once_the_plan_is_flipped,
    ]
}

/// The order of a dot product.
fn dot<T: Summable>(terms: impl Iterator<Item = T::Accumulator>) -> Option<T::Accumulator> {
    let terms = Vec::from_iter(terms);
    let chain = |first| terms.iter().copied().skip(first).step_by(32).reduce(T::plus);
    let mut level = Vec::from_iter((0..32).filter_map(chain));
    while level.len() > 1 {
        level = level.chunks(2).filter_map(|pair| pair.iter().copied().reduce(T::plus)).collect();
    }
    level.pop()
}

/// Often with whole vectors, and then mostly aligned to them.
fn operand<T: Summable>(
    case: &mut Case,
    shape: &[usize],
    is_plain: bool,
    strides: Strides,
) -> Operand<T> {
    case.numbers(shape, if is_plain { Strides::Contiguous } else { strides })
}

fn spmm_case<T: Summable<Accumulator: Summable> + Float>(mut case: Case) -> Result<()> {
    let (on, is_plain) = (case.on, case.rng.u8(..3) > 0);
    let row = match case.rng.u8(..6) {
        0 => case.shape(100)[1..].to_vec(),
        1 => vec![case.extent(300)],
        2 => vec![1024 + 8 * case.extent(40)],
        _ => vec![case.extent(3), 8 * case.extent(6)],
    };
    let width: usize = row.iter().product();
    let graph = Drawn::new(&mut case, (40_000 / width.max(8)).clamp(100, 2500))?;
    let (plan, len, [sources, targets]) = (&graph.plan, graph.ends.len(), graph.plan.size());
    let shape = |rows: usize| [&[rows], &row[..]].concat();
    let mut input = |rows| operand::<T>(&mut case, &shape(rows), is_plain, Strides::Any);
    let (x, grad) = (input(sources), input(targets));
    let of_weights = shape(len)[..case.rng.usize(1..=row.len() + 1)].to_vec();
    let narrow = operand::<T>(&mut case, &of_weights, is_plain, Strides::Any);
    let wide = operand::<T::Accumulator>(&mut case, &of_weights, is_plain, Strides::Any);
    let widened = |operand: &Operand<T>| Vec::from_iter(operand.values().into_iter().map(T::widen));
    let (options, weights) = match case.rng.u8(..4) {
        0 => (SpmmOptions::new(), None),
        1 => (SpmmOptions::new().wide_weights(wide.view()), Some(wide.values())),
        _ => (SpmmOptions::new().weights(narrow.view()), Some(widened(&narrow))),
    };
    let heads: usize = if weights.is_some() { of_weights[1..].iter().product() } else { 1 };
    let weigh = |edge: usize, column: usize, value| match &weights {
        Some(weights) => T::times(weights[edge * heads + column / (width / heads)], value),
        None => value,
    };
    let (xs, grads, zero) = (widened(&x), widened(&grad), T::zeroed().widen());

    let (how, by_target) = (case.rng.choice([Sum, Sum, Mean, Min, Max]).unwrap(), graph.groups(1));
    let (mut expected, mut winners) = (vec![], vec![]);
    for (edges, column) in by_target.iter().flat_map(|edges| (0..width).map(move |at| (edges, at)))
    {
        let terms = Vec::from_iter(
            edges.iter().map(|&(edge, from)| weigh(edge, column, xs[from * width + column])),
        );
        let beats =
            |a: usize, b: usize| if how == Min { terms[a] < terms[b] } else { terms[a] > terms[b] };
        let best = (0..terms.len()).reduce(|best, at| if beats(at, best) { at } else { best });
        winners.push(best.map_or(-1, |at| edges[at].0 as i64));
        expected.push(T::narrow(best.map_or(zero, |best| match how {
            Sum => ordered_sum(&terms, T::plus).unwrap(),
            Mean => T::mean(&terms, terms.len()),
            _ => terms[best],
        })));
    }
    let mut out = operand::<T>(&mut case, &shape(targets), is_plain, Strides::Distinct);
    let mut arg = case.operand::<i64>(&shape(targets), Strides::Distinct);
    let mut scratch = case.scratch(spmm_workspace(on, x.view(), plan, how, options)?);
    let workspace = Workspace::new(scratch.view_mut());
    let saved = if matches!(how, Sum | Mean) {
        spmm_into(on, x.view(), plan, how, out.view_mut(), workspace, options)?;
        if how == Sum { Saved::Sum } else { Saved::Mean }
    } else {
        spmm_with_arg_into(
            on,
            x.view(),
            plan,
            how,
            out.view_mut(),
            arg.view_mut(),
            workspace,
            options,
        )?;
        case.check(Ok(()), &arg, &winners, None)?;
        Saved::Arg(arg.view())
    };
    case.check_numbers(Ok(()), &out, &expected, None)?;

    let of_message = |edge: usize, to: usize, column: usize| match (how, to * width + column) {
        (Mean, at) => T::mean(&[grads[at]], by_target[to].len()),
        (Min | Max, at) if winners[at] != edge as i64 => zero,
        (_, at) => grads[at],
    };
    let mut expected = vec![];
    for (edges, column) in
        graph.groups(0).iter().flat_map(|edges| (0..width).map(move |at| (edges, at)))
    {
        let terms =
            edges.iter().map(|&(edge, to)| weigh(edge, column, of_message(edge, to, column)));
        expected.push(T::narrow(ordered_sum(&Vec::from_iter(terms), T::plus).unwrap_or(zero)));
    }
    let mut out = operand::<T>(&mut case, &shape(sources), is_plain, Strides::Distinct);
    let mut scratch = case.scratch(spmm_backward_workspace(on, grad.view(), plan, saved, options)?);
    let call = spmm_backward_into(
        on,
        grad.view(),
        plan,
        saved,
        out.view_mut(),
        Workspace::new(scratch.view_mut()),
        options,
    );
    case.check_numbers(call, &out, &expected, None)?;

    let mut sums = vec![];
    for (edge, head) in (0..len).flat_map(|edge| (0..heads).map(move |head| (edge, head))) {
        let columns = head * (width / heads)..(head + 1) * (width / heads);
        let sum = graph.ends[edge].and_then(|[from, to]| {
            dot::<T>(columns.map(|at| T::times(xs[from * width + at], of_message(edge, to, at))))
        });
        sums.push(sum.unwrap_or(zero));
    }
    let of_weights = if weights.is_some() { of_weights } else { vec![len] };
    let mut out = operand::<T>(&mut case, &of_weights, is_plain, Strides::Distinct);
    let bytes = spmm_weights_backward_workspace(on, grad.view(), x.view(), plan, saved, options)?;
    let mut scratch = case.scratch(bytes);
    let call = spmm_weights_backward_into(
        on,
        grad.view(),
        x.view(),
        plan,
        saved,
        out.view_mut(),
        Workspace::new(scratch.view_mut()),
        options,
    );
    case.check_numbers(call, &out, &Vec::from_iter(sums.iter().copied().map(T::narrow)), None)?;
    let mut out = operand::<T::Accumulator>(&mut case, &of_weights, is_plain, Strides::Distinct);
    let bytes =
        spmm_wide_weights_backward_workspace(on, grad.view(), x.view(), plan, saved, options)?;
    let mut scratch = case.scratch(bytes);
    let call = spmm_wide_weights_backward_into(
        on,
        grad.view(),
        x.view(),
        plan,
        saved,
        out.view_mut(),
        Workspace::new(scratch.view_mut()),
        options,
    );
    case.check_numbers(call, &out, &sums, None)
}

fn spmm_and_its_gradients_follow_the_model(on: &On) -> Result<()> {
    for_each_float!(spmm_case, on, 60);
    Ok(())
}

fn fusing_changes_no_bit(on: &On) -> Result<()> {
    const NODES: usize = 50;
    const EDGES: usize = 20_000;
    let mut case = Case::new(on, random::seed());
    let mut ends = |skew| {
        on.list(&Vec::from_iter(
            (0..EDGES).map(|_| (NODES as f64 * case.rng.f64().powi(skew)) as i64),
        ))
    };
    let (source, target) = (ends(1), ends(60));
    let (x, weights) = (
        case.numbers::<f32>(&[NODES, 8], Strides::Any),
        case.numbers::<f32>(&[EDGES], Strides::Any),
    );
    let plan = EdgePlan::new(on, &source, &target, [NODES; 2], PlanOptions::new())?;
    let (rows, each) = (
        index_select(on, x.view(), 0, &source, GatherOptions::new())?.to_vec(on)?,
        weights.values(),
    );
    let rows =
        on.tensor(&Vec::from_iter((0..8 * EDGES).map(|at| each[at / 8] * rows[at])), &[EDGES, 8]);
    for how in [Sum, Mean, Min, Max] {
        let fused = spmm(on, x.view(), &plan, how, SpmmOptions::new().weights(weights.view()))?;
        let unfused = index_reduce(on, &rows, 0, &target, NODES, how, ScatterOptions::new())?;
        assert_same(&fused.to_vec(on)?, &unfused.to_vec(on)?, how);
    }
    let offsets = on.list(&Vec::from_iter((0..=NODES).map(|bag| (bag * EDGES / NODES) as i64)));
    let plan = EdgePlan::from_csr(on, &offsets, &source, NODES, PlanOptions::new())?;
    let of_bags = embedding_bag_weights_backward(
        on,
        x.view(),
        x.view(),
        &source,
        &offsets,
        BagOptions::new(),
    )?;
    assert_same(
        &sddmm(on, x.view(), x.view(), &plan, SddmmOptions::new())?.to_vec(on)?,
        &of_bags.to_vec(on)?,
        "sddmm",
    );
    Ok(())
}

fn a_hub_follows_the_tree_at_every_size(on: &On) -> Result<()> {
    let sizes = [0, 64, 65, 192, 193, 0, 7 * 64, 255 * 64, 256 * 64, 256 * 64 + 1, 0];
    check_hubs(on, &sizes, 21)?;
    // Several threads share each of these few and narrow leaves.
    let sizes = [0, 1, 7, 8, 9, 31, 33, 63, 64, 65, 193];
    [1, 3, 4, 16].into_iter().try_for_each(|width| check_hubs(on, &sizes, width))
}

fn check_hubs(on: &On, sizes: &[usize], width: usize) -> Result<()> {
    let mut case = Case::new(on, random::seed());
    let x = Vec::from_iter((0..100 * width).map(|_| case.rng.f32()));
    let draw = |size: &usize| Vec::from_iter((0..*size).map(|_| case.rng.i64(0..100)));
    let sources = Vec::from_iter(sizes.iter().map(draw));
    let ends = (0..=sizes.len()).map(|end| sizes[..end].iter().sum::<usize>() as i64);
    let (offsets, source) = (on.list(&Vec::from_iter(ends)), on.list(&sources.concat()));
    let plan = EdgePlan::from_csr(on, &offsets, &source, 100, PlanOptions::new())?;
    let sums = spmm(on, &on.tensor(&x, &[100, width]), &plan, Sum, SpmmOptions::new())?;
    let expected = (0..sizes.len() * width).map(|at| {
        let terms = sources[at / width].iter().map(|row| x[*row as usize * width + at % width]);
        ordered_sum(&Vec::from_iter(terms), |a, b| a + b).unwrap_or(0.0)
    });
    assert_same(&sums.to_vec(on)?, &Vec::from_iter(expected), width);
    Ok(())
}

/// `sddmm` writes them in the order of its sort, and then moves them a band at a time, unless the
/// edges came nearly in that order.
fn results_that_outgrow_the_cache_reach_their_places(on: &On) -> Result<()> {
    [false, true].into_iter().try_for_each(|is_sorted| check_many_dots(on, is_sorted))
}

fn check_many_dots(on: &On, is_sorted: bool) -> Result<()> {
    const NODES: usize = 300;
    const WIDTH: usize = 24;
    let len = if on.backend == Backend::Gpu { 14_000_001 } else { 20_001 };
    let mut rng = fastrand::Rng::with_seed(random::seed());
    // The last node does not exist, so its edges are skipped.
    let mut ends = [(); 2].map(|()| Vec::from_iter((0..len).map(|_| rng.u32(..=NODES as u32))));
    if is_sorted {
        ends[1].sort_unstable();
    }
    let x = Vec::from_iter((0..NODES * WIDTH).map(|at| (at / WIDTH) as f32));
    let (x, fill) = (on.tensor(&x, &[NODES, WIDTH]), PlanOptions::new().bounds(Bounds::Fill));
    let plan = EdgePlan::new(on, &on.list(&ends[0]), &on.list(&ends[1]), [NODES; 2], fill)?;
    let value = |end: usize, edge: usize| ends[end][edge] as usize % NODES;
    let expected = (0..len).map(|edge| (WIDTH * value(0, edge) * value(1, edge)) as f32);
    let dots = sddmm(on, &x, &x, &plan, SddmmOptions::new())?;
    assert_same(&dots.to_vec(on)?, &Vec::from_iter(expected), ());
    Ok(())
}

fn a_bag_takes_wide_weights(on: &On) -> Result<()> {
    let (index, offsets, ones) =
        (on.list(&[0, 0]), on.list(&[0, 2]), on.tensor(&[bf16::ONE; 8], &[1, 8]));
    // As `bf16` both weights would be 1,000 in size.
    let weights = on.list(&[1001.0f32, -1000.0]);
    let options = BagOptions::new().wide_weights(&weights);
    assert_eq!(
        embedding_bag(on, &ones, &index, &offsets, Sum, options)?.to_vec(on)?,
        [bf16::ONE; 8]
    );
    let of_table = embedding_bag_backward(on, &ones, &index, &offsets, 1, Saved::Sum, options)?;
    assert_eq!(of_table.to_vec(on)?, [bf16::ONE; 8]);
    let table = on.tensor(&[512.0, 1.0].map(bf16::from_f32), &[1, 2]);
    let sums = embedding_bag_wide_weights_backward(
        on,
        ones.view().narrow(1, 0, 2)?,
        &table,
        &index,
        &offsets,
        options,
    )?;
    assert_eq!(sums.to_vec(on)?, [513.0; 2]);
    Ok(())
}

fn gcn_weights_follow_the_degrees(on: &On) -> Result<()> {
    // Some sources are out of range, and some nodes are no edge's target.
    let (mut rng, nodes) = (fastrand::Rng::with_seed(0), 50);
    let ends =
        Vec::from_iter((0..3000).map(|_| [rng.usize(..=nodes), rng.usize(..49).pow(2) / 49]));
    let [source, target] =
        [0, 1].map(|end| on.list(&Vec::from_iter(ends.iter().map(|it| it[end] as i32))));
    let plan =
        EdgePlan::new(on, &source, &target, [nodes; 2], PlanOptions::new().bounds(Bounds::Fill))?;
    for (plan, end) in [(plan.flip(on)?, 0), (plan, 1)] {
        let kept = || ends.iter().filter(|it| it[0] < nodes);
        let degree = |node| kept().filter(|it| it[end] == node).count();
        let products = ends.iter().map(|it| degree(it[0]) * degree(it[1])).collect::<Vec<_>>();
        assert!(products.contains(&0) && products.iter().any(|it| *it > 1000));
        let narrow = |it: &usize| if *it == 0 { 0.0 } else { 1.0 / (*it as f32).sqrt() };
        let wide = |it: &usize| if *it == 0 { 0.0 } else { 1.0 / (*it as f64).sqrt() };
        assert_eq!(
            plan.gcn_weights::<f32>(on)?.to_vec(on)?,
            Vec::from_iter(products.iter().map(narrow))
        );
        assert_eq!(
            plan.gcn_weights::<f64>(on)?.to_vec(on)?,
            Vec::from_iter(products.iter().map(wide))
        );
    }
    let none = on.list::<i32>(&[]);
    let weights =
        |size| EdgePlan::new(on, &none, &none, size, PlanOptions::new())?.gcn_weights::<f32>(on);
    assert_eq!(weights([2, 2])?.shape(), [0]);
    assert!(weights([2, 3]).unwrap_err().to_string().contains("2 sources and 3 targets"));
    Ok(())
}

fn a_bad_edge_is_named(on: &On) -> Result<()> {
    let (good, bad) = (on.list(&[0i64, 1, 2]), on.list(&[0i64, (1 << 32) + 1, -9]));
    let plan = |source, target, bounds| {
        on.settle(EdgePlan::new(on, source, target, [3, 4], PlanOptions::new().bounds(bounds)))
    };
    let message = "EdgePlan: position 1 of source is 4294967297, outside 0..3";
    assert_fails(plan(&bad, &bad, Bounds::Error), ErrorKind::Index, message);
    let message = "EdgePlan: position 1 of target is 4294967297, outside -4..4";
    assert_fails(plan(&good, &bad, Bounds::Wrap), ErrorKind::Index, message);
    assert_eq!(
        plan(&good, &bad, Bounds::Error).unwrap_err().bad_index().unwrap().list,
        BadList::Target
    );

    let csr = |offsets: &[i32], source| {
        on.settle(EdgePlan::from_csr(on, &on.list(offsets), source, 3, PlanOptions::new()))
    };
    assert_eq!(csr(&[0, 3], &bad).unwrap_err().bad_index().unwrap().list, BadList::Source);
    let message = "EdgePlan: position 2 of offsets is 1, below the 2 before it";
    assert_fails(csr(&[0, 2, 1, 3], &good), ErrorKind::Index, message);
    assert_eq!(csr(&[0, 2], &good).unwrap_err().bad_index().unwrap().list, BadList::Offsets);
    Ok(())
}

fn mismatched_shapes_name_both(on: &On) -> Result<()> {
    let (ends, options) = (on.list(&[0, 1, 1]), PlanOptions::new());
    let message = "EdgePlan: source has shape [3], but target has [1]";
    assert_fails(
        EdgePlan::new(on, &ends, &on.list(&[0]), [2, 2], options),
        ErrorKind::Shape,
        message,
    );
    let (plan, zeros) = (EdgePlan::new(on, &ends, &ends, [2, 2], options)?, |shape: &[usize]| {
        Tensor::<f32>::zeros(on, shape)
    });
    let (x, weights) = (zeros(&[2, 4, 5])?, zeros(&[3, 5])?);
    let message = "spmm: weights has shape [3, 5], but 3 entries and x of shape [2, 4, 5] call for \
        [3, 4, 5], or for its first dimensions";
    assert_fails(
        spmm(on, &x, &plan, Sum, SpmmOptions::new().weights(&weights)),
        ErrorKind::Shape,
        message,
    );
    let message =
        "spmm: the edges have 2 nodes at that end, but x has shape [3, 5], with 3 along dim 0";
    assert_fails(spmm(on, &weights, &plan, Sum, SpmmOptions::new()), ErrorKind::Shape, message);
    let message = "sddmm: a has shape [2, 4, 5], but b has [2, 5], with other rows";
    assert_fails(
        sddmm(on, &x, &zeros(&[2, 5])?, &plan, SddmmOptions::new()),
        ErrorKind::Shape,
        message,
    );
    Ok(())
}

fn a_graph_may_lack_nodes_and_edges(on: &On) -> Result<()> {
    let (none, one, fill) =
        (on.list::<i32>(&[]), on.list(&[0]), PlanOptions::new().bounds(Bounds::Fill));
    for (ends, size @ [sources, targets]) in
        [(&none, [0, 0]), (&none, [2, 3]), (&one, [0, 3]), (&one, [2, 0])]
    {
        let plan = EdgePlan::new(on, ends, ends, size, fill)?;
        let [a, b] = size.map(|rows| on.tensor(&vec![1.0f32; 4 * rows], &[rows, 4]));
        assert_eq!(
            spmm(on, &a, &plan, Max, SpmmOptions::new())?.to_vec(on)?,
            vec![0.0; 4 * targets]
        );
        assert_eq!(
            spmm_backward(on, &b, &plan, Saved::Mean, SpmmOptions::new())?.to_vec(on)?,
            vec![0.0; 4 * sources]
        );
        assert_eq!(
            sddmm(on, &a, &b, &plan, SddmmOptions::new())?.to_vec(on)?,
            vec![0.0; ends.len()]
        );
    }
    Ok(())
}

fn a_bad_plan_gives_zeros_and_its_error_on_every_use(on: &On) -> Result<()> {
    let ends = Vec::from_iter((0..200).map(|edge| if edge == 150 { 7 } else { edge % 2 }));
    let (ends, x, other) = (on.list(&ends), on.tensor(&[1.0f32; 8], &[2, 4]), on.another_stream());
    let plan = EdgePlan::new(on, &ends, &ends, [2, 2], PlanOptions::new())?;
    on.synchronize().unwrap_err();
    let calls: [&dyn Fn() -> Result<Tensor<f32>>; 4] = [
        &|| plan.gcn_weights(on),
        &|| spmm(on, &x, &plan, Mean, SpmmOptions::new()),
        &|| spmm_backward(on, &x, &plan, Saved::Mean, SpmmOptions::new()),
        &|| sddmm(on, &x, &x, &plan, SddmmOptions::new()),
    ];
    for call in calls {
        assert!(call()?.to_vec(&other)?.iter().all(|value| *value == 0.0));
        let bad = *on.synchronize().unwrap_err().bad_index().unwrap();
        assert_eq!((bad.list, bad.position, bad.value), (BadList::Source, 150, 7));
    }
    Ok(())
}

fn a_gradient_is_captured_once_the_plan_is_flipped(on: &On) -> Result<()> {
    let (ends, grad) = (on.list(&[0, 1, 1]), on.list(&[1.0f32, 2.0]));
    let plan = EdgePlan::new(on, &ends, &ends, [2, 2], PlanOptions::new())?;
    let capture =
        || on.capture(|on| spmm_backward(on, &grad, &plan, Saved::Sum, SpmmOptions::new()));
    assert_eq!(capture().err().map(|error| error.kind()), Some(ErrorKind::Capture));
    plan.flip(on)?;
    let (mut graph, of_x) = capture()?;
    graph.launch()?;
    assert_eq!(of_x.to_vec(on)?, [1.0, 4.0]);
    Ok(())
}
