"""Count a program's ops without decoding its functions, of which freezing needs only a few."""

from collections import Counter

from graphfold.formats import wire
from graphfold.ir.program import Program

_NODE, _OP = 3 << 3 | 2, 2 << 3 | 2


def count_ops(program: Program) -> Counter[str]:
    """What `op_counts` gives for a program that has just been read."""
    counts = Counter([node.op for node in program.graph])
    for function in program.functions.values():
        for tag, node, _ in wire.fields(function.encoded or b""):
            if tag == _NODE:
                op = next((value for key, value, _ in wire.fields(node) if key == _OP), b"")
                counts[wire.text(op)] += 1
    return counts
