"""What each op computes: its shape function and its NumPy kernel, side by side.

Importing this package registers the commonest, and names the modules that hold the others.
"""

from graphfold.ops import arrays, control, network, numeric
from graphfold.ops.registry import when_missed

__all__ = ["arrays", "control", "network", "numeric"]

# The more models need one, the earlier it comes.
when_missed(
    """numeric.casts numeric.logic network.sampling arrays.creating arrays.gathering
    arrays.reordering network.images network.containers arrays.blocks arrays.scattering
    numeric.segments numeric.ordering numeric.quantization numeric.strings network.quantized
    network.records"""
)
