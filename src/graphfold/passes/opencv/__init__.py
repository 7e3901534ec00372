"""Rebuild a graph of known sizes from the few layers that OpenCV reads without guessing."""
