"""A model over a data set, and its scores. Training validates with this, and `grit evaluate` runs it."""
