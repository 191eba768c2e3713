"""A GPU records a bad index after its call has returned. Somebody always hears of it, in time."""

import collections.abc

import pytest
import torch

import gatherix as gx

BUSY = 400_000_000


@pytest.fixture(autouse=True)
def nothing_is_left():
    yield
    gx.patch_torch([]).undo()


@pytest.mark.parametrize("collector", ["synchronize", "call", "step"])
def test_a_bad_index_in_a_replay_is_raised_once_for_each(collector, cuda):
    table, index = torch.ones(4, device=cuda), torch.tensor([1], device=cuda)
    graph, optimizer = torch.cuda.CUDAGraph(), torch.optim.SGD([table], lr=1)
    with torch.cuda.graph(graph):
        for _ in range(3):
            gx.index_select(table, 0, index)

    def call():
        torch.cuda.synchronize()
        gx.index_select(table, 0, index * 0)

    collect = {"synchronize": gx.synchronize, "call": call, "step": optimizer.step}[collector]
    for value in (7, 8):
        index.fill_(value)
        torch.cuda._sleep(BUSY // 10)
        graph.replay()
        with pytest.raises(IndexError, match=f"is {value},"):
            collect()
        collect()


def test_a_bad_index_under_reduce_overhead(cuda):
    compiled = torch.compile(lambda x, i: gx.index_select(x, 0, i), mode="reduce-overhead")
    table, index = torch.ones(4, device=cuda), torch.tensor([1], device=cuda)
    for _ in range(4):
        assert compiled(table, index).item() == 1
    with pytest.raises(IndexError, match="is 9,"):
        compiled(table, index * 9)
        gx.synchronize()


class Rows:
    def __init__(self, device):
        self.rows, self.index = torch.ones(3, device=device), torch.tensor([0], device=device)

    def __len__(self):
        return 3

    def __getitem__(self, number):
        return self.rows[self.index + range(3)[number]]


class Sequence(Rows, collections.abc.Sequence):
    pass


@pytest.mark.parametrize("kind", [Rows, Sequence])
def test_a_late_error_is_not_taken_for_the_end_of_a_loop(kind, cuda):
    dataset = kind(cuda)

    def record_an_error():
        dataset.rows[dataset.index + 9]
        torch.cuda.synchronize()

    with gx.patch_torch():
        with pytest.raises(RuntimeError, match="is 9,"):
            for _ in dataset:
                record_an_error()
        record_an_error()
        with pytest.raises(IndexError, match="is 9,"):
            dataset[0]
        assert len(list(dataset)) == 3


@pytest.mark.parametrize("how", ["patched", "direct", "closure", "side stream"])
def test_no_step_is_taken_on_a_bad_index(how, cuda):
    embedding, side = torch.nn.Embedding(5, 2, device=cuda), torch.cuda.Stream()
    optimizer, good = torch.optim.Adam(embedding.parameters()), torch.tensor([1, 2], device=cuda)

    def backward(index):
        torch.cuda._sleep(BUSY)
        rows = gx.index_select(embedding.weight, 0, index) if how == "direct" else embedding(index)
        (rows.sum() + embedding.weight.sum()).backward()

    def step(index):
        if how == "closure":
            return optimizer.step(lambda: backward(index))
        with torch.cuda.stream(side if how == "side stream" else None):
            backward(index)
        optimizer.step()

    bad = good * 3
    with gx.patch_torch([] if how == "direct" else ["cuda"]):
        for _ in range(2):
            step(good)
            torch.cuda.synchronize()
            before = embedding.weight.clone()
            with pytest.raises(IndexError, match="is 6,"):
                step(bad)
            torch.cuda.synchronize()
            assert torch.equal(embedding.weight, before)


def test_a_step_does_not_wait_for_the_backward_pass(cuda):
    embedding, index = torch.nn.Embedding(5, 2, device=cuda), torch.tensor([1], device=cuda)
    optimizer = torch.optim.SGD(embedding.parameters(), lr=0.1)
    with gx.patch_torch():
        for _ in range(3):
            rows = embedding(index)
            torch.cuda._sleep(BUSY)
            rows.sum().backward()
            optimizer.step()
        assert not torch.cuda.current_stream().query()


def test_steps_wait_for_the_check_of_a_lookup_and_for_no_more(cuda):
    bags, dense = gx.nn.EmbeddingBags([(5, 2)], device=cuda), torch.ones(1, device=cuda)
    optimizers = gx.optim.SGD(bags, lr=0.1), torch.optim.SGD([dense.requires_grad_()], lr=0.1)
    offsets = torch.tensor([0, 1], device=cuda)
    good, bad = offsets[1:], offsets[1:] * 7

    def backward(index):
        torch.cuda._sleep(BUSY)
        pooled = bags(index, offsets)
        torch.cuda._sleep(BUSY)
        (pooled * dense).sum().backward()

    for _ in range(3):
        backward(good)
        for optimizer in optimizers:
            optimizer.step()
    assert not torch.cuda.current_stream().query()
    for optimizer in optimizers:
        before = [bags.weights[0].clone(), dense.clone()]
        backward(bad)
        with pytest.raises(IndexError, match="is 7,"):
            optimizer.step()
        gx.synchronize()
        assert all(map(torch.equal, before, [bags.weights[0], dense]))


def test_the_end_of_a_patch_raises_the_error_of_every_stream(cuda):
    table, index = torch.ones(1, device=cuda), torch.tensor([7, 8], device=cuda)
    torch.cuda.synchronize()
    with pytest.raises(IndexError) as raised, gx.patch_torch():
        for entry in index.split(1):
            with torch.cuda.stream(torch.cuda.Stream()):
                table[entry]
    assert "is 7," in str(raised.value) and "is 8," in str(raised.value)
