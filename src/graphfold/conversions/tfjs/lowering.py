"""Other ops for those that TensorFlow.js lacks or reads otherwise than TensorFlow does."""

from collections.abc import Callable, Sequence

from graphfold.conversions.tfjs import products
from graphfold.conversions.tfjs.making import Maker
from graphfold.ir import dtypes
from graphfold.ir.attrs import NO_ATTRS
from graphfold.ir.graph import Graph, Node, Value, redirect, typed_attrs

# Gives a value for each output, or for a node without any what to wait for. None changes nothing.
Lowering = Callable[[Node, Maker], Sequence[Value] | None]

_OTHER_NAMES = {
    "BatchMatMulV3": "BatchMatMulV2",
    "Inv": "Reciprocal",
    "PlaceholderV2": "Placeholder",
}


def lower(graph: Graph) -> None:
    for node in graph:
        if node.signature is None:
            continue
        if node.op in _OTHER_NAMES:
            op, types = _OTHER_NAMES[node.op], [value.dtype for value in node.inputs]
            node.become(op, node.inputs, typed_attrs(op, types, dict(node.attrs)))
        make = Maker(graph, node)
        results = _LOWERINGS[node.op](node, make) if node.op in _LOWERINGS else None
        if results is None:
            continue
        if len(node.outputs) == 1:
            node.become("Identity", results, typed_attrs("Identity", [results[0].dtype], {}))
            continue
        for value, result in zip(node.outputs, results):
            redirect(value, make.after(result, node.control_inputs))
        node.become("NoOp", (), NO_ATTRS)
        for result in results:
            node.add_control_input(make("Identity", result).node)


def _pass_on(node: Node, make: Maker) -> Sequence[Value]:
    return node.inputs


def _default(node: Node, make: Maker) -> Sequence[Value] | None:
    """It would return the very tensor that is then disposed of. Any node can be fed there."""
    return None if node.preserved and node.inputs[0].op == "Const" else node.inputs


def _fail_unless(condition: Value, make: Maker) -> Value:
    """One element fits the shape [1], and does not fit [0]."""
    count = make("Reshape", make("Cast", condition, DstT=dtypes.INT32), make.ints([1]))
    return make("Reshape", count, count)


def _assertion(node: Node, make: Maker) -> Sequence[Value]:
    return [_fail_unless(node.inputs[0], make)]


def _check_numerics(node: Node, make: Maker) -> Sequence[Value]:
    flat = make("Reshape", make("IsFinite", node.inputs[0]), make.ints([-1]))
    check = _fail_unless(make("All", flat, make.ints(0)), make)
    return [make.after(node.inputs[0], [check.node])]


def _shapes(node: Node, make: Maker) -> Sequence[Value]:
    """Its `ShapeN` gives floats."""
    return [make("Shape", value, out_type=node.attr("out_type")) for value in node.inputs]


def _truncating(node: Node, make: Maker) -> Sequence[Value] | None:
    """Its `Div` and `Mod` round down, where TensorFlow's round towards zero."""
    is_division = node.op.endswith("Div")
    if node.op == "Div" and not node.output.dtype.is_integer:
        return None
    dividend, divisor = node.inputs
    op = "FloorDiv" if is_division else "FloorMod"
    size = make(op, make("Abs", dividend), make("Abs", divisor))
    sign = make("Sign", dividend)
    if is_division:
        sign = make("Mul", sign, make("Sign", divisor))
    return [make("Mul", size, sign)]


