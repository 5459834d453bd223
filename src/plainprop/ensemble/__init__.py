"""From a dataset and options to a model: the presets, and the training of an ensemble's members."""
