"""Compare our trees with the XGBoost wheel's, grown from the same cuts."""

import json

import numpy as np
import xgboost as xgb

import glassboost as gb
from glassboost.data.cuts import NO_LIMIT

SPLIT_KEYS = ("left_children", "split_indices", "split_conditions", "default_left")


def trees_of(booster):
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]


def assert_grows_xgboosts_trees(params, X, y, rounds, **matrix):
    """Return both boosters. A near-tie may go either way; we then go on from XGBoost's trees."""
    theirs_data = xgb.DMatrix(X, y, **matrix)
    theirs = xgb.train({**params, "nthread": 1}, theirs_data, rounds)
    data = gb.DMatrix(X, y, cuts=theirs_data.get_quantile_cut(), **matrix)
    expected = trees_of(theirs)
    per_round = len(expected) // rounds

    ours = first = gb.train(params, data, rounds)
    n_ties = 0
    for done in range(1, rounds + 1):
        span = slice((done - 1) * per_round, done * per_round)
        pairs = zip(trees_of(ours)[span], expected[span], strict=True)
        ties = sum(not _is_same_tree(mine, other, params) for mine, other in pairs)
        n_ties += ties
        if ties and done < rounds:
            start = gb.Booster(model_file=theirs[:done].save_raw("json"))
            ours = gb.train(params, data, rounds - done, xgb_model=start)
    assert n_ties <= 0.1 * len(expected), f"{n_ties} of {len(expected)} trees part at a near-tie"
    return first, theirs


def _is_same_tree(mine, other, params):
    """Return False where the trees part at a near-tie, and fail on any other difference."""
    for node, left in enumerate(other["left_children"]):
        if left >= 0 and abs(np.float32(mine["split_conditions"][node])) == NO_LIMIT:
            mine = _with_their_limit(mine, other, node)
        if _split(mine, node) != _split(other, node):
            gains = [tree["loss_changes"][node] for tree in (mine, other)]
            # A gain is a difference of float32 scores, so its error grows with them.
            scores = max(gains) + _score(other, node, params)
            assert abs(gains[0] - gains[1]) <= 1e-6 * max(scores, 1), (
                f"tree {other['id']}, node {node}: {_split(mine, node)} gains {gains[0]}, "
                f"but XGBoost's {_split(other, node)} gains {gains[1]} (left child {left})"
            )
            return False
    for key in ("split_conditions", "base_weights", "sum_hessian", "leaf_weights"):
        expected = np.array(other.get(key, []))
        # Our exp is rounded once and the C library's is not, which moves a gradient's last bit.
        # That is an absolute error in a sum whose terms may cancel.
        size = 1 if key == "sum_hessian" else np.abs(other["base_weights"]).max()
        np.testing.assert_allclose(mine.get(key, []), expected, rtol=1e-6, atol=1e-6 * size)
    return True


def _with_their_limit(mine, other, node):
    """XGBoost ends a split of missing from present values at the last value that it saw.

    It is the same split if each child has the same rows, which the covers and weights then show.
    """
    children = [tree["left_children"][node] for tree in (mine, other)]
    covers = [tree["sum_hessian"][at] for tree, at in zip((mine, other), children, strict=True)]
    if not np.isclose(*covers, rtol=1e-6):
        return mine
    conditions = list(mine["split_conditions"])
    conditions[node] = other["split_conditions"][node]
    return mine | {"split_conditions": conditions}


def _split(tree, node):
    if tree["left_children"][node] < 0:
        return "leaf"
    codes = None
    if node in tree["categories_nodes"]:
        at = tree["categories_nodes"].index(node)
        start = tree["categories_segments"][at]
        codes = tree["categories"][start : start + tree["categories_sizes"][at]]
    return (*[np.float32(tree[key][node]) for key in SPLIT_KEYS], codes)


def _score(tree, node, params):
    width = int(tree["tree_param"]["size_leaf_vector"])
    weights = np.array(tree["base_weights"][node * width : (node + 1) * width])
    return np.mean(weights**2) * (tree["sum_hessian"][node] + params.get("lambda", 1))
