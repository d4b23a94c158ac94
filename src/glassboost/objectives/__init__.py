"""Losses, with their gradients, links and intercepts."""
