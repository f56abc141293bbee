"""Protocols, metric arithmetic and statistics. Never imports torch."""
