"""`torch.compile` with gatherix: Inductor, and one more pass over forward and backward together.

Importing this does not import Inductor.
"""

from .hooks import cover

__all__ = ["cover"]
