"""`graphfold.optimize`, and what it returns."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from graphfold.conversions.choose import convert
from graphfold.conversions.run import Optimized, Run
from graphfold.errors import GraphfoldError
from graphfold.formats import sources
from graphfold.passes.pipeline import computing
from graphfold.report.data import Report, summarize
from graphfold.request import (
    Names,
    Request,
    ShapeLike,
    parse_math,
    parse_names,
    parse_shapes,
    parse_size,
)

Path = str | os.PathLike[str]


class Result:
    """An optimized model. Its weights may still be in the input file, which must not be edited."""

    def __init__(self, run: Run, optimized: Optimized, model: Any) -> None:
        self._run = run
        self._optimized = optimized
        self._class = type(model) if hasattr(model, "SerializeToString") else None

    @cached_property
    def report(self) -> Report:
        """What was done, in the form of the JSON report."""
        return summarize(self._run, self._optimized)

    @property
    def graph(self) -> Any:
        """The model as a message of the class that came in, or else as bytes."""
        with computing():
            data = self._optimized.message()
        is_same_kind = self._optimized.kind == self._run.source.kind
        return self._class.FromString(data) if self._class and is_same_kind else data

    def save(self, path: Path) -> None:
        """Write the model, whole or not at all. The extension must fit its format."""
        target = os.fspath(path)
        if (kind := sources.kind_for(target)) != self._optimized.kind:
            raise GraphfoldError(
                f"{target!r} asks for a {sources.MESSAGES[kind]}, but this result is a "
                f"{sources.MESSAGES[self._optimized.kind]}. Optimize with format={kind!r}."
            )
        with computing():
            self._optimized.write(target)


def optimize(
    model: Any,
    *,
    outputs: Names | None = None,
    keep_all: bool = False,
    inputs: Names | None = None,
    input_shape: Mapping[str, ShapeLike] | ShapeLike | None = None,
    set: Mapping[str, Any] | None = None,
    exclude_op: Names = (),
    exclude_node: Names = (),
    skip: Names = (),
    math: str = "default",
    max_growth: int | str | None = None,
    max_const_size: int | str | None = None,
    dense_constants: bool = False,
    tf_kernels: bool = False,
    checkpoint: Path | None = None,
    freeze: bool = False,
    signature: Names = (),
    tags: Names | None = None,
    format: str | None = None,
    on_progress: Callable[[str], None] | None = None,
) -> Result:
    """Optimize a model, given as a path, as bytes or as a `GraphDef`. It is never changed.

    The keywords are the flags of `graphfold optimize`. `format` stands for the extension of OUT:
    "graphdef", "metagraph" or "saved_model". Raises `GraphfoldError` on bad input.
    """
    request = Request(
        outputs=None if outputs is None else parse_names(outputs),
        keep_all=keep_all,
        inputs=None if inputs is None else parse_names(inputs),
        input_shapes=parse_shapes(input_shape),
        values=dict(set or {}),
        exclude_ops=parse_names(exclude_op),
        exclude_nodes=parse_names(exclude_node),
        skip=parse_names(skip),
        math=parse_math(math),
        max_growth=parse_size(max_growth, "--max-growth"),
        max_const_size=parse_size(max_const_size, "--max-const-size"),
        dense_constants=dense_constants,
        tf_kernels=tf_kernels,
        checkpoint=None if checkpoint is None else os.fspath(checkpoint),
        freeze=freeze,
        signatures=parse_names(signature),
        tags=None if tags is None else parse_names(tags),
    )
    if request.outputs == ():
        raise GraphfoldError("--outputs names nothing. Name an output, or leave the flag out.")
    if format is not None and format not in sources.MESSAGES:
        raise GraphfoldError(f"format: {format!r} is none of {', '.join(sources.MESSAGES)}.")
    source = sources.open_model(model)
    is_cut = request.outputs is not None or request.checkpoint is not None
    kind = sources.GRAPH_DEF if source.kind == sources.META_GRAPH and is_cut else source.kind
    run = Run(source, request, on_progress=on_progress)
    return Result(run, convert(run, format or kind), model)
