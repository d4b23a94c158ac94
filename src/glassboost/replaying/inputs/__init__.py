"""Turn whatever a user has as a model, and as rows, into what an adapter and the engine read."""
