"""Reading and writing TensorFlow's files. Only this package knows their encodings."""
