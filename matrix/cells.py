"""Give one model to one consumer: as it is, optimized by default, and optimized for that target."""

import hashlib
import importlib
import inspect
import pkgutil
import tempfile
from pathlib import Path

import numpy as np
import originals
from consumers import CONSUMERS, Job, tf
from processes import Failed, apart, digest
from rows import LEAST_TOLERANCE
from tensorflow.python.tools import saved_model_utils
from verdicts import FAILS, NONE, OK, Cell, Verdict, compare

import graphfold


def load_graphfold():
    """All of it, so that no forked process imports it anew, or sees an edit made meanwhile."""
    for module in pkgutil.walk_packages(graphfold.__path__, "graphfold."):
        if not module.name.startswith(("graphfold.__main__", "graphfold.check.")):
            importlib.import_module(module.name)


class Cells:
    """Those of one row. Making it runs TensorFlow, and raises `Failed` if that fails."""

    def __init__(self, row, memory, seconds):
        self._row, self._memory, self._seconds = row, memory, seconds
        given = (row.outputs, row.signature, row.tags, row.options.get("set"), _key(row.feed))
        self._key = (digest(row.model), given, inspect.getsource(originals), tf.__version__)
        self._expected = memory.call(self._key, lambda _: originals.answers(row))
        self._sorted = memory.call((self._key, "sorted"), lambda _: originals.sorted_answers(row))

    def cell(self, name, versions):
        key = (name, versions, inspect.getsource(CONSUMERS[name].run))
        original = default = Verdict(NONE)  # Its own converter does not install beside TensorFlow.
        if name != "tfjs":
            original = self._original(name, key)
            default, _, _ = self._optimized(name, key, {"dense_constants": name == "opencv"})
        flags = {"target": name, "freeze": self._row.model.is_dir()}
        return Cell(self._row.name, name, original, default, *self._optimized(name, key, flags))

    def _original(self, name, key):
        def run(scratch):
            job = originals.job(self._row, list(self._expected), scratch, name == "opencv")
            return CONSUMERS[name].run(job, scratch)

        return self._verdict(name, (key, self._key), run)

    def _optimized(self, name, key, flags):
        with tempfile.TemporaryDirectory() as folder:
            arguments = self._row, list(self._expected), name, flags, Path(folder)
            try:
                job, blockers, advice = apart(self._seconds, _optimize, *arguments)
            except Failed as error:
                return Verdict(FAILS, f"graphfold crashed: {error}"), [], []
            if isinstance(job, Verdict):
                return job, blockers, advice
            key = (key, digest(Path(folder)), job.outputs, job.signature, _key(job.feed))
            verdict = self._verdict(name, key, lambda scratch: CONSUMERS[name].run(job, scratch))
        return verdict, blockers, advice

    def _verdict(self, name, key, run):
        try:
            answers = self._memory.call(key, lambda scratch: list(map(np.array, run(scratch))))
        except Failed as error:
            return Verdict(FAILS, str(error))
        row, tolerance = self._row, max(self._row.tolerance, LEAST_TOLERANCE)
        verdicts = [
            compare(answers, expected, tolerance, row.shape_only, name == "opencv")
            for expected in filter(None, [self._expected, self._sorted])
        ]
        return next((verdict for verdict in verdicts if verdict.status == OK), verdicts[0])


def _key(feed):
    def contents(array):
        data = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return str(array.dtype), array.shape, hashlib.sha256(data).hexdigest()

    return {name: contents(array) for name, array in feed.items()}


def _optimize(row, outputs, consumer, flags, folder):
    """As a user would: once, and then again with the flags that graphfold asks for.

    Returns a job, or a verdict if there is none to run; the blockers; and those flags.
    """
    kind, path = "saved_model", folder / "result"
    if consumer == "tfjs":
        kind, path = "tfjs", folder / "model.json"
    elif consumer == "opencv" or row.as_graph:
        kind, path = "graphdef", folder / "result.pb"
    flags = row.options | flags | {"format": kind}
    if row.model.is_dir():
        is_frozen = kind != "saved_model" or flags.get("freeze")  # Else all signatures stay.
        flags |= {"tags": row.tags} | ({"signature": row.signature} if is_frozen else {})
    else:
        flags |= {"input_shape": originals.ranks_of_cuts(row)}
    remedies = {
        "--input-shape": {"input_shape": {name: a.shape for name, a in row.feed.items()}},
        "--drop-asserts": {"drop_asserts": True},
    }
    advice = []
    while True:
        try:
            result = graphfold.optimize(row.model, **flags)
            blockers, said = _blockers(result.summary)
        except graphfold.GraphfoldError as error:
            result, blockers, said = None, [str(error)], str(error)
        asked = [flag for flag in remedies if flag in said and flag not in advice]
        if not asked or "target" not in flags:
            break
        advice += asked
        flags |= {key: value for flag in asked for key, value in remedies[flag].items()}
    if result is None:
        return Verdict(FAILS, f"graphfold refused: {said}"), blockers, advice
    for end in result.summary["inputs"]:
        is_state = row.model.is_dir() and kind != "saved_model" and end["name"][:-2] not in row.feed
        if is_state and (end["shape"] is None or None in end["shape"]):
            return Verdict(FAILS, f"the new input {end['name']} has no shape"), blockers, advice
    result.save(path)
    return _job(row, outputs, path, result.summary), blockers, advice


def _blockers(summary):
    """What the target cannot read, and all flags that are named as a way out."""
    found = summary["unreadable"]
    blockers = [f"{entry['op']} {entry['form']}".strip() for entry in found]
    return blockers, " ".join(entry["flag"] for entry in found)


def _job(row, outputs, path, summary):
    """State that has become an input starts at zero."""
    feed = dict(row.feed)
    if path.is_dir():
        meta = saved_model_utils.get_meta_graph_def(str(path), ",".join(row.tags))
        for key, info in meta.signature_def[row.signature].inputs.items():
            if key not in feed:
                shape = [dim.size for dim in info.tensor_shape.dim]
                feed[key] = np.zeros(shape, tf.as_dtype(info.dtype).as_numpy_dtype)
        return Job(path, feed, outputs, row.signature, tuple(row.tags))
    if row.model.is_dir():
        feed = {f"{key}:0": value for key, value in feed.items()}
        outputs = [f"{key}:0" for key in outputs]
    for end in summary["inputs"]:
        if end["name"] not in feed:
            feed[end["name"]] = np.zeros(end["shape"], end["dtype"])
    return Job(path, feed, outputs)
