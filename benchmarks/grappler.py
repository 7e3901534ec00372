"""Optimize a binary GraphDef with TensorFlow's Grappler, as strongly as stays portable.

Usage: grappler.py MODEL.pb OUT.pb OUTPUT,OUTPUT [--settle]
"""

import sys
from collections import Counter
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig
from tensorflow.python.grappler import tf_optimizer

ROUNDS_TO_SETTLE = 10


def configuration():
    strong, off = RewriterConfig.AGGRESSIVE, RewriterConfig.OFF
    rewrites = RewriterConfig(
        constant_folding=strong,
        shape_optimization=strong,
        arithmetic_optimization=strong,
        common_subgraph_elimination=strong,
        dependency_optimization=strong,
        function_optimization=strong,
        loop_optimization=strong,
        # These write private ops, or fit the graph to this machine.
        remapping=off,
        layout_optimizer=off,
        auto_mixed_precision=off,
        implementation_selector=off,
        pin_to_host_optimization=off,
        scoped_allocator_optimization=off,
        use_plugin_optimizers=off,
        memory_optimization=RewriterConfig.NO_MEM_OPT,
        min_graph_nodes=-1,
        meta_optimizer_iterations=RewriterConfig.ONE,
    )
    return tf.compat.v1.ConfigProto(
        graph_options={"rewrite_options": rewrites},
        experimental={"executor_type": "SINGLE_THREADED_EXECUTOR"},  # It does not lower While.
    )


def optimize(graph, outputs, most_rounds):
    fetched = {"node_list": {"value": [name.partition(":")[0] for name in outputs]}}
    counts = None
    for _ in range(most_rounds):
        before, counts = counts, Counter(node.op for node in graph.node)
        if counts == before:
            break
        item = tf.compat.v1.MetaGraphDef(graph_def=graph, collection_def={"train_op": fetched})
        graph = tf_optimizer.OptimizeGraph(configuration(), item)
    return graph


def main(model, out, outputs, *flags):
    graph = tf.compat.v1.GraphDef.FromString(Path(model).read_bytes())
    graph = optimize(graph, outputs.split(","), ROUNDS_TO_SETTLE if "--settle" in flags else 1)
    Path(out).write_bytes(graph.SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
