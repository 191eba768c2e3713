"""What becomes of each of ATen's operators that takes an index: three lists."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._prims_common.wrappers import _maybe_resize_out

from . import bags, elements, rows, sparse, subscripts
from .checks import (
    FORM,
    Function,
    Unrepeatable,
    apart_from,
    require,
    require_alike,
    require_no_repeats,
)


def _on_a_copy(kernel: Function) -> Function:
    return functools.partial(kernel, lambda self: self.clone(memory_format=torch.contiguous_format))


def _in_place(kernel: Function) -> Function:
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        require_no_repeats(self)
        return kernel(lambda it: it, self, *[apart_from(self, it) for it in args], **kwargs)

    return call


def _into_out(kernel: Function, may_be_self: bool = False) -> Function:
    def call(*args: Any, out: Tensor, **kwargs: Any) -> Tensor:
        require(out.layout == torch.strided)
        require_no_repeats(out)
        result = kernel(*args, **kwargs)
        require_alike(result, out)
        resized: Tensor = _maybe_resize_out(out, result.shape)
        for each in args[may_be_self:]:
            apart_from(resized, each)
        return resized.copy_(result)

    return call


def _scatters(name: str, kernel: Function, overload: str = "") -> dict[str, Function]:
    dotted, copying = overload and f".{overload}", _on_a_copy(kernel)
    return {
        f"{name}{dotted}": copying,
        f"{name}_{dotted}": _in_place(kernel),
        f"{name}.{overload and overload + '_'}out": _into_out(copying, may_be_self=True),
    }


#: By the names of their overloads, gatherix's kernels for dense tensors.
SERVED: dict[str, Function] = {
    "index_select": rows.index_select,
    "index_select.out": _into_out(rows.index_select),
    **_scatters("index_add", rows.index_add),
    **_scatters("index_copy", rows.index_copy),
    **_scatters("index_reduce", rows.index_reduce),
    "embedding_dense_backward": rows.embedding_dense_backward,
    "bincount": rows.bincount,
    "segment_reduce": rows.segment_reduce,
    "index.Tensor": subscripts.index,
    "index.Tensor_out": _into_out(subscripts.index),
    "_index_put_impl_": _in_place(subscripts.index_put_),
    "gather": elements.gather,
    "gather.out": _into_out(elements.gather),
    **_scatters("scatter", elements.scatter, "src"),
    **_scatters("scatter", elements.scatter, "reduce"),
    **_scatters("scatter", elements.scatter, "value_reduce"),
    **_scatters("scatter_add", elements.scatter_add),
    **_scatters("scatter_reduce", elements.scatter_reduce, "two"),
    "take": elements.take,
    "take.out": _into_out(elements.take),
    "put_": _in_place(elements.put),
    "_embedding_bag": functools.partial(bags.forward, True),
    "_embedding_bag_forward_only": functools.partial(bags.forward, False),
    "_embedding_bag_dense_backward": bags.dense_backward,
    "_embedding_bag_per_sample_weights_backward": bags.per_sample_weights_backward,
}


#: Those whose usual calls the native module serves whole, as `python/src/patch.rs` has them.
SHORTCUTS = {
    "index_select",
    "gather",
    "index.Tensor",
    "index_add_",
    "scatter_add_",
    "scatter_reduce_.two",
}


def _unrepeatable(*args: Any, **kwargs: Any) -> None:
    raise Unrepeatable(FORM)


_PRODUCTS: dict[str, Function] = {
    "mm": sparse.mm,
    "mm.out": _into_out(sparse.mm),
    "addmm": sparse.addmm,
    "addmm.out": _into_out(sparse.addmm, may_be_self=True),
}

#: Those that are reported, because they add or write with no fixed order where indices repeat.
UNREPEATABLE = [
    f"{name}{overload}"
    for name, out in {
        "adaptive_max_pool2d_backward": ".grad_input",
        "adaptive_max_pool3d_backward": ".grad_input",
        "fractional_max_pool2d_backward": ".grad_input",
        "fractional_max_pool3d_backward": ".grad_input",
        "max_pool3d_with_indices_backward": ".grad_input",
        "max_unpool2d": ".out",
        "max_unpool3d": ".out",
    }.items()
    for overload in ("", out)
]

#: By the start of their dispatch keys, all the kernels that a patch installs.
KERNELS: dict[str, dict[str, Function]] = {
    "": SERVED | dict.fromkeys(UNREPEATABLE, _unrepeatable),
    "Sparse": _PRODUCTS | {"addmm_": _in_place(sparse.addmm_), "bmm": _unrepeatable},
    "SparseCsr": _PRODUCTS | {"addmv.out": _into_out(sparse.addmv, may_be_self=True)},
}

#: Those that are left to PyTorch, because each element of a result has one writer or one value.
REPEATABLE = [
    "_convert_indices_from_csr_to_coo",
    "_cummax_helper",
    "_cummin_helper",
    "_jagged_to_padded_dense_forward",
    "_nested_view_from_buffer",
    "_padded_dense_to_jagged_forward",
    "_segment_reduce_backward",
    "_spdiags",
    "embedding_renorm_",
    "index_fill_",
    "max_pool2d_with_indices_backward",
    "scatter.value",
    "scatter.value_out",
    "scatter_.value",
    # It only chooses among the gradients above, and the sparse one, which is made of gathers.
    "_embedding_bag_backward",
]
