"""`EdgePlan`, the fused operators and `Routing`, in what is particular to them."""

import copy
import io
import math
import re
import runpy
import weakref
from pathlib import Path

import pytest
import torch

import gatherix as gx

HERE = Path(__file__).parent


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def graph(device, nodes=40, edges=6000):
    """Half of the edges point at one node."""
    source, target = torch.randint(nodes, (2, edges), device=device)
    return source, target * (torch.rand(edges, device=device) < 0.5)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_fusing_changes_no_bit(reduce, dtype, rank, device):
    source, target = graph(device)
    x = torch.randn(40, 3, 4, device=device, dtype=dtype, requires_grad=True)
    weights = torch.randn((6000, 3, 4)[:rank], device=device, dtype=dtype)
    messages = weights[(..., *[None] * (3 - rank))] * gx.index_select(x, 0, source)
    results = (
        gx.spmm(x, gx.EdgePlan(source, target, 40), weights, reduce),
        gx.index_reduce(messages, 0, target, 40, reduce),
    )
    assert_same(*results)
    assert_same(*(torch.autograd.grad(it, x, x.detach()) for it in results))


@pytest.mark.parametrize("learners", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("reduce", ["sum", "mean", "experts"])
def test_a_shortcut_has_the_bits_of_the_general_path(reduce, rank, learners, device, monkeypatch):
    ends = graph(device)
    operands = [torch.randn(40, 3, 4, device=device).bfloat16(), torch.randn(6000, 3, 4).to(device)]
    operands[1] = operands[1][(..., *[0] * (3 - rank))].clone()
    if reduce == "experts":
        operands[1] = operands[1].flatten()[: 40 * rank].view(40, rank).clone()
    learners = [operands[at].requires_grad_() for at in learners]

    def result(x, weights):
        if reduce != "experts":
            return gx.spmm(x, gx.EdgePlan(*ends, 40), weights, reduce)
        routing = gx.Routing(ends[0][: 40 * rank].view(40, rank), 40)
        return routing.unpermute(routing.permute(x), weights)

    def outcome():
        loss = result(*operands).square().sum()
        first = torch.autograd.grad(loss, learners, create_graph=True)
        plain = torch.autograd.grad(loss, learners, retain_graph=True)
        return loss, plain, first, torch.autograd.grad(sum(it.sum() for it in first), learners)

    found = outcome()
    monkeypatch.setattr("gatherix._primitives.shortcuts.are_plain", lambda *_: False)
    assert_same(found, outcome())


def test_a_backward_pass_lets_go_of_the_plan(device):
    edges, x = gx.EdgePlan(*graph(device), 40), torch.ones(40, device=device, requires_grad=True)
    loss, memory = gx.spmm(x, edges).sum(), weakref.ref(edges._list)
    del edges
    assert memory() is not None
    loss.backward()
    assert memory() is None


def test_gcn_weights(on):
    source, target = on([0, 1, 1, 2, 3, 9]), on([1, 1, 0, 1, 1, 0])
    edges = gx.EdgePlan(source, target, 4, bounds="fill")
    assert edges.gcn_weights().tolist() == [0.5, 0.25, 0.5, 0, 0, 0]
    assert edges.flip().gcn_weights(torch.float64).tolist()[:2] == [1 / math.sqrt(2), 0.5]
    with pytest.raises(TypeError, match="float32 or float64, not torch"):
        edges.gcn_weights(torch.float16)
    with pytest.raises(ValueError, match="10 sources and 2 targets"):
        gx.EdgePlan(source, target, (10, 2)).gcn_weights()


def test_the_gpu_has_the_bits_of_the_cpu(cuda):
    source, target = graph("cpu")
    tensors = [torch.randn(40, 2, 20).bfloat16() for _ in range(3)] + [torch.randn(6000, 2)]

    def results(device):
        edges = gx.EdgePlan(source.to(device), target.to(device), 40)
        q, k, v, w = inputs = [it.to(device).requires_grad_() for it in copy.deepcopy(tensors)]
        outs = (
            gx.spmm(v, edges, w, "mean"),
            gx.sddmm(q, k, edges),
            gx.index_softmax(w, 0, target.to(device), 40),
            gx.gat_attention(q[..., 0], k[..., 0], v, edges, bias=w),
            gx.gatv2_attention(q, k, v[0], edges, weights=w),
            gx.dot_attention(q, k, v, edges, bias=w),
        )
        grads = [torch.autograd.grad(it, inputs, it, materialize_grads=True) for it in outs]
        return torch.utils._pytree.tree_map(lambda it: it.cpu(), (outs, grads))

    assert_same(results(cuda), results("cpu"))


def test_wide_weights_are_not_rounded_first(on):
    x, ends = on([[1.0] * 8], dtype=torch.bfloat16), on([0, 0])
    weights = on([1001.0, -1000.0], requires_grad=True)
    edges = gx.EdgePlan(ends, ends, 1)
    for out in (gx.spmm(x, edges, weights), gx.embedding_bag(x, ends, on([0, 2]), weights=weights)):
        assert (out.dtype, out.tolist()) == (torch.bfloat16, [[1] * 8])
        assert torch.autograd.grad(out.sum(), weights)[0].tolist() == [8, 8]


def test_autocast_gives_mixed_rows_the_16_bit_type(on, device):
    edges, full = gx.EdgePlan(on([0, 1]), on([1, 1]), 2), torch.ones(2, 1, 4, device=device)
    half = full.bfloat16()
    for call in (
        lambda: gx.spmm(full, edges, half),
        lambda: gx.sddmm(full, half, edges),
        lambda: gx.dot_attention(full, half, full, edges),
        lambda: gx.gatv2_attention(half, full, full[0], edges),
    ):
        with pytest.raises(TypeError, match="has type"):
            call()
        with torch.autocast(device, dtype=torch.bfloat16):
            assert call().dtype == torch.bfloat16


def test_a_bad_edge_names_its_list_and_is_never_stored(on):
    with pytest.raises(IndexError, match=r"position 1 of target is 7, outside 0\.\.3"):
        gx.EdgePlan(on([0, 1]), on([2, 7]), (2, 3))
        gx.synchronize()
    with pytest.raises(IndexError, match="position 0 of source is -9"):
        copy.deepcopy(gx.EdgePlan(on([-9]), on([0]), 2, bounds="wrap"))
    skipping = gx.EdgePlan(on([0, 5, 1]), on([1, 1, 9]), 2, bounds="fill")
    assert gx.spmm(on([2.0, 4.0]), skipping, reduce="mean").tolist() == [0, 2]
    assert gx.sddmm(on([[2.0], [4.0]]), on([[1.0], [3.0]]), skipping).tolist() == [6, 0, 0]


def test_mismatched_shapes_name_both(on):
    edges, x = gx.EdgePlan(on([0, 1, 1]), on([2, 0, 1]), (2, 3)), on([[1.0] * 4] * 2)
    for message, call in [
        ("source has shape [1], but target has [2]", lambda: gx.EdgePlan(on([0]), on([0, 0]), 1)),
        ("x has shape [2, 4], but the edges have 3 sources", lambda: gx.spmm(x, edges.flip())),
        (
            "weights has shape [2, 4], but 3 entries and x of shape [2, 4]",
            lambda: gx.spmm(x, edges, x),
        ),
        ("b has shape [2, 4], but the edges have 3 targets", lambda: gx.sddmm(x, x, edges)),
        (
            "weights has shape [2, 4], but choice has [2, 1]",
            lambda: gx.Routing(on([[0], [1]]), 2).unpermute(x, x),
        ),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            call()


def test_a_plan_is_a_snapshot_that_can_be_flipped_moved_and_stored(on, device):
    source, x = on([0, 1, 9]), on([1.0, 2.0, 4.0])
    edges = gx.EdgePlan(source, on([2, 0, 1]), (2, 3), bounds="fill").flip()
    source.zero_()
    torch.save(edges, file := io.BytesIO())
    stored = torch.load(io.BytesIO(file.getvalue())), torch.load(HERE / "edge-plan-format-1.pt")
    for plan in (edges, edges.flip().flip(), edges.to("cpu"), *stored):
        assert (len(plan), plan.size, plan.bounds) == (3, (3, 2), "fill")
        assert gx.spmm(x, plan.to(device)).tolist() == [4, 1]


def test_a_plan_is_an_input_of_an_exported_program(on):
    class Pass(torch.nn.Module):
        def forward(self, x, edges):
            return gx.spmm(x, edges)

    first = on([1.0, 2.0]), gx.EdgePlan(on([0, 1, 1]), on([1, 0, 0]), 2)
    second = on([1.0, 2.0, 4.0]), gx.EdgePlan(on([2, 2, 0, 1]), on([0, 1, 1, 3]), (3, 5))
    shapes = torch.export.AdditionalInputs()
    shapes.add(first)
    shapes.add(second)
    program = torch.export.export(Pass(), first, dynamic_shapes=shapes).module()
    assert program(*second).tolist() == [4, 5, 0, 2, 0]
    with pytest.raises((ValueError, AssertionError, RuntimeError), match=r"3|size"):
        program(first[0], second[1])


def test_a_masked_group_gets_zeros(on):
    scores = on([-math.inf, 1.0, -math.inf, -math.inf], requires_grad=True)
    for log, expected in ((False, [0, 1, 0, 0]), (True, [-math.inf, 0, -math.inf, -math.inf])):
        result = gx.segment_softmax(scores, on([0, 2, 4]), log=log)
        assert result.tolist() == expected
        assert not torch.autograd.grad(result, scores, torch.ones_like(result))[0][2:].any()
    edges, values = gx.EdgePlan(on([0, 1, 0, 1]), on([0, 0, 1, 1]), (2, 3)), on([[[3.0]], [[5.0]]])
    zeros = values.new_zeros(3, 1)
    result = gx.gat_attention(zeros[:2], zeros, values, edges, bias=scores[:, None])
    assert result.flatten().tolist() == [5, 0, 0]
    assert torch.autograd.grad(result.sum(), scores)[0].tolist() == [0] * 4


def test_a_cuda_graph_replays_a_step_with_new_edges(cuda):
    ends, x = torch.stack(graph(cuda)), torch.randn(40, 2, 8, device=cuda, requires_grad=True)
    kept = gx.EdgePlan(*ends, 40)

    def step():
        routing = gx.Routing(ends[0, :80].view(40, 2), 40)
        rows = gx.spmm(gx.dot_attention(x, x, x, gx.EdgePlan(*ends, 40)), kept)
        return torch.autograd.grad(routing.unpermute(routing.permute(rows)).sum(), x)

    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        replayed = step()
    for _ in range(2):
        ends.random_(40)
        expected = step()
        captured.replay()
        assert_same(replayed, expected)


def test_a_tokens_result_does_not_depend_on_the_others(device):
    x, (weights, choice) = (
        torch.randn(300, 512, device=device),
        torch.rand(300, 9, device=device).topk(3),
    )

    def block(x, choice, weights):
        routing = gx.Routing(choice, 9)
        return routing.unpermute(routing.permute(x) ** 2, weights)

    assert_same(block(x[::7], choice[::7], weights[::7]), block(x, choice, weights)[::7])


@pytest.mark.parametrize("row", [(5,), (520,), (2, 264)], ids=str)
@pytest.mark.parametrize(
    "dtypes", [(torch.float32,) * 2, (torch.bfloat16,) * 2, (torch.float16, torch.float32)], ids=str
)
def test_both_gradients_of_unpermute_have_the_bits_of_each_alone(device, row, dtypes):
    routing = gx.Routing(torch.randint(-1, 6, (50, 3), device=device), 5, bounds="fill")
    y, weights = (
        torch.randn(shape, dtype=dtype, device=device, requires_grad=True)
        for shape, dtype in zip([(150, *row), (50, 3)], dtypes, strict=True)
    )
    both = routing.unpermute(y, weights)
    grad = torch.randn_like(both)
    of_y = torch.autograd.grad(routing.unpermute(y, weights.detach()), y, grad)
    of_weights = torch.autograd.grad(routing.unpermute(y.detach(), weights), weights, grad)
    assert_same(torch.autograd.grad(both, [y, weights], grad), (*of_y, *of_weights))


def test_permute_moves_bytes_of_any_type(on, device):
    routing = gx.Routing(on([[1, 5], [0, 1]]), 2, bounds="fill")
    assert routing.offsets.tolist() == [0, 1, 3]
    for width in (1, 1024):
        x = torch.randint(-(2**15), 2**15, (2, width), device=device).short()
        assert_same(routing.permute(x), torch.cat([x[[1, 0, 1]], x[:1] * 0]))


def test_the_example_of_experts_agrees_with_its_loop(capsys):
    runpy.run_path(str(HERE.parent / "examples/mixture_of_experts.py"), run_name="__main__")
    assert "agree within" in capsys.readouterr().out
