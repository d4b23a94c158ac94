"""Writing and reading traces. Nothing here trains: `replaying/` recomputes what was not stored."""
