"""Writing stories with any generator: requests, reranking and descriptions."""
