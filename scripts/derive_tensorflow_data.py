"""Derive graphfold's two data files from the installed TensorFlow.

Both hold names, numbers, types and defaults only. Run it again to support a newer TensorFlow.
"""

import json
from pathlib import Path

from google.protobuf import descriptor_pb2
from tensorflow.core.framework import op_def_pb2, variable_pb2
from tensorflow.core.protobuf import (
    control_flow_pb2,
    queue_runner_pb2,
    saved_model_pb2,
    tensor_bundle_pb2,
)
from tensorflow.python.client import pywrap_tf_session

PACKAGE = Path(__file__).parent.parent / "src" / "graphfold"


def schemas():
    """The descriptors of the SavedModel and checkpoint messages, dependencies first."""
    found = {}

    def visit(file):
        for dependency in file.dependencies:
            visit(dependency)
        if file.name not in found:
            found[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            found[file.name].ClearField("options")

    for module in (
        saved_model_pb2,
        tensor_bundle_pb2,
        variable_pb2,
        control_flow_pb2,
        queue_runner_pb2,
    ):
        visit(module.DESCRIPTOR)
    return descriptor_pb2.FileDescriptorSet(file=found.values()).SerializeToString()


def plain(kind, value):
    match kind:
        case "string":
            return value.decode("latin-1")
        case "shape":
            return None if value.unknown_rank else [dim.size for dim in value.dim]
        case "func":
            return value.name
    return value


def default(attr):
    kind = attr.type.removeprefix("list(").removesuffix(")")
    field = {"string": "s", "int": "i", "float": "f", "bool": "b"}.get(kind, kind)
    if attr.type.startswith("list"):
        return [plain(kind, item) for item in getattr(attr.default_value.list, field)]
    return plain(kind, getattr(attr.default_value, field))


def signature(op):
    def argument(arg):
        return [arg.name, arg.type, arg.type_attr, arg.number_attr, arg.type_list_attr, arg.is_ref]

    def attribute(attr):
        has_default = attr.HasField("default_value") and "tensor" not in attr.type
        return [attr.type, default(attr)] if has_default else [attr.type]

    return [
        [argument(arg) for arg in op.input_arg],
        [argument(arg) for arg in op.output_arg],
        {attr.name: attribute(attr) for attr in op.attr},
        op.is_stateful,
    ]


def signatures():
    registry = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    ops = sorted(op_def_pb2.OpList.FromString(registry).op, key=lambda op: op.name)
    return "".join(
        f"{op.name}\t{json.dumps(signature(op), separators=(',', ':'))}\n"
        for op in ops
        if not op.name.startswith("_")
    )


if __name__ == "__main__":
    (PACKAGE / "formats" / "schemas.bin").write_bytes(schemas())
    (PACKAGE / "ir" / "signatures.tsv").write_text(signatures())
