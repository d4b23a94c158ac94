"""The release that our model files name."""

WRITTEN = (3, 2, 0)
