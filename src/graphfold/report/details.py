"""The part of the report that takes time, and so is worked out only when it is asked for."""

from collections import Counter
from collections.abc import Iterable

from graphfold.conversions.run import Optimized, Run
from graphfold.inspection.model import Model
from graphfold.ir.program import Program
from graphfold.ir.tensor import Tensor
from graphfold.report.data import Report, ranked
from graphfold.report.fates import Fates


def with_details(summary: Report, run: Run, result: Optimized) -> Report:
    original = Model(run.source, run.request.tags).program
    before = _bytes_by_kind([original], summary["before"]["bytes"])
    after = _bytes_by_kind(result.programs, summary["after"]["bytes"], run.settings.dense_constants)
    return summary | {
        "before": summary["before"] | {"bytes_by_kind": before},
        "after": summary["after"] | {"bytes_by_kind": after},
        "nodes": [
            {
                "function": fate.function,
                "name": fate.node.name,
                "op": fate.node.op,
                "fate": fate.kind,
                "op_after": fate.survivor and fate.survivor.op,
                "into": fate.into,
                "rules": fate.rules,
            }
            for fate in Fates(original, result.programs[0], run.journal).all
        ],
    }


def stored_bytes(tensor: Tensor, dense: bool = False) -> int:
    is_as_read = tensor.stored_bytes is not None and not dense
    return (tensor.stored_bytes or 0) if is_as_read else tensor.encoded_bytes(dense)


def _bytes_by_kind(programs: Iterable[Program], total: int, dense: bool = False) -> dict[str, int]:
    sizes = Counter[str]()
    for program in programs:
        for graph in program.graphs():
            for node in graph:
                if node.op == "Const" and isinstance(tensor := node.attrs.get("value"), Tensor):
                    sizes[f"{tensor.dtype} constants"] += stored_bytes(tensor, dense)
    sizes["the rest"] = max(total - sizes.total(), 0)
    return ranked(sizes)
