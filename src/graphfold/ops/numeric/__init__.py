"""Ops that compute: elementwise math, reductions, products, sorting, quantization, strings."""

from graphfold.ops.numeric import arithmetic, casts, logic, products, reductions, unary

__all__ = ["arithmetic", "casts", "logic", "products", "reductions", "unary"]
