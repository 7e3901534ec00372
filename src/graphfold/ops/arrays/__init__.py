"""Ops that move data: shaping, slicing, joining, gathering and scattering."""
