"""What a run may change, and how far."""

from collections.abc import Callable
from enum import IntEnum

from graphfold.ir.graph import Node
from graphfold.ir.tensor import Tensor


class Math(IntEnum):
    """How much a result may differ from the original's."""

    EXACT = 0  # No bit, denormals aside.
    DEFAULT = 1  # Rounding, and the sign of a zero.
    FAST = 2  # Results where NaN or infinity occur, and the winner of a race.

    def __str__(self) -> str:
        return self.name.lower()


class Settings:
    """What the rewriter and the rules need to know of a run's flags."""

    def __init__(self) -> None:
        self.math = Math.DEFAULT
        self.max_growth = 32 * 1024
        # What all folds together may add. None once the user has chosen `max_growth`.
        self.total_growth: int | None = 96 * 1024
        self.max_const_size = 10 * 1024 * 1024
        self.dense_constants = False
        self.keep_all = False
        self.skip: frozenset[str] = frozenset()
        self.only: frozenset[str] | None = None  # If given, the only rules that run.
        self.exclude_ops: tuple[str, ...] = ()
        self.exclude_nodes: tuple[str, ...] = ()
        # The result may be trained further, so whatever shapes its gradients stays.
        self.trainable = False
        # Evaluates a pure node that has no NumPy kernel, within a number of bytes, or refuses.
        self.fallback_kernel: Callable[[Node, list[Tensor], int], list[Tensor]] | None = None
        self.on_progress: Callable[[str], None] | None = None

    def runs(self, rule: str) -> bool:
        return rule not in self.skip and (self.only is None or rule in self.only)
