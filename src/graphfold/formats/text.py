"""Protobuf's text format."""

import re

from graphfold.errors import GraphfoldError
from graphfold.formats import schemas
from graphfold.ir.attrs import Buffer

DEEPEST_NESTING = 100  # Protobuf's own limit for binary messages.
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def looks_like_text(data: Buffer) -> bool:
    """The first node of a binary graph always has a control byte: the tag of its op."""
    return not _CONTROL_BYTES.search(data[:4096])


def first_field(data: Buffer) -> str:
    """The name of a text message's first field."""
    match = re.match(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*+)*+(\w+)", data)
    return match[1].decode() if match else ""


def to_binary(data: Buffer, message_name: str) -> bytes:
    from google.protobuf import text_format

    message = schemas.message(message_name)()
    try:
        text_format.Parse(str(data, "utf-8-sig"), message)
    except UnicodeDecodeError:
        raise GraphfoldError("it is text, but not UTF-8. Save it again as UTF-8.") from None
    except RecursionError:
        raise GraphfoldError(
            f"it is nested more than {DEEPEST_NESTING} deep, which no real model is."
        ) from None
    except (text_format.ParseError, ValueError) as error:
        raise GraphfoldError(f"it is no valid text {message_name}: {str(error)[:200]}") from None
    binary: bytes = message.SerializeToString(deterministic=True)
    return binary


def from_binary(data: bytes, message_name: str) -> bytes:
    from google.protobuf import text_format

    return text_format.MessageToString(schemas.parse(message_name, data)).encode()
