"""Ops that have a shape function and no kernel: layers, state and control flow."""
