"""A constant-folding optimizer for TensorFlow models."""
