"""Compiled loops for training and prediction on the CPU. Start reading at `minibatch.py`."""
