"""The model behind coherence, which says whether one sentence follows another."""
