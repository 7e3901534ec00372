"""Write digits.pb, a small TensorFlow 1 classifier as it is frozen after training.

It has what such graphs have: batch norms and dropout behind an `is_training` flag, explicit
padding, and a flattening that reads the batch size at run time. Its weights are random.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
random = np.random.default_rng(0)


def weight(name, shape, low=-0.3, high=0.3):
    values = tf.constant(random.uniform(low, high, shape), tf.float32, name=name)
    return tf.identity(values, name=f"{name}/read")


def block(x, channels, is_training):
    x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    x = tf.nn.conv2d(x, weight("kernel", [3, 3, x.shape[-1], channels]), 1, "VALID")
    mean, beta = weight("mean", [channels]), weight("beta", [channels])
    variance, gamma = weight("variance", [channels], 0.5, 2), weight("gamma", [channels], 0.5, 2)
    moments = tf.cond(
        is_training,
        lambda: tf.nn.moments(x, [0, 1, 2]),
        lambda: (tf.identity(mean), tf.identity(variance)),
    )
    normalized = tf.nn.batch_normalization(x, *moments, beta, gamma, 1e-3)
    return tf.nn.max_pool2d(tf.nn.relu(normalized), 2, 2, "VALID")


def build():
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 28, 28, 1], "image") / 255
        is_training = v1.placeholder(tf.bool, [], "is_training")
        for index, channels in enumerate([8, 16, 32]):
            with tf.name_scope(f"block{index}"):
                x = block(x, channels, is_training)
        flat = tf.reshape(x, [tf.shape(x)[0], tf.reduce_prod(tf.shape(x)[1:])])
        dropped = tf.cond(is_training, lambda: tf.nn.dropout(flat, 0.5), lambda: flat)
        logits = tf.matmul(dropped, weight("dense", [288, 10])) + weight("bias", [10])
        tf.nn.softmax(logits, name="probabilities")
    return graph.as_graph_def()


if __name__ == "__main__":
    Path(__file__).with_name("digits.pb").write_bytes(build().SerializeToString(deterministic=True))
