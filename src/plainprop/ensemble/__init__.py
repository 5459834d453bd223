"""A table and options to a model: presets, splits, committees and scores."""
