"""Small sampled models of other XGBoost releases, each of which draws in another order.

With such a release installed, `python -m tests.replaying.sampled_releases` adds it to the fixture.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost as xgb

FIXTURE = Path(__file__).parent / "fixtures" / "xgboost-sampled.json.gz"
SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.8, "max_depth": 3, "seed": 99, "base_score": 0.5}
CASES = {
    "hist": SAMPLED | {"tree_method": "hist", "colsample_bynode": 0.5, "min_child_weight": 25},
    "approx": SAMPLED | {"tree_method": "approx", "colsample_bylevel": 0.5},
    "exact": SAMPLED | {"tree_method": "exact", "colsample_bylevel": 0.5},
    "dart": SAMPLED
    | {"tree_method": "hist", "colsample_bynode": 0.5}
    | {"booster": "dart", "rate_drop": 0.5, "skip_drop": 0.2},
}


def matrix_of(library):
    rows = pd.read_csv(Path(__file__).parents[2] / "examples/upgrade/data.csv", nrows=400)
    X = rows.drop(columns="y").to_numpy(np.float32).round(1)
    return library.DMatrix(X, X.sum(axis=1) + rows["y"].to_numpy())


def stored():
    """Return the models by release and case."""
    return json.loads(gzip.decompress(FIXTURE.read_bytes()))


if __name__ == "__main__":
    models = stored() if FIXTURE.exists() else {}
    models[xgb.__version__] = {
        case: json.loads(xgb.train(params, matrix_of(xgb), 5).save_raw("json"))
        for case, params in CASES.items()
    }
    FIXTURE.write_bytes(gzip.compress(json.dumps(models, separators=(",", ":")).encode(), mtime=0))
