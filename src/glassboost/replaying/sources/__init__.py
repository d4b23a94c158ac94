"""The libraries whose models can be replayed. Each has a package here, with all that is its own."""

LIBRARIES = ("xgboost",)
