"""Weights as data, and the mathematics of one step as readable array code."""
