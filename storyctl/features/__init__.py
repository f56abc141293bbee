"""Photos turned into stored features, and those features loaded as batches."""
