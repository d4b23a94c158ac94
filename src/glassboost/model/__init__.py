"""Trees, prediction, explanations and XGBoost's model formats."""
