"""A model as it is on disk: its graph, and the ways in which it offers to be called."""

from typing import NamedTuple

from graphfold.formats.sources import Source


class Signature(NamedTuple):
    """Tensors by their keys."""

    inputs: dict[str, str]
    outputs: dict[str, str]


class Model:
    def __init__(self, source: Source, tags: tuple[str, ...] | None = None) -> None:
        self.source = source
        self.program = source.decode()
        self.tags: tuple[str, ...] = ()
        self.signatures: dict[str, Signature] = {}

    def chosen(self, keys: tuple[str, ...]) -> dict[str, Signature]:
        return {}

    def tensor_for(self, name: str) -> str:
        return name
