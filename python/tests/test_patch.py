"""`patch_torch` against the kernels that it replaces."""

import pytest
import torch
import torch.nn.functional as F

import gatherix as gx


def wide(index, columns=3):
    return index[:, None].expand(-1, columns)


#: Functions of a table [4, 3], a source [5, 3] and an index, with the kernels that they reach.
SERVED = {
    "index_select": (lambda x, y, i: y.T.index_select(-1, i.int()), {"index_select", "index_add_"}),
    "index_add": (lambda x, y, i: x.index_add(0, i, y, alpha=2), {"index_add", "index_select"}),
    "index_copy": (lambda x, y, i: (x * 1).index_copy_(0, i[:2], y[:2]), {"index_copy_"}),
    "embedding": (
        lambda x, y, i: F.embedding(i[:4].view(2, 2), x, padding_idx=0),
        {"embedding_dense_backward"},
    ),
    "subscript": (lambda x, y, i: x[i[:4].view(2, 2) - 4], {"index", "_index_put_impl_"}),
    "subscript-columns": (lambda x, y, i: y.T[:, i], {"index", "_index_put_impl_"}),
    "gather": (lambda x, y, i: x.gather(0, wide(i, 2)), {"gather", "scatter_add_"}),
    "gather-list": (lambda x, y, i: y[:, 0].gather(0, i), {"gather", "scatter_add_"}),
    "scatter_add": (lambda x, y, i: x.scatter_add(0, wide(i), y), {"scatter_add"}),
}
for reduce in ("sum", "mean", "prod", "amin", "amax"):
    for own in (True, False):
        SERVED[f"scatter_reduce-{reduce}-{own}"] = (
            lambda x, y, i, reduce=reduce, own=own: x.scatter_reduce(
                0, wide(i), y, reduce, include_self=own
            ),
            {"scatter_reduce"},
        )


@pytest.fixture
def inputs(on, device):
    table, source = (
        torch.randn(rows, 3, dtype=torch.float64, device=device, requires_grad=True)
        for rows in (4, 5)
    )
    return table, source, on([2, 0, 2, 3, 2])


def outcome(function, inputs):
    result = function(*inputs)
    return result, torch.autograd.grad(result.sin().sum(), inputs[:2], materialize_grads=True)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("name", SERVED)
def test_results_and_gradients_are_pytorchs(name, deterministic, inputs, device):
    function, kernels = SERVED[name]
    expected = outcome(function, inputs)
    torch.use_deterministic_algorithms(deterministic)
    try:
        with gx.patch_torch([device]) as patch:
            torch.testing.assert_close(outcome(function, inputs), expected)
    finally:
        torch.use_deterministic_algorithms(False)
    assert kernels <= set(patch.served)
    assert not patch.fallbacks


def test_a_source_larger_than_its_index(inputs, device):
    x, y, i = (tensor.detach() for tensor in inputs)
    expected = x.scatter_add(0, wide(i[:4], 2), y)
    with gx.patch_torch([device]) as patch:
        torch.testing.assert_close(x.scatter_add(0, wide(i[:4], 2), y), expected)
    assert patch.served == {"scatter_add": 1}


def test_a_subscript_keeps_channels_last(on, device):
    images = torch.randn(3, 2, 4, 4, device=device).to(memory_format=torch.channels_last)
    expected = images[on([2, 0])]
    with gx.patch_torch([device]) as patch:
        torch.testing.assert_close(images[on([2, 0])], expected, check_stride=True)
    assert patch.served["index"] == 1


def test_integer_means_round_down(on, device):
    target, index, source = on([5, 1, 9]), on([0, 0, 1]), on([-7, 0, 2])
    with gx.patch_torch([device]):
        assert target.scatter_reduce(0, index, source, "mean").tolist() == [-1, 1, 9]
        assert target.scatter_reduce(0, index, source, "mean", include_self=False).tolist() == [
            -4,
            2,
            9,
        ]


def test_anything_else_falls_back_and_is_counted(inputs, on, device):
    x, y, i = (tensor.detach() for tensor in inputs)
    for call, counted in [
        (lambda: x[x > 0], ("index", "not row-wise")),
        (lambda: x[i, i - 1], ("index", "not row-wise")),
        (lambda: x.gather(0, wide(i).contiguous()), ("gather", "not row-wise")),
        (lambda: x.char().index_add(0, i, y.char()), ("index_add", "arguments")),
        (lambda: x.index_select(0, on(1)), ("index_select", "arguments")),
    ]:
        expected = call()
        with gx.patch_torch([device]) as patch:
            assert torch.equal(call(), expected)
        assert patch.fallbacks[counted] == 1


def test_wrong_calls_raise_pytorchs_own_errors(inputs, device):
    x, y, i = (tensor.detach() for tensor in inputs)
    for call in (
        lambda: x.index_add(0, i, y[:4]),
        lambda: x.index_add(0, i, y.float()),
        lambda: x.index_select(2, i),
        lambda: x.index_select(0, i.to(torch.uint32)),
        lambda: x.index_copy(0, i.int(), y),
        lambda: x.gather(0, wide(i, 4)),
        lambda: x.scatter_reduce(0, wide(i), y[:4], "amax"),
        lambda: x[:1].expand(4, 3).scatter_reduce_(0, wide(i), y, "amax"),
    ):
        with pytest.raises(Exception) as expected:
            call()
        with gx.patch_torch([device]), pytest.raises(expected.type) as raised:
            call()
        assert str(raised.value) == str(expected.value)


def test_a_bad_index_on_the_cpu_is_pytorchs_error():
    with gx.patch_torch(["cpu"]), pytest.raises(IndexError, match="index 7 is out of bounds"):
        torch.ones(3)[torch.tensor([7])]


def test_a_bad_index_on_a_gpu_is_raised_later_and_kills_nothing(cuda):
    table, bad = torch.ones(3, device=cuda), torch.tensor([7], device=cuda)
    with (
        pytest.raises(IndexError, match="is 7"),
        gx.patch_torch(),
        torch.cuda.stream(torch.cuda.Stream()),
    ):
        table[bad]
    with gx.patch_torch():
        table.gather(0, bad)
        torch.cuda.synchronize()
        with pytest.raises(IndexError, match="is 7"):
            table.index_select(0, bad - 7)
        assert table[bad - 7].tolist() == [1]


def test_the_bits_are_gatherixs_until_the_last_patch_ends(device):
    values, index = (
        torch.ones(4096, dtype=torch.float16, device=device),
        torch.zeros(4096, dtype=torch.long, device=device),
    )
    outer = gx.patch_torch([device])
    with gx.patch_torch([device]) as inner:
        assert values.new_zeros(1).index_add_(0, index, values).item() == 4096
    values.index_select(0, index)
    outer.undo()
    values.index_select(0, index)
    assert inner.served == {"index_add_": 1}
    assert outer.served == {"index_add_": 1, "index_select": 1}


def test_by_default_the_cpu_is_left_alone():
    with gx.patch_torch() as patch:
        torch.ones(1).index_select(0, torch.tensor([0]))
    assert not patch.served
    with pytest.raises(ValueError, match="devices must be among"):
        gx.patch_torch(["mps"])
