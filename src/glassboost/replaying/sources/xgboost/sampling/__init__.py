"""Draws again the rows and columns that XGBoost, or glassboost, sampled for each tree."""
