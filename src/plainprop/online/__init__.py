"""Online learning: training a model further on new rows."""
