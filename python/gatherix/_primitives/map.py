"""From edges to rows."""

from typing import NamedTuple

from torch import Tensor

#: The kind of a list of offsets. That of an index is the number of its bounds policy.
OFFSETS = 4

#: An edge list has so many words more than edges.
LIST_WORDS = 20


def kind_of_end(policy: int, is_target: bool) -> int:
    return OFFSETS + 1 + 2 * policy + is_target


def count_edges(edge_list: Tensor) -> int:
    return edge_list.shape[0] - LIST_WORDS


class Map(NamedTuple):
    """An index, with or without a plan, a list of offsets, or one end of a graph's edges.

    An end has their list as its `entries`, those sorted by it as any `plan`, and a `col` whose
    length says how many nodes they were checked against.
    """

    #: Beside a plan they only give its length.
    entries: Tensor
    #: The number of rows that an index chooses among, or of edges that offsets part.
    size: int
    kind: int
    plan: Tensor | None = None
    #: With this, an edge's row is `col[entry]`, and an entry of -1 is padding.
    col: Tensor | None = None

    @property
    def edges(self) -> int:
        if self.kind > OFFSETS:
            return count_edges(self.entries)
        return self.size if self.kind == OFFSETS else self.entries.shape[0]

    @property
    def rows(self) -> int:
        return self.entries.shape[0] - 1 if self.kind == OFFSETS else self.size
