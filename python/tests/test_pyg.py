"""Accelerated layers against PyG's own."""

import copy
import functools
import io
import pickle
import re
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import EdgeIndex, nn
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

import gatherix
from gatherix._primitives import OFFSETS
from gatherix.pyg import accelerate, report

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|torch-scatter|torch.jit)")

NODES, TARGETS, EDGES, WIDTH = 30, 20, 200, 6
REVERSED = {"flow": "target_to_source"}


def layer(kind, *args, **options):
    return functools.partial(getattr(nn, kind), *args, **options)


def gin(**options):
    return nn.GINConv(torch.nn.Linear(WIDTH, 4), **options)


SUMS = {
    "gcn": layer("GCNConv", WIDTH, 4),
    "gcn-improved": layer("GCNConv", -1, 4, improved=True, bias=False),
    "gcn-no-loops": layer("GCNConv", WIDTH, 4, add_self_loops=False),
    "gcn-plain": layer("GCNConv", WIDTH, 4, normalize=False, aggr="mean"),
    "gcn-cached": layer("GCNConv", WIDTH, 4, cached=True),
    "sg": layer("SGConv", WIDTH, 4, K=2),
    "appnp": layer("APPNP", 3, 0.2),
    "lg": layer("LGConv"),
    "lg-plain": layer("LGConv", normalize=False),
    "graph": layer("GraphConv", WIDTH, 4),
    "graph-mean": layer("GraphConv", WIDTH, 4, aggr="mean"),
    "sage": layer("SAGEConv", WIDTH, 4),
    "sage-options": layer("SAGEConv", WIDTH, 4, "sum", normalize=True, project=True),
    "gin": functools.partial(gin, train_eps=True),
}
EXTREMES = {
    "sage-max": layer("SAGEConv", WIDTH, 4, "max", root_weight=False),
    "graph-min": layer("GraphConv", WIDTH, 4, "min"),
}
ATTENTION = {
    "gat": layer("GATConv", WIDTH, 5, heads=3),
    "gat-options": layer("GATConv", (WIDTH, WIDTH), 4, 2, False, 0.1, residual=True),
    "gat-no-loops": layer("GATConv", WIDTH, 4, add_self_loops=False),
    "gatv2": layer("GATv2Conv", WIDTH, 5, heads=3),
    "gatv2-options": layer("GATv2Conv", WIDTH, 4, 2, False, share_weights=True, residual=True),
    "transformer": layer("TransformerConv", WIDTH, 5, heads=3),
    "transformer-options": layer("TransformerConv", WIDTH, 4, 2, False, beta=True),
}
LAYERS = SUMS | EXTREMES | ATTENTION
WEIGHTED = [it for it in LAYERS if it.startswith(("gcn", "sg", "appnp", "lg", "graph"))]
BIPARTITE = [it for it in LAYERS if it.startswith(("graph", "sage", "gin", "gat", "transformer"))]


@pytest.fixture
def rand(device):
    return lambda *shape: torch.rand(shape, dtype=torch.float64, device=device, requires_grad=True)


@pytest.fixture
def edges(device):
    """With repeated edges and self-loops, and lone nodes."""
    drawn = torch.randint(TARGETS - 2, (2, EDGES), device=device)
    drawn[0] += torch.randint(2, (EDGES,), device=device) * (NODES - TARGETS)
    return drawn


def leaves_of(value):
    if isinstance(value, SparseTensor):
        return [value.storage.value()]
    if isinstance(value, tuple | list):
        return [leaf for it in value for leaf in leaves_of(it)]
    return [value] if isinstance(value, torch.Tensor) else []


def outcome(model, args, options, learners=None):
    """The results, and the gradients of the parameters and of the inputs."""
    torch.manual_seed(1)
    results = [it.to_dense() for it in leaves_of(model(*args, **options))]
    learners = leaves_of([*args, *options.values()]) if learners is None else learners
    learners = [it for it in (*model.parameters(), *learners) if it.requires_grad]
    loss = sum((it * it.detach().cos()).sum() for it in results if it.is_floating_point())
    return results, torch.autograd.grad(loss, learners, materialize_grads=True)


