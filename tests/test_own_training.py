"""Training gives the bits that it gave when these baselines were recorded, on any machine.

A failure means that users' models change. If that is meant, run with --glassboost-update.
"""

import hashlib
import json

import pandas as pd
import pytest

import glassboost as gb
from tests.datasets import ROOT

pytestmark = pytest.mark.versions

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


# Each with the label that it fits. Only a digest is stored, so a failure does not say where.
MORE_RUNS = {
    "approx": ("flipper_length_mm", {"tree_method": "approx"}),
    "exact": ("flipper_length_mm", {"tree_method": "exact"}),
    "dart": ("flipper_length_mm", {"booster": "dart", "rate_drop": 0.4}),
    "linear": ("flipper_length_mm", {"booster": "gblinear", "feature_selector": "shuffle"}),
    "by gradient": ("flipper_length_mm", {"subsample": 0.4, "sampling_method": "gradient_based"}),
    "vector leaves": (
        "species",
        {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
    ),
    "quantiles": ("flipper_length_mm", {"objective": "reg:quantileerror", "quantile_alpha": 0.2}),
    "pairs": ("species", {"objective": "rank:ndcg"}),
    **{
        objective: ("flipper_length_mm", {"objective": objective})
        for objective in ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox")
    },
}


def digest_of_run(label, params):
    table = pd.read_csv(ROOT / "examples" / "penguins.csv").dropna(subset="flipper_length_mm")
    table["species"] = table["species"].astype("category").cat.codes
    X = table.drop(columns=label).select_dtypes("number")
    data = gb.DMatrix(X.to_numpy(), table[label].to_numpy())
    booster = gb.train(params, data, 3)
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    results = [booster.predict(data), booster.predict(data, pred_contribs=True)]
    text = json.dumps([model, [each.tolist() for each in results], booster.eval(data)])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def test_other_methods_and_objectives_give_the_recorded_bits(request):
    found = {name: digest_of_run(*run) for name, run in MORE_RUNS.items()}
    stored = ROOT / "tests" / "baselines" / "digests.json"
    if request.config.getoption("--glassboost-update"):
        stored.write_text(json.dumps(found, indent=2) + "\n")
    assert found == json.loads(stored.read_text())
