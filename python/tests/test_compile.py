"""The backend of `torch.compile`, against eager PyTorch."""

import logging
import random
import re

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.utils import run_and_get_code
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves
from torch_geometric import nn

import gatherix as gx

pytestmark = pytest.mark.filterwarnings("ignore")

NODES, EDGES, WIDTH = 12, 150, 4

#: In generated code: an atomic add, or one of PyTorch's own scatters.
VARIES = r"atomic_add\(|aten\.\w*(index_(put|add)|scatter_(add|reduce)|embedding_bag)[\w.]*\("


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


@pytest.fixture
def rand(device):
    return lambda *shape: torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


@pytest.fixture
def edges(device):
    return torch.randint(NODES, (2, EDGES), device=device)


def outcome(function, *args):
    results = tree_leaves(function(*args))
    parameters = function.parameters() if isinstance(function, torch.nn.Module) else ()
    learners = [it for it in (*tree_leaves(args), *parameters) if it.requires_grad]
    loss = sum(it.sin().sum() for it in results if it.requires_grad)
    return results, learners and torch.autograd.grad(loss, learners, materialize_grads=True)


def check(function, *args, tolerance=None, **options):
    """The operators of gatherix's that the generated code calls."""
    compiled = torch.compile(function, **{"backend": "gatherix"} | options)
    found, code = run_and_get_code(outcome, compiled, *args)
    torch.testing.assert_close(found, outcome(function, *args), atol=tolerance, rtol=tolerance)
    assert code and not re.search(VARIES, "".join(code))
    return re.findall(r"= torch\.ops\.gatherix\.(\w+)", "".join(code))


def summed(messages, index):
    return messages.new_zeros(NODES, *messages.shape[1:]).index_add(0, index, messages)


def wide(index, like):
    return index.view(-1, *[1] * (like.dim() - 1)).expand(-1, *like.shape[1:])


GATHERS = [
    lambda x, i: x[i],
    lambda x, i: x[i - NODES],
    lambda x, i: x.index_select(0, i),
    lambda x, i: x.gather(0, wide(i, x)),
    lambda x, i: x.gather(0, (wide(i, x) + torch.arange(WIDTH, device=i.device)) % NODES),
    lambda x, i: x.transpose(0, 1)[:, i].transpose(0, 1),
    lambda x, i: x[i[:, None], i[:2] % 2],
]
MESSAGES = [
    lambda a, b, w: a,
    lambda a, b, w: a * w[:, :1, :1],
    lambda a, b, w: w[:, :, :1] * a * 0.5,
    lambda a, b, w: a * w,
    lambda a, b, w: a * b,
    lambda a, b, w: a + b.tanh(),
    lambda a, b, w: a * (a * b).sum(-1, keepdim=True).tanh(),
    lambda a, b, w: b * (a * b).sum((1, 2)).tanh()[:, None, None],
]
SCATTERS = [
    lambda x, i, m: summed(m, i),
    lambda x, i, m: x.index_add(0, i, m, alpha=0.5),
    lambda x, i, m: x.index_put((i - NODES,), m, accumulate=True),
    lambda x, i, m: x.scatter_add(0, wide(i, m), m),
    lambda x, i, m: x.scatter_add(0, wide(i, m)[:, :1, :2], m[:, :1, :2]),
    lambda x, i, m: x.scatter_reduce(0, wide(i, m), m, "mean", include_self=False),
    lambda x, i, m: x.scatter_reduce(0, wide(i, m), m, "amax"),
    lambda x, i, m: x.transpose(0, 2).index_add(2, i, m.transpose(0, 2)).transpose(0, 2),
    lambda x, i, m: x.index_put((i[:, None], i[:2] % 2), m, accumulate=True),
]


def random_program(seed):
    draw = random.Random(seed)
    steps = [
        (*map(draw.choice, (GATHERS, GATHERS, MESSAGES, SCATTERS)), draw.randrange(2))
        for _ in range(5)
    ]

    def program(x, weights, edges):
        for first, second, message, scatter, flip in steps:
            messages = message(first(x, edges[flip]), second(x, edges[1 - flip]), weights)
            # A message that is used twice.
            x = (scatter(x, edges[1 - flip], messages) / 8 + messages.mean()).tanh()
        return x

    return program


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed, rand, edges):
    check(
        random_program(seed),
        rand(NODES, 2, WIDTH),
        rand(EDGES, 2, WIDTH),
        edges,
        fullgraph=True,
        dynamic=seed % 2 == 1,
    )


