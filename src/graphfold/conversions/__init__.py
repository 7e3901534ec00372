"""From a model in one format to the optimized model in the same or another."""
