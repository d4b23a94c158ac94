"""What the events say agrees with a plain NumPy recount from the inputs."""

import numpy as np
import pytest

import glassboost as gb
from tests.watching import CATEGORICAL, as_sparse, mixed_table, watch

SETTINGS = {
    "plain": {},
    "regularised": {"lambda": 3, "alpha": 1, "gamma": 2, "min_child_weight": 15},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
    "sampled": {"subsample": 0.6},
    "classes": {"objective": "multi:softprob", "num_class": 3},
    "vector": {
        "objective": "multi:softprob",
        "num_class": 3,
        "multi_strategy": "multi_output_tree",
    },
    "wide codes": {"max_bin": 500},
}


@pytest.fixture(scope="module", params=[(s, k) for s in SETTINGS for k in ("dense", "sparse")])
def run(request):
    setting, kind = request.param
    params = {"max_depth": 4, "max_bin": 32, **SETTINGS[setting]}
    X, score = mixed_table()
    y = np.digitize(score, [0.5, 2]) if "num_class" in params else score
    data = gb.DMatrix(X if kind == "dense" else as_sparse(X), y)
    return (params, X, data, *watch(params, data))


def rows_of_nodes(X, nodes):
    members = {0: np.ones(len(X), bool)}
    for node in nodes[nodes["left"] >= 0]:
        values = X[:, node["feature"]]
        left = np.where(np.isnan(values), node["default_left"], values < node["threshold"])
        if node["categories"]:
            left = np.where(np.isnan(values), left, ~np.isin(values, node["categories"]))
        members[node["left"]] = members[node["node"]] & left
        members[node["right"]] = members[node["node"]] & ~left
    return members


def each_tree(X, log):
    """Yield a tree's coordinates, nodes, each node's rows, and the pairs that it was fitted to."""
    for event in log.events("tree"):
        where = {"iteration": event.iteration, "tree": event.tree}
        halves = [log.array(k, iteration=event.iteration) for k in ("gradient", "hessian")]
        pairs = np.stack(halves, axis=-1).astype(np.float64)
        if event.array["grad"].ndim == 1:
            pairs = pairs[:, [event.tree]]
        pairs *= log.array("sample", **where)[:, None, None]
        yield where, event.array, rows_of_nodes(X, event.array), pairs


def test_input_event_holds_the_table(run):
    _, X, data, _, log = run
    seen = log.array("input")
    if data.is_sparse:
        assert (seen != as_sparse(X)).nnz == 0
    else:
        np.testing.assert_array_equal(seen, X)


def test_every_histogram_equals_a_recount(run):
    _, X, _, _, log = run
    sketch, n_checked = log.array("quantile_sketch"), 0
    for where, _, members, pairs in each_tree(X, log):
        for event in log.events("histogram", **where):
            expected = np.zeros_like(event.array)
            for feature, values in enumerate(X.T):
                own = np.flatnonzero(sketch[:, 0] == feature)
                rows = members[event.node] & ~np.isnan(values)
                bins = np.searchsorted(sketch[own, 1], values[rows], side="right")
                np.add.at(expected, own[bins], pairs[rows])
            # Fixed point keeps 2^-50 of the largest term, and float64 sums about as much.
            np.testing.assert_allclose(event.array, expected, rtol=0, atol=1e-10)
            n_checked += 1
    assert n_checked > 10


def test_nodes_hold_the_sums_of_their_rows_and_children_add_up(run):
    _, X, _, _, log = run
    for where, nodes, members, pairs in each_tree(X, log):
        for node in nodes:
            rows = members[node["node"]]
            sums = np.stack([node["grad"], node["hess"]], axis=-1).reshape(-1, 2)
            np.testing.assert_allclose(sums, pairs[rows].sum(axis=0), rtol=0, atol=1e-10)
            assert node["n_rows"] == np.sum(rows & log.array("sample", **where))
            if node["left"] < 0:
                assert (log.array("position", **where)[rows] == node["node"]).all()
                continue
            missing = pairs[rows & np.isnan(X[:, node["feature"]])].sum(axis=0)
            np.testing.assert_allclose(node["missing_hess"], missing[:, 1], rtol=0, atol=1e-10)
            for field in ("grad", "hess", "n_rows"):
                children = nodes[node["left"]][field] + nodes[node["right"]][field]
                np.testing.assert_array_equal(children, node[field])


def brute_force_gains(X, pairs, sketch, params):
    """Return each feature's best gain, in float64, over every cut and both missing directions."""

    def score(sums):
        pull = np.maximum(np.abs(sums[..., 0]) - params.get("alpha", 0), 0)
        return pull**2 / (sums[..., 1] + params.get("lambda", 1))

    best, total = np.full(X.shape[1], -np.inf), pairs.sum(0)
    min_hess = params.get("min_child_weight", 1)
    for feature, cut in sketch[:, :2]:
        values = X[:, int(feature)]
        for goes_left in (values < cut, (values < cut) | np.isnan(values)):
            sides = np.array([pairs[goes_left].sum(0), pairs[~goes_left].sum(0)])
            is_heavy = sides[..., 1] >= min_hess
            if pairs.shape[1] > 1 or is_heavy.all():
                gain = (score(sides) * is_heavy).sum() - (
                    score(total) * (total[:, 1] >= min_hess)
                ).sum()
                best[int(feature)] = max(best[int(feature)], gain)
    return best, score(total).sum()


def test_the_chosen_split_is_the_best_of_a_brute_force_search(run):
    params, X, _, _, log = run
    where, nodes, members, pairs = list(each_tree(X, log))[-1]
    for event in log.events("split_candidates", **where):
        rows, node, found = members[event.node], nodes[event.node], event.array
        best, score = brute_force_gains(X[rows], pairs[rows], log.array("quantile_sketch"), params)
        close = {"rtol": 1e-5, "atol": 1e-5 * max(score, 1)}  # Gains are float32 differences.
        gains = best > 1e-3
        np.testing.assert_allclose(found["gain"][gains], best[gains], **close)
        assert set(found["rejected_by"][gains]) <= {"", "gamma"}
        if node["left"] >= 0:
            np.testing.assert_allclose(node["gain"], best.max(), **close)
            assert found[node["feature"]]["gain"] == node["gain"]
        elif node["stop_reason"] != "max_leaves":
            assert best.max() < max(params.get("gamma", 0), 1e-3)


def test_the_cached_margin_equals_a_fresh_prediction(run):
    _, X, data, booster, log = run
    fresh = gb.Booster(model_file=booster.save_raw("json"))
    margin = fresh.inplace_predict(X, predict_type="margin", iteration_range=(0, 1))
    np.testing.assert_array_equal(log.array("prediction", iteration=1), margin.reshape(len(X), -1))
    np.testing.assert_array_equal(log.array("output", iteration=1), fresh.predict(data))


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
def test_categorical_splits_route_the_rows_that_they_counted(container):
    X, y = mixed_table()
    _, log = watch({"max_depth": 5}, gb.DMatrix(container(X), y, **CATEGORICAL))
    used = set()
    for _, nodes, members, pairs in each_tree(X, log):
        used |= {node["feature"] for node in nodes if node["categories"] and node["left"] >= 0}
        for node in nodes:
            assert node["grad"] == pytest.approx(
                pairs[members[node["node"]], 0, 0].sum(), abs=1e-10
            )
    assert used == {1, 4}