def _narrowing_cast(node: Node, make: Maker) -> Sequence[Value] | None:
    """An int32 that stands for a narrower integer does not wrap around by itself."""
    value, dtype = node.inputs[0], node.output.dtype
    if not (value.dtype.is_integer and dtype.is_integer) or dtype.itemsize > 2:
        return None
    span = 256**dtype.itemsize
    lowest = make.ints(0 if dtype.name.startswith("u") else -span // 2)
    above = make("Sub", make("Cast", value, DstT=dtypes.INT32), lowest)
    return [
        make("Cast", make("AddV2", make("FloorMod", above, make.ints(span)), lowest), DstT=dtype)
    ]


def _select_rows(node: Node, make: Maker) -> Sequence[Value] | None:
    """Its `Select` lines a vector of conditions up with the last axis, and not with the first."""
    condition, first, second = node.inputs
    if condition.rank == 0 or (condition.rank is not None and condition.rank == first.rank):
        return None
    if condition.rank == 1 and first.rank:
        shape = make.ints([-1] + [1] * (first.rank - 1))
    else:
        extra = make("Sub", make("Rank", first), make("Rank", condition))
        ones = make("Fill", make("Reshape", extra, make.ints([1])), make.ints(1))
        shape = make.joined(make("Shape", condition), ones)
    return [make("SelectV2", make("Reshape", condition, shape), first, second)]


def _transpose(node: Node, make: Maker) -> Sequence[Value] | None:
    """Its `Transpose` counts no axis from the end."""
    order = node.inputs[1].ints()
    if not order or min(order) >= 0:
        return None
    return [make("Transpose", node.inputs[0], make.ints([axis % len(order) for axis in order]))]


def _clip(node: Node, make: Maker) -> Sequence[Value] | None:
    """Its `ClipByValue` reads the first element of each bound."""
    value, low, high = node.inputs
    if low.shape == () and high.shape == ():
        return None
    return [make("Maximum", make("Minimum", value, high), low)]


def _gather_strings(node: Node, make: Maker) -> Sequence[Value] | None:
    """Of its two ways to gather, only `GatherNd` takes strings."""
    values, indices, axis = node.inputs
    if values.dtype is not dtypes.STRING or axis.scalar() != 0 or node.attr("batch_dims"):
        return None
    return [make("GatherNd", values, make("ExpandDims", indices, make.ints(-1)))]


def _find(node: Node, make: Maker) -> Sequence[Value]:
    """Its lookup gives a vector, whatever the shape of the keys."""
    return [make("Reshape", make(node.op, *node.inputs), make("Shape", node.inputs[1]))]


def _real_fft(node: Node, make: Maker) -> Sequence[Value] | None:
    """Its `RFFT` takes the length of the signal, and not the one that is given."""
    signal, length = node.inputs[0], node.inputs[1].scalar()
    if not signal.shape or length is None or signal.shape[-1] == length:
        return None
    outer, size = len(signal.shape) - 1, signal.shape[-1]
    missing = max(length - size, 0) if isinstance(size, int) else length
    paddings = make.constant([[0, 0]] * outer + [[0, missing]], dtypes.INT32)
    begin, sizes = make.ints([0] * (outer + 1)), make.ints([-1] * outer + [length])
    fitted = make("Slice", make("Pad", signal, paddings), begin, sizes)
    fitted.shape = (*signal.shape[:-1], length)
    return [make("RFFT", fitted, node.inputs[1], Tcomplex=node.output.dtype)]


def _sorted_top_k(node: Node, make: Maker) -> None:
    """Unsorted, it has an order of its own. Sorted, it agrees with TFLite."""
    node.attrs = node.attrs.updated({"sorted": True})


_LOWERINGS: dict[str, Lowering] = {
    "Assert": _assertion,
    "BatchMatMulV2": products.broadcast_batches,
    "Cast": _narrowing_cast,
    "CheckNumerics": _check_numerics,
    "ClipByValue": _clip,
    "Div": _truncating,
    "Einsum": products.einsum_as_product,
    "EnsureShape": _pass_on,  # It looks for the shape among the inputs.
    "GatherV2": _gather_strings,
    "LookupTableFindV2": _find,
    "Mod": _truncating,
    "PlaceholderWithDefault": _default,
    "PreventGradient": _pass_on,
    "RFFT": _real_fft,
    "Select": _select_rows,
    "ShapeN": _shapes,
    "TopKV2": _sorted_top_k,
    "Transpose": _transpose,
    "TruncateDiv": _truncating,
    "TruncateMod": _truncating,
}
