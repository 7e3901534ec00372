"""Ops that compute: elementwise math, reductions, products, sorting, quantization, strings."""

from graphfold.ops.numeric import arithmetic, products, reductions, unary
from graphfold.ops.registry import on_demand

__all__ = ["arithmetic", "products", "reductions", "unary"]


on_demand(
    "graphfold.ops.numeric.counting",
    """DenseBincount HistogramFixedWidth InTopK InTopKV2 NthElement UniqueV2 UniqueWithCountsV2
    SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentSqrtN
    SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumWithNumSegments""",
)
on_demand(
    "graphfold.ops.numeric.encodings", "DecodeBase64 DecodeRaw EncodeBase64 UnsortedSegmentJoin"
)
on_demand(
    "graphfold.ops.numeric.fake_quantization",
    """FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel
    QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4""",
)
on_demand(
    "graphfold.ops.numeric.fourier",
    "FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D",
)
on_demand(
    "graphfold.ops.numeric.matrices",
    """Cholesky LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse MatrixLogarithm MatrixSolve
    MatrixSolveLs MatrixSquareRoot MatrixTriangularSolve SelfAdjointEigV2 Svd TridiagonalMatMul
    TridiagonalSolve""",
)
on_demand("graphfold.ops.numeric.parsing", "StringSplit StringSplitV2 StringToNumber")
on_demand(
    "graphfold.ops.numeric.rare",
    """AccumulateNV2 ApproximateEqual Cross CumulativeLogsumexp EuclideanNorm NextAfter
    ParallelConcat SparseMatMul ToBool""",
)
on_demand(
    "graphfold.ops.numeric.special",
    """BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e
    BesselY0 BesselY1 Betainc Digamma Erfinv Igamma Igammac Ndtri Polygamma Zeta""",
)
