"""Training on files too large for memory."""
