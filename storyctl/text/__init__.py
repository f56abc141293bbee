"""English text: tokenisers, sentence splitting and word lists."""
