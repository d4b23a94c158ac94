"""Boosting: the trainer, the Booster, and the loops that drive them."""