def test_no_row_is_stored_for_an_edge_and_plans_are_shared(rand, edges, caplog):
    def layers(x, edges):
        for _ in range(2):
            scores = (x[edges[0]] * x[edges[1]]).sum(1).tanh()
            x = torch.zeros_like(x).index_put((edges[1],), x[edges[0]] * scores[:, None], True)
        return x

    with (
        torch._inductor.config.patch(force_disable_caches=True),
        caplog.at_level(logging.INFO, "gatherix.compile"),
    ):
        calls = check(layers, rand(NODES, WIDTH), edges)
    assert set(calls) == {"list_edges", "sort_edges", "reduce", "sddmm"}
    assert calls.count("list_edges") == calls.count("sort_edges") == 1
    assert {it.rpartition(": ")[2] for it in caplog.messages} == {"spmm", "sddmm"}


@pytest.mark.parametrize("keepdim", [False, True])
def test_a_sum_over_many_edges_is_split_and_compiled_once(keepdim, rand, device, caplog):
    def scores(x, vector, index):
        return (x[index].tanh() * vector).sum([0, 2], keepdim)

    counter = torch._dynamo.utils.counters["stats"]
    compiled, before = torch.compile(scores, backend="gatherix", dynamic=True), None
    with (
        torch._inductor.config.patch(force_disable_caches=True),
        caplog.at_level(logging.INFO, "gatherix.compile"),
    ):
        for edges in (20_001, 20_480, 30_000):
            learners = rand(NODES, 2, WIDTH), rand(2, WIDTH)
            index = torch.randint(NODES, (edges,), device=device)
            ours, theirs = (it(*learners, index) for it in (compiled, scores))
            torch.testing.assert_close(ours, theirs)
            torch.testing.assert_close(
                *(torch.autograd.grad(it.sin().sum(), learners) for it in (ours, theirs))
            )
            before = before or counter["unique_graphs"]
    assert counter["unique_graphs"] == before
    assert sum(it.endswith("summed in two steps") for it in caplog.messages) == 2


def mlp(width=WIDTH):
    return torch.nn.Linear(width, WIDTH)


LAYERS = {
    "gcn": [
        nn.GCNConv(WIDTH, WIDTH),
        nn.SGConv(WIDTH, WIDTH),
        nn.TAGConv(WIDTH, WIDTH, K=2),
        nn.LGConv(),
    ],
    "plain": [
        nn.SAGEConv(WIDTH, WIDTH),
        nn.GraphConv(WIDTH, WIDTH),
        nn.GINConv(mlp()),
        nn.SimpleConv(),
        nn.LEConv(WIDTH, WIDTH),
    ],
    "attention": [
        nn.GATConv(WIDTH, 2, heads=2),
        nn.GATv2Conv(WIDTH, 2, heads=2),
        nn.TransformerConv(WIDTH, 2, heads=2),
    ],
    "own messages": [
        nn.EdgeConv(mlp(2 * WIDTH)),
        nn.ResGatedGraphConv(WIDTH, WIDTH),
        nn.CGConv(WIDTH),
        nn.GENConv(WIDTH, WIDTH, norm=None),
    ],
}


class Stack(torch.nn.ModuleList):
    def forward(self, x, edges):
        for layer in self:
            x = layer(x, edges).tanh()
        return x


@pytest.mark.parametrize("name", LAYERS)
def test_pygs_own_code(name, rand, edges, monkeypatch):
    monkeypatch.setattr("gatherix.pyg._known._DIGESTS", {})
    model = Stack(LAYERS[name]).to(edges.device, torch.float64)
    calls = check(model, rand(NODES, WIDTH), edges, fullgraph=True)
    assert "reduce" in calls and not {"gcn_weights", "attention"} & {*calls}


def test_known_layers_are_fused_in_one_graph_and_stay_as_they_are(rand, edges):
    layers = [*LAYERS["gcn"][:2], nn.APPNP(2, 0.2), *LAYERS["plain"][:3], *LAYERS["attention"]]
    model, counter = Stack(layers).to(edges.device, torch.float64), torch._dynamo.utils.counters
    counter.clear()
    calls = check(model, rand(NODES, WIDTH), edges)
    assert calls.count("attention") == 3 and "gcn_weights" in calls
    assert counter["stats"]["unique_graphs"] == 1 and not counter["graph_break"]
    assert set(gx.pyg.report(model).values()) == {"it was not accelerated"}


class Doubled(nn.GCNConv):
    def forward(self, x, edges):
        return 2 * super().forward(x, edge_index=edges)


