"""Layers, images, inputs and state. Few models need their kernels, so those come on demand."""

from graphfold.ops.network import layers, variables, windows
from graphfold.ops.registry import on_demand

__all__ = ["layers", "variables", "windows"]


on_demand(
    "graphfold.ops.network.boxes",
    """NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4
    NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps CombinedNonMaxSuppression
    DrawBoundingBoxes DrawBoundingBoxesV2""",
)
on_demand(
    "graphfold.ops.network.colors", "RGBToHSV HSVToRGB AdjustHue AdjustSaturation AdjustContrastv2"
)
on_demand(
    "graphfold.ops.network.convolving",
    """Conv2D Conv3D DepthwiseConv2dNative
    Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput
    Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter""",
)
on_demand(
    "graphfold.ops.network.normalizing",
    """LRN BatchNormWithGlobalNormalization FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3
    SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits""",
)
on_demand(
    "graphfold.ops.network.pooling",
    """AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax Dilation2D
    ExtractImagePatches ExtractVolumePatches""",
)
on_demand(
    "graphfold.ops.network.recurrent",
    "LSTMBlockCell GRUBlockCell BlockLSTM BlockLSTMV2 CTCGreedyDecoder",
)
on_demand(
    "graphfold.ops.network.resizing",
    "ResizeNearestNeighbor ResizeBilinear ResizeBicubic ResizeArea ScaleAndTranslate",
)
on_demand(
    "graphfold.ops.network.warping",
    "CropAndResize ImageProjectiveTransformV2 ImageProjectiveTransformV3",
)
