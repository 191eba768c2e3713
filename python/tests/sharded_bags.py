"""Scenarios of `ShardedEmbeddingBags` and of checkpoints, for `sharded_ranks.py`."""

import copy
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from test_tables import REFERENCES, SHAPES, WIDTHS, lookup
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import gatherix
from gatherix.distributed import ShardedEmbeddingBags, ShardedTable

BATCHES = (5, 0, 9, 1)


def both(rank, mode="sum", **options):
    whole = gatherix.nn.EmbeddingBags(SHAPES, mode, device=rank.device, **options)
    sharded = ShardedEmbeddingBags(SHAPES, mode, device=rank.device, **options)
    sharded.load_state_dict(whole.state_dict())
    return whole, sharded


def own_parts(rank, tensors):
    return [
        [*it.split(-(-len(it) // rank.count)), *[it[:0]] * rank.count][rank.own] for it in tensors
    ]


def train_both(rank, modules, optimizers, weighted=False, spoil=lambda index: index):
    """One step, in which the whole module takes the batches of all ranks."""
    lookups = [[*lookup(rank.device, batch)] for batch in BATCHES[: rank.count]]
    for each in lookups:
        each[0] = spoil(each[0])
        each += [
            torch.rand(len(each[0]), dtype=torch.float64, device=rank.device, requires_grad=True)
        ] * weighted
    own = [it.detach().requires_grad_(it.requires_grad) for it in lookups[rank.own]]
    expected, found = [modules[0](*it) for it in lookups], modules[1](*own)
    torch.testing.assert_close(found, expected[rank.own])
    torch.cat(expected).sin().sum().backward()
    found.sin().sum().backward()
    torch.testing.assert_close(own[-1].grad, lookups[rank.own][-1].grad)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def training_matches_the_whole_module(rank):
    for number, kind in enumerate([*REFERENCES, None]):
        modules = both(rank, "mean" if number == 1 else "sum", dtype=torch.float64)
        optimizers = [
            kind(it, 0.01) if kind else torch.optim.SGD(it.parameters(), 0.01) for it in modules
        ]
        for step in range(3):
            train_both(rank, modules, optimizers, weighted=number != 1 and step == 1)
        torch.testing.assert_close([*modules[1].weights], own_parts(rank, modules[0].weights))


def every_policy_is_that_of_the_whole_module(rank):
    for bounds, spoil in {
        "wrap": lambda it: it - 3,
        "clamp": lambda it: 3 * it - 4,
        "fill": lambda it: 3 * it - 4,
    }.items():
        modules = both(rank, "mean", dtype=torch.float64, bounds=bounds)
        train_both(rank, modules, [gatherix.optim.SGD(it, 0.1) for it in modules], spoil=spoil)
        torch.testing.assert_close([*modules[1].weights], own_parts(rank, modules[0].weights))


def sums_of_16_bits_are_rounded_once(rank):
    sharded = ShardedEmbeddingBags([(8, 1)], dtype=torch.bfloat16, device=rank.device)
    sharded.load_state_dict({"weights.0": torch.tensor([256.0, 1, 0, 0, 0, 0, -256, 0])[:, None]})
    index, offsets = (
        torch.tensor([0, 1, 6], device=rank.device),
        torch.tensor([0, 3], device=rank.device),
    )
    assert sharded(index, offsets).item() == 1


def a_fault_of_one_rank_is_raised_by_all(rank):
    modules, (index, offsets) = both(rank, dtype=torch.float64), lookup(rank.device)
    is_culprit = rank.own == rank.last
    with pytest.raises(
        IndexError, match=f"on rank {rank.last}: position 0 of the index is 30, .* in table 0"
    ):
        modules[1](torch.full_like(index, 30 * is_culprit), offsets)
    with pytest.raises(ValueError, match=f"on rank {rank.last}: offsets has 21 entries"):
        modules[1](index, offsets[is_culprit:])
    with pytest.raises(ValueError, match=f"on rank {rank.last}: mode must be"):
        ShardedEmbeddingBags(SHAPES, "max" if is_culprit else "sum")
    if rank.count > 1:
        with (
            pytest.raises(ValueError, match="only one needs the tables' gradient"),
            torch.set_grad_enabled(is_culprit),
        ):
            modules[1](index, offsets)
        with pytest.raises(ValueError, match=f"on rank {rank.last}"):
            ShardedEmbeddingBags(SHAPES[is_culprit:])
    train_both(rank, modules, [gatherix.optim.SGD(it, 0.1) for it in modules])


class Recommender(torch.nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables, self.scale = (
            tables,
            torch.nn.Parameter(tables.weights[0].new_ones(sum(WIDTHS))),
        )

    def forward(self, index, offsets):
        return (self.scale * self.tables(index, offsets)).sin().sum()


def data_parallel_leaves_sharded_tables_alone(rank):
    whole, sharded = map(Recommender, both(rank, dtype=torch.float64))
    wrapped = DistributedDataParallel(sharded)
    optimizers = [gatherix.optim.SGD(it.tables, 0.1) for it in (whole, sharded)]
    for _ in range(2):
        lookups = [lookup(rank.device, batch) for batch in BATCHES[: rank.count]]
        sum(whole(*it) for it in lookups).backward()
        wrapped(*lookups[rank.own]).backward()
        torch.testing.assert_close(sharded.scale.grad * rank.count, whole.scale.grad)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close([*sharded.tables.weights], own_parts(rank, whole.tables.weights))

    with pytest.raises(RuntimeError, match="cannot average the gradients"):
        DistributedDataParallel(whole, find_unused_parameters=True)(*lookups[rank.own])


def data_parallel_replicates_a_shard_only_on_ranks_outside_its_table(rank):
    def wrapped_shard(of_table=None, of_replicas=None):
        model = torch.nn.Linear(1, 1, device=rank.device)
        model.weight.detach().fill_(rank.own)
        model.table = ShardedTable(model.weight, of_table)
        DistributedDataParallel(model, process_group=of_replicas)(model.bias.detach()).backward()
        return model.weight.item()

    assert wrapped_shard() == rank.own
    if rank.count == 4:
        pair, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
        across, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
        assert wrapped_shard(pair, across) == rank.own % 2
        with pytest.raises(ValueError, match="weight is sharded over ranks"):
            wrapped_shard(pair)


def fsdp_must_ignore_sharded_tables(rank):
    mesh = init_device_mesh(torch.device(rank.device).type, (rank.count,))
    bags = lookup(rank.device)
    whole, sharded = map(Recommender, both(rank, dtype=torch.float64))
    with torch.no_grad():
        # The whole model's forward pass would gather shards of different sizes first, and abort.
        with pytest.raises(RuntimeError, match="as those to ignore"):
            fully_shard(copy.deepcopy(sharded), mesh=mesh).tables(*bags)
        fully_shard(sharded, mesh=mesh, ignored_params={*sharded.tables.parameters()})
        torch.testing.assert_close(sharded(*bags), whole(*bags))


def ranks_with_one_seed_draw_different_rows(rank):
    first = ShardedEmbeddingBags([(40, 1)], device=rank.device).weights[0][0]
    dist.all_gather_object(firsts := [None] * rank.count, first.item())
    assert len(set(firsts)) == rank.count


def a_checkpoint_loads_whole_on_fewer_ranks(rank):
    modules, folder = both(rank, dtype=torch.float64), rank.folder / "module"
    optimizers = [gatherix.optim.Adam(it, 0.01) for it in modules]
    train_both(rank, modules, optimizers)
    checkpoint.save({"tables": modules[1], "optimizer": optimizers[1]}, checkpoint_id=folder)
    rank.count = max(rank.count - 1, 1)
    group = dist.new_group([*range(rank.count)])
    if rank.own < rank.count:
        fewer = ShardedEmbeddingBags(SHAPES, group=group, dtype=torch.float64, device=rank.device)
        of_fewer = gatherix.optim.Adam(fewer, 9.0)
        checkpoint.load(
            {"tables": fewer, "optimizer": of_fewer}, checkpoint_id=folder, process_group=group
        )
        train_both(rank, [modules[0], fewer], [optimizers[0], of_fewer])
        torch.testing.assert_close([*fewer.weights], own_parts(rank, modules[0].weights))


def a_checkpoint_has_every_shard_of_a_table(rank):
    whole = rank.whole(3)
    table = ShardedTable(rank.shard(whole))
    for save in (checkpoint.save, checkpoint.async_save)[: 1 + ("gloo" in dist.get_backend())]:
        saving = save({"table": table}, checkpoint_id=rank.folder / save.__name__)
        getattr(saving, "result", int)()
        # The other way round, so that shards of every size move.
        shard = torch.nn.Parameter(torch.zeros(rank.sizes[::-1][rank.own], 3, device=rank.device))
        checkpoint.load({"table": ShardedTable(shard)}, checkpoint_id=rank.folder / save.__name__)
        assert torch.equal(shard, whole.split(rank.sizes[::-1])[rank.own])
    with pytest.raises(TypeError, match="one rank's rows alone"):
        torch.save(table.state_dict(), rank.folder / f"lost-{rank.own}")


def a_checkpoint_never_takes_one_shard_for_all(rank):
    whole, folder = rank.whole(3), rank.folder / "bare"
    model = torch.nn.ParameterDict({"rows": rank.shard(whole)})
    table, optimizer = ShardedTable(model["rows"]), torch.optim.Adam(model.parameters())
    table.select(torch.arange(rank.rows, device=rank.device)).sum().backward()
    optimizer.step()
    bags = ShardedEmbeddingBags(SHAPES, device=rank.device)
    bare = {
        r"\['shard'\]": {"shard": table.local_rows},
        r"\['model'\]\['rows'\]": {"model": model},
        r"\['exp_avg'\]": {"table": table, "optimizer": optimizer},
        r"\['weights.0'\]": dict(bags.named_parameters()),
    }
    for name, state in bare.items() if rank.count > 1 else ():
        for save in (checkpoint.save, checkpoint.async_save):
            with pytest.raises(TypeError, match=f"{name} has this rank's rows"):
                save(state, checkpoint_id=folder)

    averages = optimizer.state[model["rows"]]["exp_avg"]
    checkpoint.save({"averages": ShardedTable(averages), "whole": whole}, checkpoint_id=folder)
    found = {"averages": {"rows": torch.zeros_like(whole)}, "whole": torch.zeros_like(whole)}
    checkpoint.load(found, checkpoint_id=folder)
    torch.testing.assert_close(found["averages"]["rows"], torch.full_like(whole, rank.count / 10))
    assert torch.equal(found["whole"], whole)


def a_stored_checkpoint_of_format_1_opens(rank):
    tables = ShardedEmbeddingBags([(5, 2)], device=rank.device)
    optimizer, table = (
        gatherix.optim.RowWiseAdagrad(tables, 9.0),
        ShardedTable(torch.zeros(4 // rank.count, device=rank.device)),
    )
    state = {"tables": tables, "optimizer": optimizer, "table": table}
    checkpoint.load(state, checkpoint_id=Path(__file__).with_name("checkpoint-format-1"))
    found = [tables.weights[0], optimizer.state[tables.weights[0]]["sum"], table.local_rows]
    wholes = [torch.arange(10.0).view(5, 2), torch.arange(5.0)[:, None], torch.arange(4.0)]
    torch.testing.assert_close(found, own_parts(rank, wholes), check_device=False)
    assert optimizer.param_groups[0]["lr"] == 0.5


SCENARIOS = [
    training_matches_the_whole_module,
    every_policy_is_that_of_the_whole_module,
    sums_of_16_bits_are_rounded_once,
    a_fault_of_one_rank_is_raised_by_all,
    data_parallel_leaves_sharded_tables_alone,
    data_parallel_replicates_a_shard_only_on_ranks_outside_its_table,
    fsdp_must_ignore_sharded_tables,
    ranks_with_one_seed_draw_different_rows,
    a_checkpoint_loads_whole_on_fewer_ranks,
    a_checkpoint_has_every_shard_of_a_table,
    a_checkpoint_never_takes_one_shard_for_all,
    a_stored_checkpoint_of_format_1_opens,
]
