"""What the core gives to rewards: examples, and the weighted mix."""