def check(make, *args, status="fused", ours=None, learners=None, **options):
    theirs = make().to(leaves_of(args[0])[0].device, torch.float64)
    with torch.no_grad():
        theirs(*args, **options)
    for it in theirs.modules():
        if isinstance(it, nn.MessagePassing):
            it.reset_parameters()
    fast = accelerate(copy.deepcopy(theirs))
    # PyG's own choice among a node's repeated self-loops varies on a GPU.
    with deterministic():
        expected = outcome(theirs, args, options, learners)
    with NoVaryingSums():
        found = outcome(fast, ours or args, options, learners)
    torch.testing.assert_close(found, expected)
    assert all(status in it for it in report(fast).values()), report(fast)
    return fast, theirs


class deterministic:
    def __enter__(self):
        torch.use_deterministic_algorithms(True, warn_only=True)

    def __exit__(self, *_):
        torch.use_deterministic_algorithms(False)


class NoVaryingSums(TorchDispatchMode):
    SCATTERS = ("index_add", "index_copy", "index_put", "index_reduce", "scatter", "put")
    PRODUCTS = ("mm", "addmm", "_sparse_addmm", "_sparse_mm")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__ if func.namespace == "aten" else ""
        is_extreme = name.startswith("scatter_reduce") and args[4] in ("amin", "amax")
        if name.startswith((*self.SCATTERS, "embedding_dense_backward")) and not is_extreme:
            assert not args[0].is_floating_point(), func
        if name.startswith(self.PRODUCTS):
            assert all(it.layout == torch.strided for it in leaves_of(args)), func
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("flow", [{}, REVERSED], ids=["forward", "reversed"])
@pytest.mark.parametrize("form", ["tensor", "int32", "plan", "EdgeIndex"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_pygs(name, form, flow, rand, edges):
    x = rand(NODES, WIDTH)
    given = {
        "tensor": lambda: edges,
        "int32": edges.int,
        "plan": lambda: gatherix.EdgePlan(*edges, NODES),
        "EdgeIndex": lambda: EdgeIndex(edges, sparse_size=(NODES, NODES)),
    }[form]()
    check(functools.partial(LAYERS[name], **flow), x, edges, ours=(x, given))


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_without_edges(name, rand, edges):
    check(LAYERS[name], rand(NODES, WIDTH), edges[:, :0])


@pytest.mark.parametrize("has_plan", [False, True])
@pytest.mark.parametrize("name", WEIGHTED)
def test_weights_and_a_batch_of_features(name, has_plan, rand, edges):
    x, weights = rand(2, NODES, WIDTH), rand(EDGES)
    given = gatherix.EdgePlan(*edges, NODES) if has_plan else edges
    check(LAYERS[name], x, edges, weights, ours=(x, given, weights))


@pytest.mark.parametrize("name", BIPARTITE)
def test_bipartite_graphs(name, rand, edges):
    check(LAYERS[name], (rand(NODES, WIDTH), rand(TARGETS, WIDTH)), edges)
    reversed = functools.partial(LAYERS[name], **REVERSED)
    check(reversed, (rand(NODES, WIDTH), rand(NODES, WIDTH)), edges)
    if not name.startswith(("gatv2", "transformer")):
        check(LAYERS[name], (rand(NODES, WIDTH), None), edges, size=(NODES, TARGETS))


@pytest.mark.parametrize("layout", ["coo", "csr", "SparseTensor"])
@pytest.mark.parametrize("name", SUMS | ATTENTION)
def test_sparse_matrices(name, layout, rand, edges):
    x, size = rand(NODES, WIDTH), (NODES, NODES)
    matrix = torch.sparse_coo_tensor(edges.flip(0), rand(EDGES).detach(), size).coalesce()
    if layout == "SparseTensor":
        if not WITH_TORCH_SPARSE:
            pytest.skip("torch_sparse is not installed")
        has_values = name in SUMS
        matrix = SparseTensor.from_edge_index(
            matrix.indices(), matrix.values() if has_values else None, size
        )
    check(LAYERS[name], x, matrix.to_sparse_csr() if layout == "csr" else matrix, learners=[x])


@pytest.mark.parametrize("asks", [None, True])
@pytest.mark.parametrize("flow", [{}, REVERSED], ids=["forward", "reversed"])
@pytest.mark.parametrize("name", ATTENTION)
def test_edge_features_and_returned_weights(name, flow, asks, rand, edges):
    make, x = functools.partial(ATTENTION[name], **flow), rand(NODES, WIDTH)
    check(make, x, edges, return_attention_weights=asks)
    check(
        functools.partial(make, edge_dim=3), x, edges, rand(EDGES, 3), return_attention_weights=asks
    )


@pytest.mark.parametrize("name", ATTENTION)
def test_asking_for_the_weights_leaves_the_result_as_it_is(name, rand, edges):
    conv, x = accelerate(LAYERS[name]().to(edges.device, torch.float64)), rand(NODES, WIDTH)
    assert torch.equal(conv(x, edges, return_attention_weights=True)[0], conv(x, edges))


@pytest.mark.parametrize("fill", ["add", "max", "mul", 0.5, torch.tensor([1.0, 2.0, 3.0])], ids=str)
def test_the_features_of_self_loops(fill, rand, edges):
    make = functools.partial(ATTENTION["gat"], edge_dim=3, fill_value=fill)
    check(make, rand(NODES, WIDTH), edges, rand(EDGES, 3))


@pytest.mark.parametrize("name", ["appnp", "gat", "gatv2", "transformer"])
def test_dropout_draws_pygs_mask_where_no_self_loop_is_given(name, rand, edges):
    make = functools.partial(LAYERS[name], dropout=0.4)
    check(make, rand(NODES, WIDTH), edges[:, edges[0] != edges[1]])


@pytest.mark.parametrize("name", LAYERS)
def test_autocast_gives_pygs_types(name, device, edges):
    theirs, x = LAYERS[name]().to(device), torch.rand(NODES, WIDTH, device=device)
    with torch.autocast(device, torch.bfloat16):
        expected = theirs(x, edges)
        found = accelerate(copy.deepcopy(theirs))(x, edges)
    torch.testing.assert_close(found, expected, atol=0.1, rtol=0.05)


class Squared(nn.GCNConv):
    def message(self, x_j, edge_weight):
        return edge_weight[:, None] * x_j.square()


class Shifted(nn.SAGEConv):
    def forward(self, x, edge_index):
        return super().forward(x + 1, edge_index) + x[edge_index[0]].sum()


def hooked():
    conv = nn.GATConv(WIDTH, 4)
    conv.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    return conv


UNFUSED = {
    "own message": lambda: Squared(WIDTH, 4),
    "own forward": lambda: Shifted(WIDTH, 4),
    "hook": hooked,
    "MultiAggregation": layer("SAGEConv", WIDTH, 4, ["mean", "std", "softmax"]),
    "no fused ResGatedGraphConv": layer("ResGatedGraphConv", WIDTH, 4),
    "no fused TAGConv": layer("TAGConv", WIDTH, 4),
}


@pytest.mark.parametrize("reason", UNFUSED)
def test_what_is_not_fused_keeps_its_meaning_and_repeats(reason, rand, edges):
    x = rand(NODES, WIDTH)
    check(UNFUSED[reason], x, edges, status=reason)
    check(UNFUSED[reason], x, edges, status=reason, ours=(x, gatherix.EdgePlan(*edges, NODES)))


def test_an_unfused_layer_repeats_on_a_sparse_matrix(rand, edges):
    x = rand(NODES, WIDTH)
    matrix = torch.sparse_coo_tensor(edges, rand(EDGES).detach(), (NODES, NODES)).to_sparse_csr()
    check(UNFUSED["no fused TAGConv"], x, matrix, status="TAGConv", learners=[x])


def test_an_unfused_softmax_repeats_on_a_sparse_matrix(rand, edges):
    x = rand(NODES, WIDTH)
    matrix = torch.sparse_coo_tensor(edges, rand(EDGES).detach(), (NODES, NODES)).to_sparse_csr()
    check(layer("AGNNConv", add_self_loops=False), x, matrix, status="AGNNConv", learners=[x])


@pytest.mark.parametrize("name", ["gcn", "gat", "gat-options", "gatv2", "transformer"])
def test_sparse_features(name, rand, edges):
    check(LAYERS[name], rand(NODES, WIDTH).detach().round().to_sparse(), edges)


def test_unknown_code_is_not_fused(monkeypatch, rand, edges):
    before = accelerate(nn.GCNConv(WIDTH, 4))
    monkeypatch.setattr(nn.GCNConv, "message", Squared.message)
    assert report(before) == {"": "it has its own message"}
    check(LAYERS["gcn"], rand(NODES, WIDTH), edges, status="not one that gatherix knows")


def test_a_cache_is_shared_with_pygs_code(rand, edges):
    x, theirs = rand(NODES, WIDTH), nn.GCNConv(WIDTH, 4, cached=True).to(edges.device).double()
    fast = accelerate(copy.deepcopy(theirs))
    expected, _ = theirs(x, edges), fast(x, edges)
    other = edges[:, :5]
    torch.testing.assert_close(fast(x, other), expected)
    torch.testing.assert_close(copy.deepcopy(fast)(x, other), expected)
    torch.testing.assert_close(accelerate(theirs)(x, other), expected)
    fast.register_propagate_forward_hook(lambda *_: None)
    torch.testing.assert_close(fast(x, other), expected)
    fast.reset_parameters()
    assert fast._cached_edge_index is None


def test_an_explainer_sees_pygs_messages(rand, edges):
    theirs, x = nn.GCN(WIDTH, 8, 2, 3).to(edges.device), rand(NODES, WIDTH).detach().float()
    task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    masks = []
    for model in (theirs, fast := accelerate(copy.deepcopy(theirs))):
        torch.manual_seed(0)
        explainer = Explainer(model, GNNExplainer(epochs=3), "model", task, None, "object")
        masks.append(explainer(x, edges, index=0).edge_mask)
    torch.testing.assert_close(*masks, atol=1e-3, rtol=0)
    fast(x, edges)
    assert set(report(fast).values()) == {"fused"}


def test_heterogeneous_models(rand, edges):
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    x = {"a": rand(NODES, WIDTH), "b": rand(TARGETS, WIDTH)}
    graph = dict(zip(kinds, (edges, edges.flip(0)), strict=True))
    model = nn.GraphSAGE(WIDTH, 4, 2).to(edges.device).double()
    theirs = nn.to_hetero(model, (["a", "b"], kinds))
    early = nn.to_hetero(accelerate(model), (["a", "b"], kinds))
    early.load_state_dict(theirs.state_dict())
    for fast in (early, accelerate(copy.deepcopy(theirs))):
        torch.testing.assert_close(fast(x, graph), theirs(x, graph))
        assert list(report(fast).values()) == ["fused"] * 4


@pytest.mark.parametrize("name", ["gcn", "gcn-cached", "sg", "appnp", "lg", "gat", "gatv2"])
def test_a_layer_sorts_by_source_once(name, rand, edges, monkeypatch):
    sorts = []

    def watch(entry, end_of):
        call = getattr(gatherix._native, entry)

        def watched(*args, **options):
            sorts.append(end_of(args).kind > OFFSETS and end_of(args).plan is None)
            call(*args, **options)

        monkeypatch.setattr(gatherix._native, entry, watched)

    watch("sort_edges", lambda args: args[1])
    watch("reduce", lambda args: args[4][1])
    watch("attention_gradient", lambda args: args[1][0])
    options = {"return_attention_weights": True} if "gat" in name else {"edge_weight": rand(EDGES)}
    fast = accelerate(LAYERS[name]().to(edges.device, torch.float64))
    outcome(fast, (rand(NODES, WIDTH), edges), options)
    assert sum(sorts) == 1


def differentiated_twice(model, x, edges):
    torch.manual_seed(1)
    (first,) = torch.autograd.grad(model(x, edges).sin().sum(), x, create_graph=True)
    return first, torch.autograd.grad(first.square().sum(), x)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, "autocast"])
