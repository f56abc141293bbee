"""The core's support for rewards: examples, and the weighted mix."""
