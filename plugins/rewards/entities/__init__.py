"""The nouns of human sentences, which relevance takes for the entities in their photos."""
