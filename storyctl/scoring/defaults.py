"""Defaults that the commands and the Python API share. Importing them costs `--help` nothing."""

ENGINE = "native"
TIMEOUT = 900.0
TEST = "randomisation"
RESAMPLES = 10_000
CONFIDENCE = 0.95
# With fewer albums than this, the bootstrap's intervals are too narrow.
FEW_ALBUMS = 30
CORRECTION = "holm"
SEED = 0
HTML_STORIES = 100
HTML_COMPARED_STORIES = 2000
HTML_COMPARED_PHOTOS = 1000
