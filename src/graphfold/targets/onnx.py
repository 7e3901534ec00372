"""tf2onnx, and then ONNX Runtime."""

from graphfold.targets import limits
from graphfold.targets.target import FOR_CONVERTERS, Target, names

# It makes a dilation by itself, and ONNX Runtime takes none with SAME padding on unknown sizes.
TARGET = Target(
    "onnx",
    "tf2onnx",
    adds=FOR_CONVERTERS
    | names("squared_difference reciprocal_root float32_layers erfc_as_erf")
    | names("pad_after_expansion"),
    cannot_bear=names("dilate_convolution"),
    limits=(limits.bfloat16,),
)
