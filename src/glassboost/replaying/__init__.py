"""Record a trace of a finished run from its saved model and its training data."""
