"""Compare the latency of frozen GraphDefs with that of graphfold's and Grappler's results.

The three run in turn, in default TensorFlow sessions on one thread. An unknown batch size is 1,
and any other unknown size is 128.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from grappler import ROUNDS_TO_SETTLE, optimize

import graphfold

WARM_UP_RUNS = 5


def runner(graph_def, outputs, feeds):
    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(graph_def, name="")
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=1, inter_op_parallelism_threads=1
    )
    session = tf.compat.v1.Session(graph=graph, config=config)

    def seconds():
        start = time.perf_counter()
        session.run(outputs, feeds)
        return time.perf_counter() - start

    return seconds


def feed(end, random):
    shape = [size or (128 if axis else 1) for axis, size in enumerate(end["shape"])]
    return random.uniform(0, 2, shape).astype(end["dtype"])


def latencies(model, runs):
    """The original's milliseconds, and the median ratio of each result's time to it."""
    original = tf.compat.v1.GraphDef.FromString(model.read_bytes())
    result = graphfold.optimize(original)
    outputs = [end["name"] for end in result.report["outputs"]]
    random = np.random.default_rng(0)
    feeds = {end["name"]: feed(end, random) for end in result.report["inputs"]}
    graphs = original, result.graph, optimize(original, outputs, ROUNDS_TO_SETTLE)
    runners = [runner(graph, outputs, feeds) for graph in graphs]
    times = np.array([[run() for run in runners] for _ in range(WARM_UP_RUNS + runs)])
    before, after = times[WARM_UP_RUNS:, :1], times[WARM_UP_RUNS:, 1:]
    return 1000 * np.median(before), np.median(after / before, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    print("| Model | Original | graphfold | Grappler |\n| --- | ---: | ---: | ---: |")
    ratios = []
    for model in options.models:
        milliseconds, (ours, theirs) = latencies(model, options.runs)
        ratios.append((ours, theirs))
        print(f"| {model.stem} | {milliseconds:.1f} ms | {ours:.2f} | {theirs:.2f} |", flush=True)
    ours, theirs = map(statistics.geometric_mean, zip(*ratios))
    print(f"| Geometric mean | | {ours:.3f} | {theirs:.3f} |")


if __name__ == "__main__":
    main()
