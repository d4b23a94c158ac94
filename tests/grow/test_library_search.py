"""Forced trees under another library's rules, against a search of all rows in NumPy."""

import numpy as np
import pytest

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.grow.builder import RULES_VERSION, ForcedTrees
from glassboost.grow.library_rules import LibraryRules
from glassboost.replaying.regrow import trainer_at

PARAMS = {"objective": "binary:logistic", "max_depth": 7, "min_child_weight": 0.01, "eta": 1.0}
MIN_ROWS = 15


def best_gain(x, grad, hess):
    """Return the best gain of the splits that leave MIN_ROWS on each side, or 0."""
    gains, is_missing = [0.0], np.isnan(x)
    for value in np.unique(x[~is_missing]):
        for left in (x <= value, (x < value) | is_missing):
            if MIN_ROWS <= left.sum() <= len(x) - MIN_ROWS:
                scores = [grad[s].sum() ** 2 / (hess[s].sum() + 1) for s in (left, ~left, ...)]
                gains.append(scores[0] + scores[1] - scores[2])
    return max(gains)


def test_a_limit_on_rows_refuses_exactly_the_splits_that_leave_too_few():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 30, (400, 3)).astype(np.float32)
    data_y = X[:, 0] + rng.normal(0, 4, 400) > 15
    X[rng.random(400) < 0.2, 1] = np.nan
    data, seen = gb.DMatrix(X, data_y), []
    model = gb.train(PARAMS, data, 3).model
    params, tree = resolve(PARAMS | {"max_depth": 0}), model.trees[2]
    trainer = trainer_at(model, 2, data, params, data.cuts(None, 1), RULES_VERSION)
    observer = gb.Observer(seen.append, ("gradient", "hessian", "split_candidates", "tree"))

    with trainer.watched_by([observer]):
        trainer.boost(forced=ForcedTrees([tree], rules=LibraryRules(min_rows=MIN_ROWS)))

    arrays = {(event.keyword, event.node): event.array for event in seen}
    grad, hess = (arrays[name, None].ravel().astype(float) for name in ("gradient", "hessian"))
    inside = {0: np.ones(400, bool)}
    for node in range(tree.n_nodes):
        rows, used = inside[node], tree.feature[node] if tree.left[node] >= 0 else -1
        for feature, found in enumerate(arrays["split_candidates", node]):
            if feature != used:
                gain = 0 if found["rejected_by"] else found["gain"]
                expected = best_gain(X[rows, feature], grad[rows], hess[rows])
                assert gain == pytest.approx(expected, abs=1e-4)
        if used >= 0:
            x = X[:, used]
            left = np.where(np.isnan(x), tree.default_left[node], x < tree.threshold[node])
            inside[tree.left[node]], inside[tree.right[node]] = rows & left, rows & ~left
    nodes = arrays["tree", None]
    small = nodes[(nodes["left"] < 0) & (nodes["n_rows"] < 2 * MIN_ROWS) & (nodes["gain"] > 1e-4)]
    assert set(small["stop_reason"]) == {"min_data_in_leaf"}
