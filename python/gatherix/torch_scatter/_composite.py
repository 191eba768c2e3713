"""Functions that take several passes over the same groups, and so sort the index once."""

import torch
from torch import Tensor

from . import _combine
from ._groups import ByIndex


def _groups(
    name: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None
) -> ByIndex:
    if not src.is_floating_point():
        raise ValueError(f"{name} takes floating-point numbers, not {src.dtype}")
    return ByIndex.of(src, index, dim, out, size, reused=True)


def _below_peak(groups: ByIndex, src: Tensor) -> Tensor:
    """Subtracting each group's greatest keeps the exponentials finite, and changes no result."""
    peaks, _ = _combine.extreme(groups, src.detach(), "max", None)
    return src - groups.gather(peaks)


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax within each group."""
    groups = _groups("scatter_softmax", src, index, dim, None, dim_size)
    powers = _below_peak(groups, src).exp()
    return powers / groups.gather(groups.reduce(powers, "sum"))


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of the softmax within each group, whose denominator has `eps` added."""
    groups = _groups("scatter_log_softmax", src, index, dim, None, dim_size)
    shifted = _below_peak(groups, src)
    return shifted - groups.gather((groups.reduce(shifted.exp(), "sum") + eps).log())


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of exponentials, `out`'s among them.

    An empty group gives 0, or keeps the value of `out`.
    """
    groups = _groups("scatter_logsumexp", src, index, dim, out, dim_size)
    lowest = src.new_full(groups.resized(groups.size), -torch.inf)
    peaks, _ = _combine.extreme(groups, src.detach(), "max", lowest)
    has_peak = peaks > -torch.inf
    peaks = torch.where(has_peak, peaks, 0)
    shifted = src - groups.gather(peaks)
    sums = groups.reduce(shifted.masked_fill(shifted.isnan(), -torch.inf).exp(), "sum")
    if out is None:
        return torch.where(has_peak, (sums + eps).log() + peaks, 0).nan_to_num(neginf=0.0)
    result = (sums + torch.where(has_peak, out - peaks, 0).exp() + eps).log() + peaks
    return out.copy_(torch.where(has_peak & result.isfinite(), result, out))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. `out` takes the sums of squares, and is not the result."""
    groups = _groups("scatter_std", src, index, dim, out, dim_size)
    deviations = src - groups.gather(groups.reduce(src, "mean"))
    squares = _combine.total(groups, deviations * deviations, out)
    freedom = (groups.counts() - int(unbiased)).clamp(min=1)
    return (
        (squares / (freedom.to(torch.promote_types(src.dtype, torch.float32)) + 1e-6))
        .sqrt()
        .to(src.dtype)
    )
