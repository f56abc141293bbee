"""Datasets and the user's own photos, opened as stories."""
