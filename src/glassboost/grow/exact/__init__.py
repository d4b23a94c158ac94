"""The `exact` tree method: a back end for the grow loop that tries every gap between values."""
