"""The ops whose outputs follow from their inputs and attributes alone.

An op with a kernel need not be listed, unless that kernel comes on demand.

TensorFlow's "stateful" flag cannot tell: it leaves out `ReadFile`, `Batch`, which waits for other
requests, and `TensorSummary`, which writes its node's name into its result. So each op here was
looked up, and one that is neither here nor has a kernel is taken to have a side effect.
"""

PURE_OPS = frozenset(
    """
    Const HostConst FakeParam ToBool AccumulateNV2 ApproximateEqual NextAfter ParallelConcat

    AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax Dilation2D LRN
    Conv Conv2D Conv3D Conv2DBackpropInput Conv2DBackpropInputV2 Conv3DBackpropInput
    Conv3DBackpropInputV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput
    FusedPadConv2D FusedResizeAndPadConv2D
    BatchNormWithGlobalNormalization FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3
    BlockLSTM BlockLSTMV2 GRUBlockCell LSTMBlockCell
    CTCBeamSearchDecoder CTCGreedyDecoder CTCLoss CTCLossV2 EditDistance
    SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits

    AvgPool3DGrad AvgPoolGrad BatchNormWithGlobalNormalizationGrad BiasAddGrad BlockLSTMGrad
    BlockLSTMGradV2 CholeskyGrad Conv2DBackpropFilter Conv2DBackpropFilterV2 Conv3DBackpropFilter
    Conv3DBackpropFilterV2 CropAndResizeGradBoxes CropAndResizeGradImage
    DepthwiseConv2dNativeBackpropFilter Dilation2DBackpropFilter Dilation2DBackpropInput EluGrad
    FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVarsGradient
    FakeQuantWithMinMaxVarsPerChannelGradient FractionalAvgPoolGrad FractionalMaxPoolGrad
    FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 GRUBlockCellGrad IgammaGradA
    InvGrad LRNGrad LSTMBlockCellGrad LeakyReluGrad MaxPool3DGrad MaxPool3DGradGrad MaxPoolGrad
    MaxPoolGradGrad MaxPoolGradGradV2 MaxPoolGradGradWithArgmax MaxPoolGradV2
    MaxPoolGradWithArgmax MirrorPadGrad QuantizeAndDequantizeV4Grad RaggedFillEmptyRowsGrad
    RaggedTensorToVariantGradient RandomGammaGrad ReciprocalGrad Relu6Grad ReluGrad
    ResizeBicubicGrad ResizeBilinearGrad ResizeNearestNeighborGrad RsqrtGrad ScaleAndTranslateGrad
    SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad SparseAddGrad SparseFillEmptyRowsGrad
    SparseMatrixSoftmaxGrad SparseSegmentMeanGrad SparseSegmentMeanGradV2 SparseSegmentSqrtNGrad
    SparseSegmentSqrtNGradV2 SparseSegmentSumGrad SparseSegmentSumGradV2 SparseSliceGrad SqrtGrad
    StridedSliceGrad TanhGrad TileGrad

    AdjustContrast AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV CropAndResize
    DrawBoundingBoxes DrawBoundingBoxesV2 ExtractImagePatches ExtractVolumePatches
    ImageProjectiveTransformV2 ImageProjectiveTransformV3 ResizeArea ResizeBicubic ResizeBilinear
    ResizeNearestNeighbor ScaleAndTranslate GenerateBoundingBoxProposals CombinedNonMaxSuppression
    NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4
    NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps

    AudioMicrofrontend AudioSpectrogram Mfcc FFT FFT2D FFT3D FFTND IFFT IFFT2D IFFT3D IFFTND
    RFFT RFFT2D RFFT3D RFFTND IRFFT IRFFT2D IRFFT3D IRFFTND

    BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e
    BesselY0 BesselY1 Betainc Dawsn Digamma Erfinv Expint FresnelCos FresnelSin Igamma Igammac
    Ndtri Polygamma Spence Zeta CumulativeLogsumexp EuclideanNorm IsotonicRegression

    BandedTriangularSolve Cholesky Cross Eig LogMatrixDeterminant Lu MatrixDeterminant MatrixDiag
    MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2 MatrixDiagV3 MatrixInverse
    MatrixLogarithm MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3 MatrixSolve MatrixSolveLs
    MatrixSquareRoot MatrixTriangularSolve Qr SelfAdjointEigV2 Svd TridiagonalMatMul
    TridiagonalSolve

    DataFormatDimMap DataFormatVecPermute DenseBincount
    DenseCountSparseOutput HistogramFixedWidth InTopK InTopKV2 NthElement TopK NearestNeighbors
    SegmentMaxV2 SegmentMinV2 SegmentProdV2 SegmentSumV2 UniqueV2 UniqueWithCountsV2 UnravelIndex

    DecodeAndCropJpeg DecodeBase64 DecodeBmp DecodeCSV DecodeCompressed DecodeGif DecodeImage
    DecodeJSONExample DecodeJpeg DecodeJxl DecodePaddedRaw DecodePng DecodeRaw DecodeWav DecodeWebP
    EncodeBase64 EncodeJpeg EncodeJpegVariableQuality EncodePng EncodeWav ExtractJpegShape
    ParseExample ParseExampleV2 ParseSequenceExample ParseSequenceExampleV2 ParseSingleExample
    ParseSingleSequenceExample ParseTensor SerializeTensor
    AudioSummary AudioSummaryV2 HistogramSummary ImageSummary MergeSummary ScalarSummary
    TensorSummaryV2

    Fingerprint RegexFullMatch RegexReplace SdcaFprint ShardedFilename ShardedFilespec
    StaticRegexFullMatch StaticRegexReplace StringFormat StringNGrams StringSplit StringSplitV2
    StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber UnicodeDecode
    UnicodeDecodeWithOffsets UnicodeEncode UnicodeScript UnicodeTranscode UnsortedSegmentJoin

    RaggedBincount RaggedCountSparseOutput RaggedCross RaggedFillEmptyRows RaggedGather
    RaggedTensorFromVariant RaggedTensorToSparse RaggedTensorToTensor RaggedTensorToVariant
    DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation SetSize
    DeserializeManySparse DeserializeSparse SerializeManySparse SerializeSparse SparseAdd
    SparseBincount SparseConcat SparseCountSparseOutput SparseCross SparseCrossHashed SparseCrossV2
    SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul SparseFillEmptyRows SparseMatMul
    SparseReduceMax SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse SparseReorder
    SparseReshape SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentSqrtN
    SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumWithNumSegments SparseSlice
    SparseSoftmax SparseSparseMaximum SparseSparseMinimum SparseSplit SparseTensorDenseAdd
    SparseTensorDenseMatMul
    CSRSparseMatrixComponents CSRSparseMatrixToDense CSRSparseMatrixToSparseTensor
    DenseToCSRSparseMatrix SparseMatrixAdd SparseMatrixMatMul SparseMatrixMul SparseMatrixNNZ
    SparseMatrixOrderingAMD SparseMatrixSoftmax SparseMatrixSparseCholesky SparseMatrixSparseMatMul
    SparseMatrixTranspose SparseMatrixZeros SparseTensorToCSRSparseMatrix

    EmptyTensorList TensorListConcat TensorListConcatLists TensorListConcatV2 TensorListElementShape
    TensorListFromTensor TensorListGather TensorListGetItem TensorListLength TensorListPopBack
    TensorListPushBack TensorListPushBackBatch TensorListReserve TensorListResize TensorListScatter
    TensorListScatterIntoExistingList TensorListScatterV2 TensorListSetItem TensorListSplit
    TensorListStack EmptyTensorMap TensorMapErase TensorMapHasKey TensorMapInsert TensorMapLookup
    TensorMapSize TensorMapStackKeys OptionalFromValue OptionalGetValue OptionalHasValue
    OptionalNone CompositeTensorVariantFromComponents CompositeTensorVariantToComponents

    RandomIndexShuffle SobolSample StatelessMultinomial StatelessParameterizedTruncatedNormal
    StatelessRandomBinomial StatelessRandomGammaV2 StatelessRandomGammaV3
    StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg StatelessRandomNormal
    StatelessRandomNormalV2 StatelessRandomPoisson StatelessRandomUniform
    StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2 StatelessRandomUniformInt
    StatelessRandomUniformIntV2 StatelessRandomUniformV2 StatelessSampleDistortedBoundingBox
    StatelessShuffle StatelessTruncatedNormal StatelessTruncatedNormalV2

    BoostedTreesAggregateStats BoostedTreesBucketize BoostedTreesMakeQuantileSummaries
    BoostedTreesMakeStatsSummary BoostedTreesSparseAggregateStats

    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel
    QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4
    QuantizeDownAndShrinkRange QuantizedAdd QuantizedAvgPool
    QuantizedBatchNormWithGlobalNormalization QuantizedBiasAdd QuantizedConcat QuantizedConv2D
    QuantizedDepthwiseConv2D QuantizedInstanceNorm QuantizedMatMul QuantizedMaxPool QuantizedMul
    QuantizedRelu QuantizedRelu6 QuantizedReluX QuantizedReshape QuantizedResizeBilinear
    RequantizationRange RequantizationRangePerChannel Requantize RequantizePerChannel
    UniformDequantize UniformQuantize UniformQuantizedAdd UniformQuantizedClipByValue
    UniformQuantizedConvolution UniformQuantizedConvolutionHybrid UniformQuantizedDot
    UniformQuantizedDotHybrid UniformRequantize
    """.split()  # noqa: SIM905 (a list would take a line for each op)
)
