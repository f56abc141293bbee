"""The parts of `score` and `compare`: inputs, pairing and the choice of metrics."""
