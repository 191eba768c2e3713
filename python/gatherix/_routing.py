"""The way of tokens to their experts, and back."""

from torch import Tensor

from ._arguments import (
    Bounds,
    autocast,
    axis_of,
    count_of,
    policy_of,
    require_float,
    require_tensor,
)
from ._edge_plan import EdgePlan, require_nodes
from ._primitives import Map, Route, plan_permute, plan_sum


class Routing:
    """For a `[tokens, k]` choice among so many `experts`. Nothing here waits for the GPU.

    Each choice has a *place*: those of expert 0 come first, in the order in which they stand in
    `choice`. Under `bounds="fill"` a choice out of range is dropped, and its place comes last.

    Attributes:
        offsets: Expert `i` has the places `offsets[i]:offsets[i + 1]`. They are `int64`, on the
            device of `choice`.
    """

    __module__ = "gatherix"

    def __init__(self, choice: Tensor, experts: int, *, bounds: Bounds = "error") -> None:
        require_tensor("choice", choice)
        if choice.dim() != 2:
            raise ValueError(f"choice must be [tokens, k], but has shape {list(choice.shape)}")
        choices = Map(choice.reshape(-1), count_of("experts", experts), policy_of(bounds))
        edges, by_token, by_place, self.offsets = Route(choices, choice.shape[0]).build()
        size, self._shape = (choices.edges, choice.shape[0]), choice.shape
        self._edges = EdgePlan._of(edges, size, [by_place, by_token], choices.kind)

    def permute(self, x: Tensor) -> Tensor:
        """For each place its token's row of `x`, of any type; zeros for a dropped choice."""
        axis_of("x", x, 0)
        places, tokens = self._edges._ends()
        require_nodes("x", x, tokens, "tokens")
        return plan_permute("Routing.permute", x, (tokens, places))

    def unpermute(self, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """For each token, the sum of its places' rows of `y`, in the order of its choices.

        `weights` is like `choice`, and may be `float32` for 16-bit rows.
        """
        axis_of("y", y, 0)
        require_float("y", y)
        places, tokens = self._edges._ends()
        require_nodes("y", y, places, "places")
        if weights is not None:
            require_tensor("weights", weights)
            if weights.shape != self._shape:
                raise ValueError(
                    f"weights has shape {list(weights.shape)}, but choice has {list(self._shape)}"
                )
            y, weights = autocast([y], [weights.reshape(-1)])
        return plan_sum("Routing.unpermute", y, (places, tokens), False, weights, is_routing=True)