class Squared(nn.GCNConv):
    def message(self, x_j):
        return x_j.square()


def hooked(register, hook):
    layer = nn.GCNConv(WIDTH, WIDTH)
    getattr(layer, register)(hook)
    return layer


GCNS = {
    "plain": (True, lambda: nn.GCNConv(WIDTH, WIDTH)),
    "own forward": (True, lambda: Doubled(WIDTH, WIDTH)),
    "outer hook": (True, lambda: hooked("register_forward_hook", lambda _, args, out: -out)),
    "inner hook": (False, lambda: hooked("register_message_forward_hook", lambda *_: None)),
    "own message": (False, lambda: Squared(WIDTH, WIDTH)),
    "cached": (False, lambda: nn.GCNConv(WIDTH, WIDTH, cached=True)),
    "other fold": (False, lambda: nn.GCNConv(WIDTH, WIDTH, aggr="std")),
}


def traces_fused(model, x, edges, monkeypatch, **options):
    """Whether Dynamo's graphs have the fused GCN. They run as they are, which spares Inductor."""
    targets = []

    def watched(graph, *_, **__):
        targets.extend(str(it.target) for it in graph.graph.nodes)
        return graph.forward

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", watched)
    found = outcome(torch.compile(model.to(x), **options), x, edges)
    torch.testing.assert_close(found, outcome(model, x, edges))
    assert targets
    return any("gcn_weights" in it for it in targets)


@pytest.mark.parametrize("name", GCNS)
def test_only_what_keeps_its_meaning_is_fused(name, rand, edges, monkeypatch):
    is_fused, make = GCNS[name]
    args = Stack([make()]), rand(NODES, WIDTH), edges, monkeypatch
    assert traces_fused(*args, backend="gatherix") == is_fused


def test_a_plain_compile_fuses_only_under_a_patch_of_its_device(rand, edges, device, monkeypatch):
    args = Stack([nn.GCNConv(WIDTH, WIDTH)]), rand(NODES, WIDTH), edges, monkeypatch
    assert traces_fused(*args, backend="gatherix") and not traces_fused(*args)
    with gx.patch_torch(["cuda" if device == "cpu" else "cpu"]):
        assert not traces_fused(*args)
    with gx.patch_torch([device]):
        assert traces_fused(*args)


def test_a_later_change_to_a_fused_layer_counts(rand, edges, monkeypatch):
    args = Stack([nn.GCNConv(WIDTH, WIDTH)]), rand(NODES, WIDTH), edges, monkeypatch
    assert traces_fused(*args, backend="gatherix")
    args[0][0].message = lambda x_j, edge_weight: -x_j
    assert not traces_fused(*args, backend="gatherix")


def test_a_mixture_of_experts(rand):
    def block(x, router, experts):
        weights, choice = (x @ router).softmax(1).topk(2)
        order = choice.flatten().argsort(stable=True)
        results = (x[order // 2, None] @ experts[choice.flatten()[order]])[:, 0]
        return summed(results * weights.flatten()[order, None], order // 2)

    check(block, rand(NODES, WIDTH), rand(WIDTH, 3), rand(3, WIDTH, WIDTH))


def test_embeddings_and_a_loss(rand, edges):
    def model(table, edges):
        offsets = torch.arange(0, EDGES, 10, device=edges.device)
        bags = [
            F.embedding_bag(edges[0], table, offsets, mode=it, padding_idx=3)
            for it in ("sum", "mean", "max")
        ]
        rows = F.embedding(edges, table, padding_idx=1).sum(0)
        return bags, F.cross_entropy(rows, edges[1] % WIDTH)

    check(model, rand(NODES, WIDTH), edges)


def test_training_on_forces(rand, edges):
    def forces(positions, features, filters, edges):
        distances = (positions[edges[0]] - positions[edges[1]]).square().sum(1, keepdim=True)
        energy = summed(features[edges[0]] * (distances * filters).tanh(), edges[1]).tanh().sum()
        return torch.autograd.grad(energy, positions, create_graph=True)[0]

    args = rand(NODES, 3), rand(NODES, WIDTH), rand(WIDTH), edges
    traced = make_fx(forces)(*args)
    assert "reduce" in check(traced, *args)


def test_mutation_aliasing_and_other_types(on):
    def program(x, counts, flags, i):
        x[:, 1:].index_add_(0, i, x[i, :1].half().float())
        counts.scatter_add_(0, i, torch.ones_like(i, dtype=counts.dtype))
        flags[i] = i > 1
        return x.T[1], counts

    def inputs():
        return (
            on([[1.0, 2], [3, 4], [5, 6]]),
            on([0, 0, 0], dtype=torch.uint8),
            on([True] * 3),
            on([2, 0, 2]),
        )

    ours, theirs = inputs(), inputs()
    results = torch.compile(program, backend="gatherix")(*ours)
    torch.testing.assert_close((results, ours), (program(*theirs), theirs))
    assert results[1] is ours[1] and results[0]._base is ours[0]


def test_autocast_and_promotion(edges, device):
    def program(x, matrix, weights):
        with torch.autocast(device, torch.bfloat16):
            return summed((x @ matrix)[edges[0]] * weights[:, None], edges[1])

    shapes = (NODES, WIDTH), (WIDTH, WIDTH), (EDGES,)
    args = [torch.rand(it, device=device).div(4).requires_grad_() for it in shapes]
    assert "list_edges" in check(program, *args, tolerance=0.05)


def test_other_sizes_need_no_recompilation(rand, edges):
    def layer(x, edges):
        return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]].tanh() * x[edges[1]])

    compiled = torch.compile(layer, backend="gatherix", dynamic=True)
    outcome(compiled, rand(NODES, WIDTH), edges)
    args = rand(NODES + 70, WIDTH), edges.repeat(1, 3)
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(outcome(compiled, *args), outcome(layer, *args))


