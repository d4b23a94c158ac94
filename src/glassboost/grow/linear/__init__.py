"""Coordinate descent, which fits the weights of a linear model (`gblinear`)."""
