"""The TFLite converter with builtin ops only, and then LiteRT."""

from graphfold.targets import limits
from graphfold.targets.target import FOR_CONVERTERS, Target, names

TARGET = Target(
    "tflite",
    "TFLite",
    adds=FOR_CONVERTERS
    | names("squared_difference reciprocal_root center_before_scaling")
    | names("list_shapes float32_layers channels_last erfc_as_erf erf_as_tanh")
    | names("repeat_as_resize merge_resizes new_axes_by_expanding"),
    limits=(
        limits.outside_gelu,
        limits.narrow_floats,
        limits.list_of_unknown_shape,
        limits.channels_first_volume,
        limits.unsorted_top_k,
    ),
    holds_state=True,
)
