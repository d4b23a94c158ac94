"""Training gives the bits that it gave when these baselines were recorded, on any machine.

A failure means that users' models change. If that is meant, run with --glassboost-update.
"""

import pandas as pd
import pytest

import glassboost as gb
from tests.datasets import ROOT

RUNS = {
    "regression": ("body_mass_g", {"alpha": 1, "monotone_constraints": {"flipper_length_mm": 1}}),
    "sampled": ("sex", {"objective": "binary:logistic", "subsample": 0.7, "colsample_bynode": 0.7}),
    "lossguide": (
        "species",
        {
            "objective": "multi:softprob",
            "num_class": 3,
            "grow_policy": "lossguide",
            "max_leaves": 4,
        },
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_training_is_unchanged(name, training_baseline):
    label, params = RUNS[name]
    table = pd.read_csv(ROOT / "examples" / "penguins.csv").dropna(subset=label)
    X = table.astype(dict.fromkeys(["species", "island", "sex"], "category"))
    y = X.pop(label)
    data = gb.DMatrix(X, y if name == "regression" else y.cat.codes, enable_categorical=True)

    with training_baseline.record() as recorder:
        gb.train(
            params | {"max_depth": 3, "max_bin": 16, "nthread": 1}, data, 5, callbacks=[recorder]
        )
