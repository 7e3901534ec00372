"""Random ops."""

from graphfold.ir.dims import LooseShape
from graphfold.ir.graph import Node
from graphfold.ops.arrays.facts import number, ranked, require_allocatable, shape_of, sizes
from graphfold.ops.numeric.common import first_shape
from graphfold.ops.registry import shape

shape("RandomShuffle")(first_shape)


@shape("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal")
@shape("StatelessRandomUniform", "StatelessRandomUniformInt", "StatelessRandomNormal")
@shape("StatelessRandomUniformV2", "StatelessRandomUniformIntV2", "StatelessRandomNormalV2")
@shape("StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
def samples(node: Node) -> LooseShape | None:
    return sizes(node.inputs[0])


@shape("RandomGamma", "RandomPoissonV2")
def samples_for_each_parameter(node: Node) -> LooseShape | None:
    lead = samples(node)
    return None if lead is None else lead + shape_of(node.inputs[1])


@shape("Multinomial", "StatelessMultinomial")
def classes(node: Node) -> LooseShape:
    result = (ranked(node.inputs[0], 2)[0], number(node.inputs[1]))
    require_allocatable(result)
    return result
