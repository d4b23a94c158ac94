"""Standing in for XGBoost, so that the tools that were written for it work unchanged."""
