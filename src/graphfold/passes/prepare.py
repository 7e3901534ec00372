"""Fix a program's ends as the flags ask, before anything is rewritten."""

from graphfold.errors import GraphfoldError
from graphfold.ir.graph import Graph, Value
from graphfold.ir.program import Program
from graphfold.passes import cut
from graphfold.passes.ends import Ends, Lookup, keep_outputs, keep_whole
from graphfold.passes.input_shapes import give_shapes
from graphfold.request import Request
from graphfold.rewrite.analysis import declare_inputs, declare_variables
from graphfold.rewrite.journal import Journal


def prepare(program: Program, request: Request, journal: Journal) -> Ends:
    """Mark what is kept, cut at the inputs, and pin values and shapes. Nothing is pruned yet."""
    graph = program.graph
    lookup = Lookup(graph)
    declare_inputs(program)
    declare_variables(graph)
    outputs = keep_outputs(graph, lookup, request.outputs)
    listed = [lookup.value(name, "--inputs") for name in request.inputs or ()]
    for name, given in request.values.items():
        value = lookup.value(name, "--set")
        if value in listed:
            raise GraphfoldError(f"--set: {name!r} is also in --inputs. Drop it from one of them.")
        cut.pin_value(graph, value, given)
    if request.inputs is None:
        listed = [node.output for node in graph if node.is_input()]
    inputs = cut.cut_at(graph, listed)
    if request.keep_all:
        for node in lookup.nodes.values():
            keep_whole(node)
    if request.inputs is not None:
        missing = cut.close_other_inputs(graph, inputs)
        for value in missing:
            journal.warn(f"the outputs need {value.node.name!r}, which --inputs lacks. It stays.")
        inputs += cut.cut_at(graph, missing)
        _check_references(graph, inputs)
    give_shapes(program, inputs, request.input_shapes, lookup, journal)
    guessed = request.outputs is None and not request.keep_all
    return Ends([value.name for value in inputs], outputs, guessed)


def _check_references(graph: Graph, inputs: list[Value]) -> None:
    writers = {
        reader: value
        for value in inputs
        for reader, index in value.uses
        if reader.signature is not None and reader.signature.takes_ref
        if (ports := reader.signature.ports(reader.attrs)) and ports[0][index].is_ref
    }
    needed = graph.needed() if writers else set()
    for writer, value in writers.items():
        if writer in needed:
            raise GraphfoldError(
                f"--inputs: {value.name!r} is a variable that {writer.name!r} needs as such. "
                "Name the tensor that reads it instead."
            )
