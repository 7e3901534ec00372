"""Freeze a generated SavedModel that is too large for a protobuf, and compare its results.

Each layer clips, transposes and scales its weights before it uses them. This needs Linux, and
about three times the model's size both in temporary files and in memory for TensorFlow.
"""

import argparse
import math
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from compare import GRAPHFOLD, measure

from graphfold.formats.sources import open_model

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
FOLDABLE = ("Maximum", "Transpose", "Mul", "Rsqrt")


def generate(path, width, layers):
    import tensorflow as tf

    root = tf.Module()
    root.kernels = [
        tf.Variable(tf.random.stateless_uniform([width, width], [layer, 0], -1, 1))
        for layer in range(layers)
    ]
    root.variances = [tf.Variable(tf.linspace(0.2, 0.4, width) * width) for _ in range(layers)]

    @tf.function(input_signature=[tf.TensorSpec([None, width], name="x")], autograph=False)
    def serve(x):
        for kernel, variance in zip(root.kernels, root.variances):
            x = tf.tanh(x @ (tf.transpose(tf.maximum(kernel, -0.99)) * tf.math.rsqrt(variance)))
        return x

    tf.saved_model.save(root, path, serve)


def call_in_python(path, x):
    import tensorflow as tf

    model = tf.saved_model.load(path)
    return model.signatures["serving_default"](x=tf.constant(x))["output_0"].numpy()


def call_as_serving_does(path, x):
    import tensorflow.compat.v1 as tf

    with tf.Session(graph=tf.Graph()) as session:
        ends = tf.saved_model.load(session, ["serve"], path).signature_def["serving_default"]
        return session.run(ends.outputs["output_0"].name, {ends.inputs["x"].name: x})


def apart(function, *arguments):
    """In a process of its own, which gives its memory back."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def describe(path):
    graph = Path(path, "saved_model.pb").stat().st_size
    variables = sum(file.stat().st_size for file in Path(path, "variables").iterdir())
    counts = open_model(path).decode().op_counts()
    foldable = sum(counts[op] for op in FOLDABLE)
    return (
        f"graph {graph / 1e9:.2f} GB, variables {variables / 1e9:.2f} GB, {foldable} ops on weights"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--layers", type=int, default=12)
    options = parser.parse_args()
    width = math.ceil(math.sqrt(options.gigabytes * 1e9 / 4 / options.layers))
    x = np.random.default_rng(0).uniform(-1, 1, (2, width)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        original, result = (os.path.join(folder, name) for name in ("original", "result"))
        apart(generate, original, width, options.layers)
        command = [*GRAPHFOLD, original, result, "--freeze"]
        seconds, megabytes = measure(command, Path(result), math.inf, poll=0.005)
        print(f"Original: {describe(original)}\nFrozen: {describe(result)}")
        print(f"Time: {seconds:.1f} s. Peak anonymous memory: {megabytes:,.0f} MB", flush=True)
        expected = apart(call_in_python, original, x)
        for call in (call_as_serving_does, call_in_python):
            error = np.abs(apart(call, result, x) - expected).max() / np.abs(expected).max()
            print(f"{call.__name__}: differs by {error:.1e} of the largest value", flush=True)
            if not error <= 1e-4:
                raise SystemExit("The results differ.")


if __name__ == "__main__":
    main()
