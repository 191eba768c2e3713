"""What the ranks of a group say to each other. PyTorch carries all of it."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

#: The errors that keep their class on the way to other ranks.
_CLASSES = (IndexError, TypeError, ValueError, MemoryError, NotImplementedError, RuntimeError)

#: Each meeting is known by the number that the group's first rank drew from here.
_NUMBERS = itertools.count(1)


class Meeting(NamedTuple):
    number: int
    #: What each rank had for this one.
    counts: list[int]
    flags: list[int]


def members_of(group: dist.ProcessGroup | None) -> set[int]:
    """Its ranks, by their numbers in the whole world."""
    return {*dist.get_process_group_ranks(group)}


class Ranks:
    """Every method is a collective."""

    def __init__(self, group: dist.ProcessGroup | None, device: torch.device | None) -> None:
        self._group, self.own, self.count = group, dist.get_rank(group), dist.get_world_size(group)
        if self.own < 0:
            raise ValueError(f"rank {dist.get_rank()} is not in the group")
        self.members, self._wire = members_of(group), torch.device("cpu")
        if "nccl" in dist.get_backend_config(group):
            is_gpu = isinstance(device, torch.device) and device.type == "cuda"
            self._wire = torch.empty(0, device=device if is_gpu else "cuda").device

    def __deepcopy__(self, memo: Any) -> "Ranks":
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a sharded module belongs to its group; save its state_dict() instead")

    def exchange(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """Deals `rows` out, so many to each rank, and joins what they deal to this one.

        Rows travel as bytes, since no back end knows every type.
        """
        outgoing = rows.detach().resolve_conj().resolve_neg().contiguous().to(self._wire)
        incoming = outgoing.new_empty(sum(received), *rows.shape[1:])
        row_bytes = math.prod(rows.shape[1:]) * rows.element_size()
        dist.all_to_all_single(
            _bytes_of(incoming),
            _bytes_of(outgoing),
            [count * row_bytes for count in received],
            [count * row_bytes for count in sent],
            self._group,
        )
        return incoming.to(rows.device)

    def share(self, value: Any) -> list[Any]:
        """Every rank's `value`. Unlike `all_gather_object`, it needs neither NumPy nor pickle."""
        text, ones = list(json.dumps(value).encode()), [1] * self.count
        lengths = [len(text)] * self.count
        theirs = self.exchange(torch.tensor(lengths, device="cpu"), ones, ones).tolist()
        copies = torch.tensor(text * self.count, dtype=torch.uint8, device="cpu")
        texts = self.exchange(copies, lengths, theirs).split(theirs)
        return [json.loads(bytes(text.tolist())) for text in texts]

    def meet(
        self,
        call: str,
        topic: int,
        *,
        failure: Exception | None = None,
        counts: Sequence[int] | None = None,
        flags: int = 0,
    ) -> Meeting:
        """Opens a `call`, and raises on every rank if one has failed, or has another `topic`.

        All meetings look alike on the wire, so ranks that are out of step still understand that.
        """
        number, ones = next(_NUMBERS), [1] * self.count
        cards = [[topic, failure is not None, number, n, flags] for n in counts or ones]
        received = self.exchange(torch.tensor(cards, device="cpu"), ones, ones)
        topics, failed, numbers, theirs, their_flags = received.T.tolist()
        if len(set(topics)) > 1:
            calls = self.share(call)
            other = next(rank for rank in range(self.count) if topics[rank] != topics[0])
            raise RuntimeError(
                f"the ranks are out of step: rank 0 is in {calls[0]}, and rank {other} in "
                f"{'another ' * (calls[0] == calls[other])}{calls[other]}"
            )
        if any(failed):
            rank = failed.index(True)
            kind, message = self.share(failure and _describe(failure))[rank]
            raise _CLASSES[kind](f"{call}, on rank {rank}: {message}") from failure
        return Meeting(numbers[0], theirs, their_flags)


def _describe(error: Exception) -> tuple[int, str]:
    for kind, known in enumerate(_CLASSES):
        if isinstance(error, known):
            return kind, re.sub("^(IndexPlan|unique|EmbeddingBags): ", "", str(error))
    return _CLASSES.index(RuntimeError), repr(error)


def _bytes_of(tensor: Tensor) -> Tensor:
    """`view` wants a last stride of 1, which a contiguous tensor of few elements need not have."""
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)
