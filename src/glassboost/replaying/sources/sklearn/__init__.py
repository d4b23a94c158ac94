"""The adapter for scikit-learn's `HistGradientBoostingRegressor` and `Classifier`."""
