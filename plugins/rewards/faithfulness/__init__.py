"""Faithfulness: whether what a sentence names is supported."""
