"""The machinery that applies rules: it alone edits a graph while rules run."""
