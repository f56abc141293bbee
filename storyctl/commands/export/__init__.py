"""`export`: a run's weights in a folder to hand on, with a model card."""
