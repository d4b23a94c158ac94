"""The adapter for CatBoost. Its files are read without it."""
