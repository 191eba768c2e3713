"""What the entry point names. Only a compile with `backend="gatherix"` imports this."""

from collections.abc import Sequence
from typing import Any

import torch

from .hooks import EVERY_DEVICE, fuse_layers, with_pass


class _Backend:
    __name__ = "gatherix"

    def __call__(
        self,
        graph: torch.fx.GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Any:
        from torch._inductor.compile_fx import compile_fx

        of_mode = {} if mode is None else torch._inductor.list_mode_options(mode)
        own = {name.replace("-", "_"): value for name, value in (options or {}).items()}
        return compile_fx(graph, inputs, config_patches=with_pass(of_mode | own, EVERY_DEVICE))

    def reset(self) -> None:
        from torch._inductor.cudagraph_trees import reset_cudagraph_trees

        reset_cudagraph_trees()


backend = _Backend()
fuse_layers()
