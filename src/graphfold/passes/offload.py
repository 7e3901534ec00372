"""Move constants that a protobuf has no room for into variables."""

from graphfold.ir.attrs import Attrs, ShapeAttr
from graphfold.ir.program import Program
from graphfold.ir.tensor import Tensor
from graphfold.ops.effects import state_name
from graphfold.passes.restore import Restorer, Stored

_STATEFUL = {"PartitionedCall": "StatefulPartitionedCall"}
_STATEFUL |= {f"Stateless{op}": op for op in ("If", "Case", "While")}
_OVERHEAD = 1024  # More than the nodes that hold and restore one variable take, names aside.


def offload_constants(program: Program, restorer: Restorer, excess: int) -> int:
    """Shrink the graph by `excess` bytes if possible, largest constants first. Returns how many."""
    constants = [
        (tensor.encoded_bytes(), tensor, node, graph)
        for graph in program.graphs()
        for node in graph
        if node.op == "Const" and not node.pinned
        if isinstance(tensor := node.attrs.get("value"), Tensor)
    ]
    taken = {state_name(node)[1] for graph in program.graphs() for node in graph}
    stored: list[Stored] = []
    is_in_function = False
    for size, tensor, node, graph in sorted(constants, key=lambda item: -item[0]):
        gain = size - _OVERHEAD - 8 * len(node.name)
        if excess <= 0 or gain <= 0:
            break
        name = f"{node.name}/stored"
        while name.encode() in taken:
            name += f"_{len(stored)}"
        taken.add(name.encode())
        attrs = {"dtype": tensor.dtype, "shape": ShapeAttr(tensor.shape)}
        attrs["shared_name"] = name.encode()
        handle = variable = program.graph.add_with(name, "VarHandleOp", (), Attrs(attrs))
        if graph is not program.graph or node.controls:  # It needs a handle in its own frame.
            handle = graph.add_with(name, "VarHandleOp", (), variable.attrs)
            handle.set_controls(node.controls)
            node.set_controls(())
        node.become("ReadVariableOp", [handle.output], Attrs({"dtype": tensor.dtype}))
        stored.append(Stored(variable, name, tensor, handle is variable))
        is_in_function |= graph is not program.graph
        excess -= gain
    restorer.add_variables(stored)
    if is_in_function:
        _mark_stateful(program)
    return len(stored)


def _mark_stateful(program: Program) -> None:
    """TensorFlow would otherwise try to fold a call before the variables have their values."""
    for function in program.functions.values():
        function.is_stateful = True
    for graph in program.graphs():
        for node in graph:
            if node.op in _STATEFUL and node.signature is not None:
                node.become(_STATEFUL[node.op], node.inputs, node.attrs)
