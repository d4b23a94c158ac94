"""Data for tests: small seeded tables, and the real sets that lie beside the checkout."""

import functools
import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


def require(present, reason):
    """Skip for users who lack something; fail in CI, where nothing may be lacking."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared_path(*parts):
    path = SHARED.joinpath(*parts)
    require(path.exists(), f"needs the public data in ../shared/{'/'.join(parts)}")
    return path


def base_data(n_rows=200, seed=0):
    """Three standard normal columns, and the label 2 x0 - x1 with a little noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 3))
    return X, 2 * X[:, 0] - X[:, 1] + 0.1 * rng.standard_normal(n_rows)


class RealSet(NamedTuple):
    X: object  # A frame whose text columns are sorted categories, or a CSR matrix.
    y: np.ndarray
    params: dict
    extra: dict  # Further arguments of DMatrix.


@functools.cache
def real_set(name):
    """Load a set named in ../shared/data/manifest.json. The result is shared: copy to change."""
    entry = json.loads(shared_path("data", "manifest.json").read_text())[name]
    path = shared_path("data", entry["file"])
    params = {key: entry[key] for key in ("objective", "num_class") if key in entry}
    if entry.get("format") == "libsvm":
        from sklearn.datasets import load_svmlight_file

        X, y, qid = load_svmlight_file(str(path), query_id=True, zero_based=True)
        return RealSet(X, y, params, {"qid": qid} if entry.get("qid") else {})

    table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    labels = entry["label"] if isinstance(entry["label"], list) else [entry["label"]]
    y, extra = table[entry["label"]].to_numpy(), {"enable_categorical": True}
    if "classes" in entry:
        y = np.array([entry["classes"].index(label) for label in y])
    if "event" in entry:
        y = np.maximum(y, 0.5) * np.where(table[entry["event"]] == 1, 1, -1)
    if "exposure" in entry:
        extra["base_margin"] = np.log(table.pop(entry["exposure"]).to_numpy())
    if entry["objective"] == "survival:aft":
        extra |= {"label_lower_bound": y[:, 0], "label_upper_bound": y[:, 1]}
        y = y[:, 0]
    X = table.drop(columns=labels + entry["drop"])
    text = [column for column in X if not pd.api.types.is_numeric_dtype(X[column])]
    return RealSet(X.astype(dict.fromkeys(text, "category")), y.astype(np.float32), params, extra)
