"""Encoders and importers of a photo's regions."""
