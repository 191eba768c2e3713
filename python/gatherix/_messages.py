"""Message passing that stores no row for an edge."""

from torch import Tensor

from ._arguments import autocast, axis_of, require_float
from ._edge_plan import EdgePlan, ends_of, require_nodes
from ._primitives import Extreme, Sddmm, plan_sum
from ._reductions import Mode, fold_of


def spmm(x: Tensor, edges: EdgePlan, weights: Tensor | None = None, reduce: Mode = "sum") -> Tensor:
    """For each target, the `sum`, `mean`, `min` or `max` of `weights[e] * x[source[e]]`.

    For `x` of `[n, h, d]`, `weights` is `[e]`, `[e, h]` or `[e, h, d]`; it may be `float32` for
    16-bit rows. A target without edges gets zeros. In `float32` and `float64` the bits are those of
    `index_reduce` on the weighted rows.
    """
    axis_of("x", x, 0)
    require_float("x", x)
    if weights is not None:
        axis_of("weights", weights, 0)
        x, weights = autocast([x], [weights])
    fold, (sources, targets) = fold_of(reduce), ends_of(edges, x)
    require_nodes("x", x, sources, "sources")
    if fold in ("min", "max"):
        return Extreme("spmm", x, 0, sources, targets, fold, weights=weights)()
    return plan_sum("spmm", x, (sources, targets), fold == "mean", weights)


def sddmm(a: Tensor, b: Tensor, edges: EdgePlan) -> Tensor:
    """For each edge, the sum over the last dimension of `a[source[e]] * b[target[e]]`."""
    for name, rows in (("a", a), ("b", b)):
        if axis_of(name, rows, -1) == 0:
            raise ValueError(f"{name} has shape {list(rows.shape)}, with no dimension to sum over")
        require_float(name, rows)
    a, b = autocast([a, b])
    sources, targets = ends_of(edges, a)
    require_nodes("a", a, sources, "sources")
    require_nodes("b", b, targets, "targets")
    return Sddmm("sddmm", a, b, 0, sources, targets, a.dim() - 1)()
