"""What a run may change, and how far."""

from enum import IntEnum


class Math(IntEnum):
    """How much a result may differ from the original's."""

    EXACT = 0  # No bit, denormals aside.
    DEFAULT = 1  # Rounding, and the sign of a zero.
    FAST = 2  # Results where NaN or infinity occur, and the winner of a race.

    def __str__(self) -> str:
        return self.name.lower()
