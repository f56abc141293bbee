"""The stored formats: features, runs and predictions."""
