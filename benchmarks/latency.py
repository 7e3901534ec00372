"""Compare the latency of frozen GraphDefs before and after graphfold.

Original and result run in turn, in default TensorFlow sessions on one thread. An unknown batch
size is 1, and any other unknown size is 128.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    print("| Model | Original | Result | Ratio |\n| --- | ---: | ---: | ---: |")
    ratios, random = [], np.random.default_rng(0)
    for model in options.models:
        original = tf.compat.v1.GraphDef.FromString(model.read_bytes())
        result = graphfold.optimize(original)
        outputs = [end["name"] for end in result.report["outputs"]]
        feeds = {end["name"]: feed(end, random) for end in result.report["inputs"]}
        before, after = (runner(graph, outputs, feeds) for graph in (original, result.graph))
        pairs = [(before(), after()) for _ in range(WARM_UP_RUNS + options.runs)][WARM_UP_RUNS:]
        ratios.append(statistics.median(new / old for old, new in pairs))
        old, new = (1000 * statistics.median(times) for times in zip(*pairs))
        print(f"| {model.stem} | {old:.1f} ms | {new:.1f} ms | {ratios[-1]:.2f} |", flush=True)
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
