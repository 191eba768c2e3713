"""Collects the bad indices that GPUs have recorded."""

import atexit
import warnings

import torch

from . import _native


def synchronize() -> None:
    """Wait for the current stream, and raise the `IndexError` that it has recorded, if any."""
    if torch.cuda.is_initialized():
        _native.synchronize(torch.cuda.current_device())


def take_errors() -> list[Exception]:
    """Wait for every GPU that has been used, and collect the errors of all its streams."""
    return _native.take_errors(torch.cuda.synchronize)


@atexit.register
def _warn_of_uncollected_errors() -> None:
    if torch.cuda.is_initialized():
        for error in take_errors():
            warnings.warn(f"nobody collected this error: {error}", RuntimeWarning, stacklevel=1)
