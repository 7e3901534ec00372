"""Look at a model as it is, without optimizing it."""
