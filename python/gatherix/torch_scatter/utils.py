"""`torch_scatter.utils`."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` in the shape of `other`. A list lies along `dim`, and anything else at the front."""
    return spread(src, list(other.shape), dim)


def spread(index: Tensor, shape: list[int], dim: int) -> Tensor:
    before = dim % len(shape) if index.dim() == 1 else 0
    after = len(shape) - before - index.dim()
    return index[(None,) * before + (...,) + (None,) * after].expand(shape)
