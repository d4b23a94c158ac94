"""An ordinary XGBoost script with a common mistake. `glassboost run examples/train.py` finds it."""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

penguins = pd.read_csv(Path(__file__).with_name("penguins.csv")).dropna()
X, y = pd.get_dummies(penguins.drop(columns="sex")), penguins["sex"] == "male"
X_train, X_valid, y_train, y_valid = train_test_split(X, y, random_state=0)
weights = X_train["year"] - 2006  # Later years count more.

model = XGBClassifier(n_estimators=30, max_depth=3)
model.fit(X_train, y_train, sample_weight=weights / weights.sum())
print(f"Accuracy on held-out penguins: {model.score(X_valid, y_valid):.0%}")
