"""The parts of a comparison: its systems, rows, uncertainty and results."""
