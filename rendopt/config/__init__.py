"""Scene and experiment files: their schema, YAML, `extends` and overrides. It imports no torch."""
