"""Train on uneven shares of a table whose gains are all tied, and keep the events."""

from functools import cache

import numpy as np
from scipy import sparse

import glassboost as gb
from glassboost.foundation.collective import ALONE
from glassboost.training.callbacks import CallbackList
from glassboost.training.loop import run_rounds
from tests.watching import mixed_table

N_ROWS = 900
CLASSES = {"objective": "multi:softprob", "num_class": 3}
LOGISTIC = {"objective": "binary:logistic"}
SETTINGS = {
    "logistic": LOGISTIC,
    "refusals": {"gamma": 8, "min_child_weight": 40, "monotone_constraints": (1, 0, -1)},
    "interactions": {"interaction_constraints": [[0, 2], [1, 4, 7]], "max_cat_to_onehot": 20},
    "columns": CLASSES | {"colsample_bytree": 0.6, "colsample_bynode": 0.7, "subsample": 0.8},
    "vector": CLASSES | {"multi_strategy": "multi_output_tree"},
    "lossguide": CLASSES | {"grow_policy": "lossguide", "max_leaves": 12},
    "approx": LOGISTIC | {"tree_method": "approx", "max_bin": 16},
    "negative hessians": {"negative_hessian": "keep"},
    "wide": LOGISTIC | {"max_bin": 8},
}
WATCHED = {
    "nothing": (),
    "shortlist": ("tree", "best_candidates"),
    "histograms": ("tree", "histogram", "split_candidates"),
}


def table(setting):
    """Each column has a twin, on another worker, so that every gain is tied."""
    X, score = mixed_table(N_ROWS)
    X, types = np.hstack([X, X]), list("qcqqcqq" * 2)
    if setting == "wide":
        X = sparse.random_array((N_ROWS, 300), density=0.03, format="csr", dtype="f4", rng=0)
        score, types = 1 + X @ np.linspace(-3, 3, 300), None
    objective = SETTINGS[setting].get("objective", "")
    edges = {"binary:logistic": [1], "multi:softprob": [0.5, 2]}.get(objective)
    return X, np.digitize(score, edges) if edges else score, types


def cancelling(margin, data):
    """Rows of opposite pairs make bins that look empty."""
    label = data.get_label()
    return np.sign(margin - label), np.where(label > 2, -1, 1)


def train(setting, watched, peers=ALONE, device="cpu"):
    """Return the model and the events. Of three or more workers, the second has no rows."""
    X, y, types = table(setting)
    edges = N_ROWS * np.arange(peers.size + 1) ** 2 // peers.size**2
    edges[1] = edges[min(2, peers.size)] if peers.size > 2 else edges[1]
    rows = slice(*edges[peers.rank : peers.rank + 2])
    data = gb.DMatrix(X[rows], y[rows], feature_types=types, enable_categorical=True)
    events = []

    def note(event):
        events.append(repr((event.keyword, event.tree, event.node, listed(event.array))))

    observers = [gb.Observer(note, WATCHED[watched])] if WATCHED[watched] else []
    depth = 2 if watched == "histograms" else 4
    params = {"max_depth": depth, "max_bin": 32, "device": device, "nthread": 1 + peers.rank % 2}
    booster = gb.Booster(params | SETTINGS[setting])
    objective = cancelling if setting == "negative hessians" else None
    booster = run_rounds(booster, data, 2, [], CallbackList(observers), objective, None, peers)
    return bytes(booster.save_raw("json")), events


def listed(array):
    return [array[name].tolist() for name in array.dtype.names or ()] or array.tobytes()


train_alone = cache(train)
