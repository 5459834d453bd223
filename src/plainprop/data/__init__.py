"""Typed columns to numbers, and numbers back to labels and units."""
