"""Base classes of the plugin kinds that need no torch. The others are in `storyctl.nn`."""
