"""What each op computes: its shape function and its NumPy kernel, side by side.

Importing this package registers them all.
"""

from graphfold.ops import arrays, network, numeric

__all__ = ["arrays", "network", "numeric"]
