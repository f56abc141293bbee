"""One system against its references: pairing, protocols and arithmetic. Never imports torch."""
