"""Typed columns to numbers, numbers back to labels and units, and the splitting of rows."""
