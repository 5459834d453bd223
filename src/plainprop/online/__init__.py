"""Online learning: teaching a model further rows."""
