"""Protocols, tokenisers, metric arithmetic and statistics. Never imports torch."""
