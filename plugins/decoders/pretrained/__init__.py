"""Decoders built on a frozen transformers language model."""