@pytest.mark.parametrize(
    "rows", [lambda x, i: 2 * len(x) + 1, lambda x, i: int(i.max()) + 1], ids=["shapes", "data"]
)
def test_a_result_whose_size_no_input_has(rows, rand, edges):
    def pool(x, edges):
        return x.new_zeros(rows(x, edges[1]), WIDTH).index_add(0, edges[1], x[edges[0]])

    check(pool, rand(NODES, WIDTH), edges, dynamic=True, fullgraph=True)


@pytest.mark.parametrize(
    "function",
    [lambda x, i: x[i].exp(), lambda x, i: summed(x[:2], i), lambda x, i: F.nll_loss(x[:2], i)],
    ids=["gather", "scatter", "loss"],
)
def test_a_bad_index_is_our_error(function, on, device):
    compiled, x = (
        torch.compile(function, backend="gatherix"),
        torch.ones(NODES, WIDTH, device=device),
    )
    with pytest.raises(IndexError, match="is 99, outside"):
        compiled(x, on([1, 99]))
        gx.synchronize()
    torch.testing.assert_close(compiled(x, on([1, 2])), function(x, on([1, 2])))


def test_cuda_graphs_follow_the_edges(cuda):
    def layer(x, edges):
        return summed(x[edges[0]] * x[edges[1], :1], edges[1])

    compiled = torch.compile(layer, backend="gatherix", mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        args = (
            torch.rand(NODES, WIDTH, device=cuda).double().requires_grad_(),
            torch.randint(NODES, (2, EDGES), device=cuda),
        )
        torch.testing.assert_close(outcome(compiled, *args), outcome(layer, *args))


class Counting(CustomGraphPass):
    calls = 0

    def __call__(self, graph):
        Counting.calls += 1

    def uuid(self):
        return None


def test_a_users_pass_still_runs(rand, edges):
    Counting.calls = 0
    assert check(summed, rand(EDGES), edges[0], options={"joint_custom_pre_pass": Counting()})
    assert Counting.calls == 1


def test_a_patch_reaches_plain_compiles_and_no_cache_mixes_them(rand, edges, device):
    def calls_gatherix(compiled):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            compiled(x, edges[0])
        return any(it.name.startswith("gatherix::") for it in profile.events())

    x, compiled = rand(EDGES, WIDTH).detach(), torch.compile(summed)
    assert not calls_gatherix(compiled)
    with gx.patch_torch([device], strict=True):
        assert calls_gatherix(compiled)
    with gx.patch_torch([device]), torch.compiler.set_stance("fail_on_recompile"):
        assert calls_gatherix(compiled)
    torch.compiler.reset()
    assert not calls_gatherix(compiled)


def test_a_pytorch_without_the_hook_is_a_clear_error(monkeypatch, rand, edges):
    monkeypatch.setattr(gx._compiler.hooks, "_HOOK", "a_hook_that_is_gone")
    with pytest.raises(Exception, match="whose Inductor has no a_hook_that_is_gone"):
        torch.compile(summed, backend="gatherix")(rand(EDGES), edges[0])
