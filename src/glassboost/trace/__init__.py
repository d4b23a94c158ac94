"""Traces: a run's internals on disk."""