@pytest.mark.parametrize("name", [*LAYERS, "dropout"])
def test_a_shortcut_has_the_bits_of_the_general_path(name, dtype, rand, edges, monkeypatch):
    make = LAYERS.get(name, layer("GATConv", WIDTH, 4, dropout=0.5))
    autocast = torch.autocast(edges.device.type, torch.bfloat16, enabled=dtype == "autocast")
    dtype = torch.float32 if dtype == "autocast" else dtype
    fast, x = accelerate(make().to(edges.device, dtype)), rand(NODES, WIDTH).to(dtype)
    calls = [(x, edges), (x, edges.int().T.contiguous().T), (x, edges[:, :1])]
    if name in BIPARTITE:
        calls.append(((x, x[:TARGETS]), edges))
    fast(x, edges)
    fast.forward = autocast(fast.forward)

    def outcomes():
        return [outcome(fast, it, {}) for it in calls], differentiated_twice(fast, x, edges)

    found = outcomes()
    monkeypatch.setattr("gatherix.pyg._shortcuts.are_plain", lambda *_: False)
    torch.testing.assert_close(found, outcomes(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["gcn", "sage", "gin", "graph", "gat", "gatv2", "transformer"])
def test_a_plain_call_takes_the_shortcut(name, rand, edges, monkeypatch):
    monkeypatch.delattr("gatherix._native.list_edges")
    fast = accelerate(LAYERS[name]().to(edges.device, torch.float64))
    assert all(it.isfinite().all() for it in outcome(fast, (rand(NODES, WIDTH), edges), {})[1])


def two_layers(name):
    steps = [(LAYERS[name](), "x, e -> x"), torch.nn.Tanh()]
    return nn.Sequential("x, e", [(nn.GCNConv(WIDTH, WIDTH), "x, e -> x"), *steps])


def test_a_model_can_be_copied_and_pickled(rand, edges):
    x, theirs = rand(NODES, WIDTH), nn.GAT(WIDTH, 4, 2).to(edges.device).double()
    fast = accelerate(accelerate(copy.deepcopy(theirs)))
    assert repr(fast) == repr(theirs)
    torch.testing.assert_close(fast.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    torch.save(fast, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), saved):
        assert torch.equal(twin(x, edges), fast(x, edges)) and report(twin) == report(fast)
    with pytest.raises(RuntimeError, match="TorchScript"):
        torch.jit.script(fast)


def test_a_stored_layer_of_format_1_opens():
    stored = torch.load(Path(__file__).with_name("pyg-layer-format-1.pt"), weights_only=False)
    out = stored(torch.tensor([[1.0], [2.0]]), torch.tensor([[0, 1], [1, 0]]))
    assert out.tolist() == [[2], [1]] and report(stored) == {"": "fused"}


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "gatv2", "transformer"])
def test_a_model_compiles_whole(name, rand, edges):
    torch.compiler.reset()
    fast = accelerate(two_layers(name).to(edges.device).double())
    compiled = torch.compile(fast, fullgraph=True, dynamic=True, backend="aot_eager")
    for args in ((rand(NODES, WIDTH), edges), (rand(NODES + 3, WIDTH), edges[:, 7:].clone())):
        torch.testing.assert_close(outcome(compiled, args, {}), outcome(fast, args, {}))


