"""The one training loop, the contract of objectives, and checkpoints. Imports torch."""
