"""What `score` and `compare` are made of: inputs, pairing and the choice of metrics."""
