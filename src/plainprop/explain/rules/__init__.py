"""Rule extraction: a model as an ordered list of IF-THEN rules. Start reading at `extract`."""
