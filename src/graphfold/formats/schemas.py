"""TensorFlow's protobuf messages, in a private pool so that TensorFlow can be imported beside it.

Binary graphs are read without these, so protobuf is imported only when one is first asked for.
"""

import functools
import os
from typing import Any

from graphfold.formats import wire


@functools.cache
def _pool() -> Any:
    from google.protobuf import descriptor_pool

    pool = descriptor_pool.DescriptorPool()
    with open(os.path.join(os.path.dirname(__file__), "schemas.bin"), "rb") as file:
        for _, descriptor, _ in wire.fields(file.read()):
            pool.AddSerializedFile(descriptor)
    return pool


@functools.cache
def message(name: str) -> Any:
    """The class of a message, such as "GraphDef" or "BundleEntryProto"."""
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))


def parse(name: str, data: bytes) -> Any:
    """Decode a message. Raises WireError if the bytes are not one."""
    from google.protobuf.message import DecodeError

    try:
        return message(name).FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise wire.WireError(f"a {name} is malformed") from None
