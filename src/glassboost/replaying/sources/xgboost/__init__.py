"""XGBoost: its parameters, matrices and training rules, and how its releases differ."""
