"""The one training loop, its objectives and its checkpoints. Imports torch."""
