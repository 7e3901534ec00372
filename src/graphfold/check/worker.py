"""The jobs of the child process. This is the only module that imports TensorFlow."""

import contextlib
import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from graphfold.check.jobs import Setup, Step, Way
from graphfold.formats.sources import META_GRAPH, SAVED_MODEL
from graphfold.ir.dtypes import Array

v1 = tf.compat.v1
_RUN_MILLISECONDS = 60_000  # A queue that nothing fills, or a loop on a made-up limit, never ends.


class Worker:
    def __init__(self, limit_memory: Callable[[int], None]) -> None:
        self._limit_memory = limit_memory
        self._session: Any = None
        self._loaded: Any = None
        self._checks_shapes = True

    def evaluate(self, graph_def: bytes, node: str, most_bytes: int) -> list[Array] | int:
        """A node's outputs; or their size, if that is more than `most_bytes`."""
        with _session(_imported(v1.GraphDef.FromString(graph_def)), Way.PLAIN) as session:
            outputs = session.graph.get_operation_by_name(node).outputs
            size = sum((t.shape.num_elements() or 0) * t.dtype.size for t in outputs)
            if size > most_bytes:
                return int(size)
            self._limit_memory(most_bytes)
            arrays = [_plain(value) for value in session.run(list(outputs))]
        size = sum(a.nbytes + (sum(map(len, a.flat)) if a.dtype == object else 0) for a in arrays)
        return int(size) if size > most_bytes else arrays

    def open(self, setup: Setup, way: Way) -> None:
        """Load a model, in its first state, in place of the one before."""
        if self._session is not None:
            self._session.close()
        self._session = self._loaded = None
        self._checks_shapes = setup.checks_shapes
        if way is Way.LOADER:
            self._loaded = tf.saved_model.load(setup.path, list(setup.tags))
            return
        graph = tf.Graph() if setup.kind == SAVED_MODEL else _imported(_read_graph(setup))
        self._session = session = _session(graph, way)
        with graph.as_default():
            if setup.kind == SAVED_MODEL:
                v1.saved_model.load(session, list(setup.tags), setup.path)
            assignments = [_assignment(name, setup) for name in setup.variables]
        session.run(list(setup.first))
        values = {slot: value for _, feeds in assignments for slot, value in feeds.items()}
        session.run([op for op, _ in assignments], values)
        if setup.restore:  # The model's own saver has the last word, if the checkpoint suits it.
            with contextlib.suppress(tf.errors.NotFoundError):
                session.run(setup.restore[0], {setup.restore[1]: setup.checkpoint})

    def run(self, step: Step) -> list[Array]:
        if self._loaded is not None:
            feeds = {key: tf.constant(value) for key, value in step.feeds.items()}
            results = self._loaded.signatures[step.signature](**feeds)
            return [_plain(results[key].numpy()) for key in step.fetches]
        for target in step.targets:
            self._run(step.feeds, [], [target])
        return [_plain(value) for value in self._run(step.feeds, step.fetches, [])]

    def _run(self, feeds: dict[str, Array], fetches: list[str], targets: list[str]) -> Any:
        if self._checks_shapes:
            return self._session.run([fetches, targets], feeds)[0]
        # `Session.run` itself would refuse a size that `--input-shape` has replaced.
        options = CallableOptions(feed=list(feeds), fetch=fetches, target=targets)
        return self._session._make_callable_from_options(options)(*feeds.values())


def _session(graph: Any, way: Way) -> Any:
    config = v1.ConfigProto(allow_soft_placement=True, operation_timeout_in_ms=_RUN_MILLISECONDS)
    if way is Way.PLAIN:
        config.device_count["GPU"] = 0
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(graph=graph, config=config)


def _imported(graph_def: Any) -> Any:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def _read_graph(setup: Setup) -> Any:
    with open(setup.path, "rb") as file:
        data = file.read()
    if setup.kind == META_GRAPH:
        graph_def = v1.MetaGraphDef.FromString(data).graph_def
    else:
        graph_def = v1.GraphDef.FromString(data)
    if setup.only is None:
        return graph_def
    part = v1.GraphDef(versions=graph_def.versions, library=graph_def.library)
    for node in graph_def.node:
        if node.name in setup.cut:
            slot = part.node.add(name=node.name, op="Placeholder")
            slot.attr["dtype"].type = setup.cut[node.name]
        elif node.name in setup.only:
            node.attr.pop("_class", None)
            node.attr.pop("_output_shapes", None)
            part.node.append(node)
    return part


def _assignment(name: str, setup: Setup) -> tuple[Any, dict[Any, Array]]:
    """An op that gives a variable its value, and what that op must be fed."""
    variable = v1.get_default_graph().get_operation_by_name(name)
    dtype, feeds = variable.get_attr("dtype"), {}
    if (entry := setup.variables[name]) is None:
        value = v1.placeholder(dtype)
        sizes = [dim.size for dim in variable.get_attr("shape").dim]
        feeds[value] = _made_up(variable.get_attr("shared_name") or name.encode(), sizes, dtype)
    else:
        key, part = entry
        (value,) = tf.raw_ops.RestoreV2(
            prefix=setup.checkpoint, tensor_names=[key], shape_and_slices=[part], dtypes=[dtype]
        )
    if variable.type == "VarHandleOp":
        return tf.raw_ops.AssignVariableOp(resource=variable.outputs[0], value=value), feeds
    return tf.raw_ops.Assign(ref=variable.outputs[0], value=value, validate_shape=False).op, feeds


def _made_up(name: bytes, sizes: list[int], dtype: Any) -> Array:
    """Values that keep a deep network finite: a vector may be a variance, so it is positive."""
    shape = [abs(size) for size in sizes]
    if not dtype.is_floating:
        return np.full(shape, b"" if dtype == tf.string else 0, dtype.as_numpy_dtype)
    bound = (3 / max(1, math.prod(shape[:-1]))) ** 0.5
    low, high = (-bound, bound) if len(shape) > 1 else (0.25, 0.75)
    random = np.random.default_rng(zlib.crc32(name))
    return np.asarray(random.uniform(low, high, shape), dtype.as_numpy_dtype)


def _plain(value: Any) -> Array:
    """A fetched value as graphfold holds it: strings as objects, quantized types as integers."""
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return array.view(array.dtype[0]) if array.dtype.names else array
