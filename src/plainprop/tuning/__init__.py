"""Finding a topology by successive halving."""
