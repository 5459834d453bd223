"""Numbers as text, escaping and translation."""
