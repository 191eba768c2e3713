"""Keeps PyTorch from taking the ranks' shards for replicas of each other.

`DistributedDataParallel` would overwrite them all with rank 0's, and `torch.distributed.checkpoint`
would save only one. Neither has a hook, so the first sharded table wraps a function of each.
"""

import functools
import inspect
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._pytree import keystr, tree_leaves_with_path

from ._ranks import Ranks, members_of


class Sharded(Protocol):
    _ranks: Ranks

    def _tables(self) -> list[Any]:
        """This rank's shards."""


_SHARDED: weakref.WeakSet[Sharded] = weakref.WeakSet()
_OPTIMIZERS: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


def protect_shards(sharded: Sharded) -> None:
    """For as long as `sharded` lives."""
    _wrap_data_parallel()
    if sharded._ranks.count > 1:
        _wrap_saver()
    _SHARDED.add(sharded)


def _memory_of(value: Any) -> tuple[Any, ...] | None:
    """What a plain tensor has in common with its entry in a `state_dict`."""
    if type(value) not in (Tensor, torch.nn.Parameter) or value.layout != torch.strided:
        return None
    return value.untyped_storage()._cdata, value.storage_offset(), value.shape


@functools.cache
def _wrap_data_parallel() -> None:
    construct = DistributedDataParallel.__init__

    @functools.wraps(construct)
    def construct_without_shards(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(construct).bind(self, module, *args, **kwargs).arguments
        mesh = given.get("device_mesh")
        group = given.get("process_group") if mesh is None else mesh.get_group(0)
        if names := [*_names_of_shards(module, members_of(group))]:
            # Its reducer puts a dot before the name of the root's own parameter.
            names += [f".{it}" for it in names if "." not in it]
            names += getattr(module, "_ddp_params_and_buffers_to_ignore", ())
            module._ddp_params_and_buffers_to_ignore = sorted({*names})
        construct(self, module, *args, **kwargs)

    DistributedDataParallel.__init__ = construct_without_shards  # type: ignore[method-assign]


def _names_of_shards(module: Module, replicas: set[int]) -> Iterator[str]:
    """Those of the parameters and buffers that differ between these ranks."""
    owners = {_memory_of(it): each._ranks.members for each in _SHARDED for it in each._tables()}
    owners.pop(None, None)
    for named in (module.named_parameters, module.named_buffers):
        for name, tensor in named(remove_duplicate=False):
            members = owners.get(_memory_of(tensor), set())
            if replicas <= members:
                yield name
            elif len(replicas & members) > 1:
                raise ValueError(
                    f"{name} is sharded over ranks {sorted(members)}, so DistributedDataParallel "
                    f"can neither replicate it on ranks {sorted(replicas)}, nor leave it out"
                )


@functools.cache
def _wrap_saver() -> None:
    from torch.distributed.checkpoint import state_dict_saver

    collect = state_dict_saver._stateful_to_state_dict

    def collect_without_shards(given: Any) -> Any:
        state, own = collect(given), {*map(_memory_of, _own_tensors())} - {None}
        for path, value in tree_leaves_with_path(state):
            if _memory_of(value) in own:
                raise TypeError(
                    f"state_dict{keystr(path)} has this rank's rows of a sharded table, and only "
                    "one rank's would be saved; save a ShardedTable of it, or its "
                    "ShardedEmbeddingBags"
                )
        return state

    vars(state_dict_saver)["_stateful_to_state_dict"] = collect_without_shards
    register_optimizer_step_post_hook(lambda optimizer, *_: _OPTIMIZERS.add(optimizer))


def _own_tensors() -> Iterator[Tensor]:
    """The shards of tables that have several, and what optimizers keep for their rows."""
    for shard in [it for each in _SHARDED if each._ranks.count > 1 for it in each._tables()]:
        yield shard
        for optimizer in _OPTIMIZERS:
            state = optimizer.state.get(shard, {}).values()
            yield from (it for it in state if isinstance(it, Tensor) and it.dim() > 0)
