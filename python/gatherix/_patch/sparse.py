"""The products of a sparse matrix with a dense one."""

import torch
from torch import Tensor

from .._arguments import FLOATS, Scalar
from .._sparse import LAYOUTS, sparse_mm
from .checks import FORM, Repeatable, Unrepeatable, Writable, require, require_alike


def require_product(left: Tensor, right: Tensor) -> None:
    """Of a sparse matrix and a dense one, in either order."""
    if torch.strided not in (left.layout, right.layout) or left.layout == right.layout:
        raise Repeatable(FORM)
    require_alike(left, right)
    require(left.dim() >= 2 and right.dim() >= 2)
    matrix = right if left.layout == torch.strided else left
    if not (matrix.is_floating_point() or matrix.is_complex()):
        raise Repeatable
    is_plain = left.dim() == right.dim() == 2 and matrix.layout in LAYOUTS
    if not is_plain or matrix.dtype not in FLOATS or max(*matrix.shape, matrix._nnz()) >= 2**32 - 1:
        raise Unrepeatable
    require(left.shape[1] == right.shape[0] and matrix.dense_dim() == 0)


def mm(left: Tensor, right: Tensor) -> Tensor:
    require_product(left, right)
    if right.layout == torch.strided:
        return sparse_mm(left, right)
    return sparse_mm(right.t(), left.T).T.contiguous()


def _added(self: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    require_alike(self, product)
    require(
        self.dim() <= product.dim()
        and not isinstance(beta, complex)
        and not isinstance(alpha, complex)
    )
    require(all(it in (1, product.shape[at]) for at, it in enumerate(self.shape, -self.dim())))
    product = product if alpha == 1 else product.mul_(alpha)
    return product if beta == 0 else product.add_(self, alpha=beta)


def addmm(
    self: Tensor, left: Tensor, right: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    if self.layout != torch.strided:
        raise Repeatable(FORM)
    return _added(self, mm(left, right), beta, alpha)


def addmm_(
    writable: Writable, self: Tensor, left: Tensor, right: Tensor, **factors: Scalar
) -> Tensor:
    result = addmm(self, left, right, **factors)
    require(result.shape == self.shape)
    return self.copy_(result)


def addmv(
    self: Tensor, matrix: Tensor, vector: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    require(vector.dim() == 1 and self.layout == vector.layout == torch.strided)
    return _added(self, mm(matrix, vector[:, None])[:, 0], beta, alpha)
