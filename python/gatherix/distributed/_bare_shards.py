"""Keeps `torch.distributed.checkpoint` from saving one rank's shard in the place of them all.

It takes plain tensors of one name for copies of each other, and has no hook. So the function that
collects what it saves is wrapped, from the first table that has several ranks.
"""

import functools
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._pytree import keystr, tree_leaves_with_path


class Sharded(Protocol):
    def _tables(self) -> list[Any]:
        """This rank's shards."""


_SHARDED: weakref.WeakSet[Sharded] = weakref.WeakSet()
_OPTIMIZERS: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


def refuse_bare_shards(sharded: Sharded) -> None:
    """For as long as `sharded` lives."""
    _wrap_saver()
    _SHARDED.add(sharded)


@functools.cache
def _wrap_saver() -> None:
    from torch.distributed.checkpoint import state_dict_saver

    collect = state_dict_saver._stateful_to_state_dict

    def collect_and_check(given: Any) -> Any:
        state, own = collect(given), {*map(_memory_of, _own_tensors())} - {None}
        for path, value in tree_leaves_with_path(state):
            if _memory_of(value) in own:
                raise TypeError(
                    f"state_dict{keystr(path)} has this rank's rows of a sharded table, and only "
                    "one rank's would be saved; save a ShardedTable of it, or its "
                    "ShardedEmbeddingBags"
                )
        return state

    vars(state_dict_saver)["_stateful_to_state_dict"] = collect_and_check
    register_optimizer_step_post_hook(lambda optimizer, *_: _OPTIMIZERS.add(optimizer))


def _own_tensors() -> Iterator[Tensor]:
    """The shards, and what optimizers keep for their rows."""
    for shard in [shard for sharded in _SHARDED for shard in sharded._tables()]:
        yield shard
        for optimizer in _OPTIMIZERS:
            state = optimizer.state.get(shard, {}).values()
            yield from (it for it in state if isinstance(it, Tensor) and it.dim() > 0)


def _memory_of(value: Any) -> tuple[Any, ...] | None:
    """What a plain tensor has in common with its entry in a `state_dict`."""
    if type(value) not in (Tensor, torch.nn.Parameter) or value.layout != torch.strided:
        return None
    return value.untyped_storage()._cdata, value.storage_offset(), value.shape
