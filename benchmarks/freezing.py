"""Freeze a SavedModel's default signature into a GraphDef with graphfold and with TensorFlow.

Both run in turn as whole processes, and the best time of each counts. TensorFlow's side is
`tf.saved_model.load`, `convert_variables_to_constants_v2` and one round of Grappler.
"""

import argparse
import compileall
import math
import sys
import tempfile
from pathlib import Path

from compare import GRAPHFOLD, measure, print_row, working_ops

import graphfold

TENSORFLOW = """
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler import tf_optimizer

folder, model, out = sys.argv[1:]
sys.path.insert(0, folder)
from grappler import configuration

loaded = tf.saved_model.load(model)
frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
fetched = {"train_op": {"node_list": {"value": [tensor.op.name for tensor in frozen.outputs]}}}
item = tf.compat.v1.MetaGraphDef(graph_def=frozen.graph.as_graph_def(), collection_def=fetched)
Path(out).write_bytes(tf_optimizer.OptimizeGraph(configuration(), item).SerializeToString())
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    compileall.compile_dir(Path(graphfold.__file__).parent, quiet=1)
    tools = (GRAPHFOLD, [sys.executable, "-c", TENSORFLOW, str(Path(__file__).parent)])
    print_row(["Model", "Time", "TensorFlow", "Ratio", "Ops", "TensorFlow"])
    print_row(["---"] + ["---:"] * 5)
    with tempfile.TemporaryDirectory() as folder:
        outs = Path(folder, "ours.pb"), Path(folder, "theirs.pb")
        for model in options.models:
            rounds = [
                [
                    measure([*tool, str(model), str(out)], out, math.inf, poll=0.005)[0]
                    for tool, out in zip(tools, outs)
                ]
                for _ in range(options.repeats)
            ]
            ours, theirs = map(min, zip(*rounds))
            times = [f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}"]
            print_row([model.name, *times, *map(working_ops, outs)])


if __name__ == "__main__":
    main()
