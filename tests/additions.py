"""What XGBoost added after 3.2, in small models of releases too new for the tests' Python.

With such a release installed, `python -m tests.additions` writes its fixture.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost as xgb

FIXTURES = Path(__file__).parent / "fixtures"
N_ROWS, N_ROUNDS, N_PREDICTED = 400, 3, 12
VECTOR = {"multi_strategy": "multi_output_tree", "max_depth": 3}
EXPECTILES = {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.5, 0.8]}
# Each case's parameters, and the releases whose models are stored.
CASES = {
    "expectile": (EXPECTILES | {"expectile_alpha": 0.3}, ["3.3.0"]),
    "expectiles": (EXPECTILES, ["3.3.0", "3.4.1", "3.5.0"]),
    "vector expectiles": (EXPECTILES | VECTOR, ["3.4.1"]),
    "normal": ({"objective": "reg:normal"}, ["3.5.0"]),
    "vector normal": ({"objective": "reg:normal"} | VECTOR, ["3.5.0"]),
    "targets with single categories": (VECTOR | {"max_cat_to_onehot": 9}, ["3.3.0", "3.4.1"]),
    "targets with sets of categories": (VECTOR | {"base_score": 0.0}, ["3.4.1"]),
    "monotone targets": (VECTOR | {"monotone_constraints": "(1,-1,0)"}, ["3.4.1", "3.5.0"]),
    "monotone targets with penalties": (
        VECTOR | {"monotone_constraints": "(1,1,-1)", "alpha": 2, "max_delta_step": 0.6},
        ["3.4.1"],
    ),
}


def stored_cases(word):
    return [(case, r) for case, (_, releases) in CASES.items() if word in case for r in releases]


def params_of(case):
    # Releases differ in what `min_child_weight` does to a vector tree.
    return {"max_depth": 2, "nthread": 1, "min_child_weight": 0} | CASES[case][0]


def matrix_of(case, library):
    rows = pd.read_csv(Path(__file__).parents[1] / "examples/upgrade/data.csv", nrows=N_ROWS)
    X = rows[["f0", "f1", "f2"]].round(1)
    y = np.exp((rows.f0 + rows.f1 * rows.f2 + rows.f3) / 3).round(3)
    if "targets" in case:
        y = np.column_stack([y, np.sin(2 * rows.f0) - rows.f1, rows.f2 - rows.f0]).round(3)
    if "categories" in case:
        towns = np.array(["Bern", "Oslo", "Graz", "Riga", "Rome", "Linz", "Nice"])
        towns = towns[np.digitize(rows.f0, [-1.2, -0.7, -0.3, 0.1, 0.5, 1])]
        X = X.assign(f0=pd.Series(towns).where(rows.f3 < 1.3).astype("category"))
    return library.DMatrix(X, y, weight=1 + np.arange(N_ROWS) % 3)


def stored(case, release):
    """Return a model's bytes, its predictions for the first rows, and each round's metric."""
    entry = json.loads((FIXTURES / f"xgboost-{release}.json").read_text())[case]
    return bytearray(json.dumps(entry["model"]).encode()), entry["predictions"], entry["scores"]


def _entry(case):
    data, log = matrix_of(case, xgb), {}
    booster = xgb.train(
        params_of(case), data, N_ROUNDS, evals=[(data, "a")], evals_result=log, verbose_eval=False
    )
    return {
        "model": json.loads(booster.save_raw("json")),
        "predictions": booster.predict(data)[:N_PREDICTED].tolist(),
        "scores": log["a"],
    }


if __name__ == "__main__":
    entries = {
        case: _entry(case) for case, release in stored_cases("") if release == xgb.__version__
    }
    text = json.dumps(entries, separators=(",", ":"))
    (FIXTURES / f"xgboost-{xgb.__version__}.json").write_text(text + "\n")
