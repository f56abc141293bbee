"""The `train` command's plan, stages and run."""
