"""Generators that chat with a model in text, whether it runs here or behind a server."""
