"""Ops that move, select or create elements without computing with them."""

from graphfold.ops.arrays import copying, joining, measuring, padding, reshaping, slicing
from graphfold.ops.registry import on_demand

__all__ = ["copying", "joining", "measuring", "padding", "reshaping", "slicing"]


on_demand(
    "graphfold.ops.arrays.diagonals",
    """MatrixDiag MatrixDiagV2 MatrixDiagV3 MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3
    MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3""",
)
on_demand("graphfold.ops.arrays.indices", "UnravelIndex DataFormatDimMap DataFormatVecPermute")
on_demand("graphfold.ops.arrays.ragged", "RaggedGather RaggedTensorToSparse RaggedTensorToTensor")
on_demand(
    "graphfold.ops.arrays.sparse",
    """SparseConcat SparseFillEmptyRows SparseReduceMax SparseReduceSum SparseReorder SparseReshape
    SparseSlice SparseTensorDenseAdd SparseTensorDenseMatMul SparseAdd SparseDenseCwiseAdd
    SparseDenseCwiseDiv SparseDenseCwiseMul""",
)
on_demand(
    "graphfold.ops.arrays.sparse_rows",
    """DenseToDenseSetOperation EditDistance SparseSoftmax SparseSparseMaximum SparseSparseMinimum
    SparseSplit""",
)
