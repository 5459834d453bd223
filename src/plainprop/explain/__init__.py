"""Tools for a trained model: importance, partial dependence, best settings, pruning and rules."""
