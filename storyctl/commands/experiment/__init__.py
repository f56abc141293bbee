"""The `experiment` command and its recipes."""
