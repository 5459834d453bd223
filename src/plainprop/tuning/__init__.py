"""Hyperparameter search by cross-validated successive halving."""
