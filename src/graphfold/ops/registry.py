"""Where each op's shape function and kernel are registered."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar

from graphfold.ir.dims import LooseShape
from graphfold.ir.dtypes import Array
from graphfold.ir.graph import PLACEHOLDERS, Node
from graphfold.ir.signatures import signature_of
from graphfold.ir.tensor import Tensor


class Fact:
    """What a shape function knows about an output, where that is more than its shape."""

    __slots__ = ("const", "shape", "splat", "symbolic_value")

    def __init__(
        self,
        shape: LooseShape | None,
        symbolic_value: LooseShape | None = None,
        splat: Array | None = None,
        const: Tensor | None = None,
    ) -> None:
        self.shape = shape
        # Of an integer scalar or short vector: numbers, sizes (which are never negative) or None.
        self.symbolic_value = symbolic_value
        # The value of every element, as a 0-d array of the output's type.
        self.splat = splat
        # A constant that the op hands on, and that cannot take the op's place: see `ops.control`.
        self.const = const


# A shape function returns this for the first output, or a list of these for several outputs.
# Outputs that it leaves out are unknown.
Inferred = LooseShape | Fact | None
ShapeFunction = Callable[[Node], Inferred | list[Inferred]]
# A fixed answer, or one that depends on the node.
Exactness = bool | Callable[[Node], bool]


class Kernel:
    __slots__ = ("compute", "elementwise", "exact", "flushes")

    def __init__(
        self, compute: Callable[..., Any], exact: Exactness, flushes: bool, elementwise: bool
    ) -> None:
        # Takes the node and one array for each input; returns an array, or a list of them.
        self.compute = compute
        # Whether float results have TensorFlow's very bits. Other types always must.
        self.exact = exact
        # Whether TensorFlow reads and writes float denormals as zeros here, as its arithmetic does.
        self.flushes = flushes
        # Whether each element of the result depends only on the inputs' elements at its place.
        self.elementwise = elementwise


SHAPES: dict[str, ShapeFunction] = {}
KERNELS: dict[str, Kernel] = {}
# The module to import for an op that those two lack.
ON_DEMAND: dict[str, str] = {}
# The modules to search for any other such op, in this order.
WHEN_MISSED: list[str] = []
_IN_NO_MODULE = PLACEHOLDERS | {"NoOp"}  # Nearly every graph has these, so they start no search.

_Shape = TypeVar("_Shape", bound=ShapeFunction)
_Compute = TypeVar("_Compute", bound=Callable[..., Any])


def shape(*ops: str) -> Callable[[_Shape], _Shape]:
    """Register a shape function.

    It reads the facts of `node.inputs`, and must hold whenever TensorFlow runs the node without
    error. It raises `Invalid` where TensorFlow is certain to fail. Given constant inputs it must
    find the exact shape, unless the result cannot be much larger than they are: that is how the
    size of a fold is known before anything is allocated.
    """

    def register(function: _Shape) -> _Shape:
        for op in ops:
            assert op not in SHAPES, f"{op} has two shape functions"
            SHAPES[op] = function
        return function

    return register


def kernel(
    *ops: str, exact: Exactness = True, flushes: bool = False, elementwise: bool = False
) -> Callable[[_Compute], _Compute]:
    """Register a NumPy kernel.

    It never writes to its arguments. It raises `Invalid` where TensorFlow fails, and `Refusal`
    where TensorFlow's result is undefined or depends on the machine.
    """

    def register(function: _Compute) -> _Compute:
        for op in ops:
            assert op not in KERNELS, f"{op} has two kernels"
            KERNELS[op] = Kernel(function, exact, flushes, elementwise)
        return function

    return register


def on_demand(module: str, ops: str) -> None:
    """Name the ops of a module that most runs need not import. `ops` is a list of words.

    The module is imported once a shape function or a kernel of theirs is missed. So the kernel of a
    common op, whose shape function is elsewhere, costs nothing until all its inputs are constant.
    An elementwise kernel has its shape function beside it, since rules look for that trait.
    """
    for op in ops.split():
        assert op not in ON_DEMAND, f"{op} is in two modules"
        ON_DEMAND[op] = module


def when_missed(modules: str) -> None:
    """Name modules in `ops`, as a list of words, that many runs need not import.

    They are imported one by one until an op that is missed turns up, so no list names their ops.
    """
    WHEN_MISSED.extend(f"graphfold.ops.{module}" for module in modules.split())


def shape_function_of(op: str) -> ShapeFunction | None:
    if op not in SHAPES:
        _search(op, for_kernel=False)
    return SHAPES.get(op)


def kernel_of(op: str) -> Kernel | None:
    if op not in KERNELS:
        _search(op, for_kernel=True)
    return KERNELS.get(op)


def elementwise_kernel(op: str) -> Kernel | None:
    """This imports no kernel that has its shape function elsewhere: see `on_demand`."""
    if op not in SHAPES:
        _search(op, for_kernel=False)
    found = KERNELS.get(op)
    return found if found is not None and found.elementwise else None


@functools.lru_cache(maxsize=4096)
def _search(op: str, for_kernel: bool) -> None:
    if op in _IN_NO_MODULE or signature_of(op) is None:
        return
    named = [ON_DEMAND[op]] if op in ON_DEMAND else []
    # A module on demand is large, and may hold only the kernel.
    for module in named + WHEN_MISSED if for_kernel else WHEN_MISSED + named:
        importlib.import_module(module)
        if op in (KERNELS if for_kernel else SHAPES):
            return


def import_all() -> None:
    """Complete `SHAPES` and `KERNELS`, for what lists them."""
    for module in [*WHEN_MISSED, *ON_DEMAND.values()]:
        importlib.import_module(module)