def test_an_unfused_layer_compiles_with_our_sums(rand, edges):
    torch.compiler.reset()
    fast = accelerate(UNFUSED["no fused ResGatedGraphConv"]().to(edges.device).double())
    args = (rand(NODES, WIDTH), edges)
    compiled = torch.compile(fast, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(outcome(compiled, args, {}), outcome(fast, args, {}), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
def test_changed_edges_count_and_bad_ones_are_errors(name, rand, edges):
    x = rand(NODES, WIDTH)
    fast, theirs = check(LAYERS[name], x, edges)
    edges.data[0, :50] = 3
    torch.testing.assert_close(fast(x, edges), theirs(x, edges))
    edges[:, 7] = NODES
    with pytest.raises(IndexError, match=f"position 7 of source is {NODES}"):
        fast(x, edges)
        gatherix.synchronize()


@pytest.mark.parametrize("name", ["gcn", "appnp", "sage", "gat", "gatv2", "transformer"])
def test_a_step_can_be_captured(name, cuda):
    fast, x = accelerate(two_layers(name).cuda()), torch.rand(NODES, WIDTH, device=cuda)
    edges = torch.randint(NODES, (2, EDGES), device=cuda)

    def step():
        return torch.autograd.grad(fast(x, edges).square().sum(), [*fast.parameters()])

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        captured = step()
    edges.random_(NODES)
    graph.replay()
    torch.testing.assert_close(captured, step())


def test_an_import_leaves_pyg_alone(run_python):
    program = (
        "import sys, gatherix; gatherix.pyg.accelerate; print('torch_geometric' in sys.modules)"
    )
    assert run_python(program).startswith("False")


def test_the_example_ends_with_the_same_weights_in_two_processes(device, run_python):
    example = Path(__file__).parents[1] / "examples/train_pyg.py"
    program = f"""
        import os, runpy, sys
        if {device!r} == "cpu":
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        sys.argv[1:] = ["--steps", "10"]
        runpy.run_path({str(example)!r}, run_name="__main__")
    """
    first, second = (re.findall(r"weights (\w+)", run_python(program)) for _ in range(2))
    assert len(first) == 3 and first == second


@pytest.mark.parametrize("name", ["gcn", "sage", "graph", "gat-options", "gatv2", "transformer"])
def test_the_biases_of_many_nodes(name, rand, edges, monkeypatch):
    monkeypatch.setattr("gatherix.pyg._dense._LEAST_ELEMENTS", 1)
    x, calls = rand(NODES, WIDTH), []
    theirs = LAYERS[name]().to(x)
    fast = accelerate(copy.deepcopy(theirs))

    def derivatives(model):
        out, learners = model(x, edges).relu_(), [x, *model.parameters()]
        first = torch.autograd.grad(out.sin().sum(), learners, create_graph=True)
        return first, torch.autograd.grad(sum(it.square().sum() for it in first), learners)

    torch.testing.assert_close(derivatives(fast), derivatives(theirs))
    with torch.profiler.profile() as profile:
        fast(x, edges)
    assert "_Added" in {it.name for it in profile.events()}
    for model in (fast, theirs):
        for lin in (it for it in model.children() if isinstance(it, nn.Linear)):
            lin.register_forward_hook(lambda lin, _, out: calls.append(lin) or 2 * out)
    torch.testing.assert_close(derivatives(fast), derivatives(theirs))
    assert calls


def test_a_gat_on_many_nodes_adds_the_gradient_of_its_scores_in_place(rand, edges, monkeypatch):
    monkeypatch.setattr("gatherix.pyg._dense._LEAST_ELEMENTS", 1)
    x = rand(NODES, WIDTH)
    theirs = LAYERS["gat"]().to(x)
    fast = accelerate(copy.deepcopy(theirs))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = outcome(fast, (x, edges), {}), differentiated_twice(fast, x, edges)
    assert "aten::addmm_" in {it.name for it in profile.events()}
    expected = outcome(theirs, (x, edges), {}), differentiated_twice(theirs, x, edges)
    torch.testing.assert_close(found, expected)
