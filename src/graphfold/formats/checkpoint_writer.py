"""Write checkpoints of one shard."""

import struct
from collections.abc import Iterator, Mapping

from graphfold.formats import table, tensors, wire
from graphfold.formats.checkpoint import lengths_crc, shard_name
from graphfold.formats.files import Content
from graphfold.ir import dtypes
from graphfold.ir.attrs import Buffer
from graphfold.ir.blocks import raw_blocks
from graphfold.ir.tensor import Tensor

_HEADER = wire.number_field(1, 1) + wire.bytes_field(3, wire.number_field(1, 1))
_CRC_TAG = bytes([6 << 3 | 5])


def encode(prefix: str, saved: Mapping[str, Tensor]) -> dict[str, Content]:
    """The shard and the index. Write them in this order: sums are taken as the shard is written."""
    crcs: dict[str, int] = {}
    sizes = {key: _stored_bytes(tensor) for key, tensor in saved.items()}

    def shard() -> Iterator[Buffer]:
        for key, tensor in saved.items():
            crc = 0
            if tensor.dtype is dtypes.STRING:
                strings = tensor.array().ravel().tolist()
                lengths = list(map(len, strings))
                crc = lengths_crc(lengths)
                yield b"".join(map(wire.varint, lengths))
                blocks = iter([struct.pack("<I", table.masked(crc)), *strings])
            else:
                blocks = raw_blocks(tensor)
            for block in blocks:
                crc = table.extend_crc(crc, block)
                yield block
            crcs[key] = crc

    def index() -> Iterator[Buffer]:
        entries, offset = {b"": _HEADER}, 0
        for key, tensor in saved.items():
            entries[key.encode()] = (
                wire.number_field(1, tensor.dtype.code)
                + wire.bytes_field(2, tensors.encode_shape(tensor.shape))
                + wire.number_field(4, offset)
                + wire.number_field(5, sizes[key])
                + _CRC_TAG
                + struct.pack("<I", table.masked(crcs.get(key, 0)))
            )
            offset += sizes[key]
        yield table.encode(entries)

    return {
        shard_name(prefix, 0, 1): Content(sum(sizes.values()), shard),
        f"{prefix}.index": Content(wire.length(index()), index),
    }


def _stored_bytes(tensor: Tensor) -> int:
    if tensor.dtype is not dtypes.STRING:
        return tensor.dense_bytes
    return 4 + sum(len(wire.varint(len(text))) + len(text) for text in tensor.array().flat)
