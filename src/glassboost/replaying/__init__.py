"""Rebuild the inside of a run from its model and its data."""
