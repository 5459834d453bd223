"""Held-out scores, their baselines, and the verdict on them."""
