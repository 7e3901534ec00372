"""The in-memory form of a model: graphs, tensors, sizes and op signatures."""
