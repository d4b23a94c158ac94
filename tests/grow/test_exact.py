"""`tree_method="exact"` grows XGBoost's trees, and its events tell the truth about them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost as xgb

import glassboost as gb
from glassboost.analysis.diff.search_space import SearchSpace
from glassboost.analysis.view import RunView
from glassboost.foundation.params import resolve
from glassboost.grow.exact import backend
from glassboost.model.files import dumps
from glassboost.training.trainer import Trainer
from tests.datasets import real_set
from tests.parity import trees_of
from tests.watching import CATEGORICAL, as_sparse, mixed_table, watch
from tests.workers import on_workers

EXACT = {"tree_method": "exact"}


def coded(X, y, extra):
    if isinstance(X, pd.DataFrame):
        X = X.apply(lambda c: c.cat.codes.where(c.notna()) if c.dtype == "category" else c)
    return X[:12_000], y[:12_000], {}


def dummies(X, y, extra):
    return pd.get_dummies(X[:12_000]).to_numpy(np.float32), y[:12_000], {}


def holes(X, y, extra):
    """Each column lacks another share of its values, so some lack more than they repeat."""
    X, y, _ = coded(X, y, extra)
    shares = np.linspace(0, 0.7, X.shape[1])
    return np.where(np.random.default_rng(0).random(X.shape) < shares, np.nan, X), y, {}


def sparse(X, y, extra):
    X, y, _ = dummies(X, y, extra)
    return scipy.sparse.csr_array(np.nan_to_num(X)), y, {}


def weighted(X, y, extra):
    X, y, _ = holes(X, y, extra)
    return X, y, {"weight": np.random.default_rng(0).integers(1, 5, len(y)) / 2}


def as_is(X, y, extra):
    return X, y, extra


CASES = {
    "higgs": ("higgs", coded, {}),
    "california": ("california_housing", coded, {}),
    "adult": ("adult", coded, {}),
    "indicators": ("adult", dummies, {}),
    "sparse": ("adult", sparse, {}),
    "agaricus": ("agaricus", as_is, {"max_depth": 3}),
    "classes": ("letter", coded, {"max_depth": 4}),
    "missing": ("adult", holes, {}),
    "missing left": ("adult", holes, {"default_direction": "left"}),
    "missing right": ("adult", holes, {"default_direction": "right"}),
    "none missing, right": ("higgs", coded, {"default_direction": "right"}),
    "opt_dense_col": ("higgs", holes, {"opt_dense_col": 0.6}),
    "weights": ("adult", weighted, {}),
    "gamma": ("higgs", coded, {"gamma": 12}),
    "no pruning": ("higgs", coded, {"gamma": 12, "updater": "grow_colmaker"}),
    "regularised": ("higgs", holes, {"lambda": 5, "alpha": 2, "min_child_weight": 9}),
    "max_delta_step": ("higgs", coded, {"max_delta_step": 0.4, "eta": 0.7}),
    "monotone": ("california_housing", holes, {"monotone_constraints": "(0,-1,1,0,0,-1,0,1)"}),
    "interactions": ("higgs", coded, {"interaction_constraints": "[[25,27,0],[25,26,5],[3,9]]"}),
    "forest": ("higgs", coded, {"num_parallel_tree": 2, "max_depth": 4}),
    "multi-target": ("tecator", as_is, {"max_depth": 2, "min_child_weight": 10}),
    "ranking": ("insteval_rank", as_is, {}),
}


def difference(mine, other, node=0, their_node=0):
    """Return the gains of the first splits that differ. Pruning leaves XGBoost's ids unused."""
    sides = (mine, node), (other, their_node)

    def both(key):
        return [np.float32(tree[key][at]) for tree, at in sides]

    for key in ("sum_hessian", "base_weights"):
        size = np.abs(other["base_weights"]).max()
        np.testing.assert_allclose(*both(key), rtol=1e-5, atol=1e-6 * size)
    lefts = [tree["left_children"][at] for tree, at in sides]
    if max(lefts) < 0:
        np.testing.assert_allclose(*both("split_conditions"), rtol=1e-5, atol=1e-6 * size)
        return None
    keys = ("split_indices", "split_conditions", "default_left")
    if min(lefts) < 0 or any(a != b for a, b in map(both, keys)):
        return (*both("loss_changes"), both("base_weights")[1] ** 2 * (both("sum_hessian")[1] + 1))
    return difference(mine, other, *lefts) or difference(mine, other, lefts[0] + 1, lefts[1] + 1)


@pytest.mark.filterwarnings("ignore:.*manually specified")
@pytest.mark.parametrize("case", CASES)
def test_each_round_grows_xgboosts_trees_but_for_near_ties(case):
    name, prepare, changes = CASES[case]
    X, y, params, extra = real_set(name)
    X, y, extra = prepare(X, y, extra)
    params, rounds = params | EXACT | changes, 2 if case == "classes" else 6
    theirs = xgb.train(params | {"nthread": 2}, xgb.DMatrix(X, y, **extra), rounds)
    data, found = gb.DMatrix(X, y, **extra), []

    for done in range(rounds):
        start = gb.Booster(model_file=theirs[:done].save_raw("json")) if done else None
        ours = gb.train(params, data, 1, xgb_model=start)
        pairs = zip(trees_of(ours[done:]), trees_of(theirs[done : done + 1]), strict=True)
        found += [difference(mine, other) for mine, other in pairs]

    ties = list(filter(None, found))
    for mine, other, score in ties:  # A gain's error grows with the scores that it is taken from.
        assert abs(mine - other) <= 1e-6 * max(other + score, 1)
    assert len(ties) <= len(found) / 5
    loaded = xgb.Booster(model_file=ours.save_raw())
    np.testing.assert_allclose(
        loaded.predict(xgb.DMatrix(X), output_margin=True),
        ours.predict(data, output_margin=True),
        rtol=1e-5,
        atol=1e-5,
    )


def table(n_rows=1500, container=np.asarray):
    """`mixed_table`, with an indicator column and one that is mostly 0 and sometimes missing."""
    X, y = mixed_table(n_rows)
    X = np.column_stack([X, X[:, 0] > 0.3, np.where(X[:, 1] > 0, 0, X[:, 2])]).astype(np.float32)
    return gb.DMatrix(container(X), y), X, y


SETTINGS = {
    "plain": {},
    "pruned": {"gamma": 15},
    "sampled": {"subsample": 0.6, "colsample_bytree": 0.9, "colsample_bylevel": 0.7, "gamma": 3},
    "deep": {"max_depth": 14, "min_child_weight": 0},
    "refitted": {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7], "gamma": 1},
    "dart": {"rate_drop": 0.5, "num_parallel_tree": 2},
}


def trees(params, data, callbacks=None):
    model = gb.train(EXACT | params, data, 3, callbacks=callbacks).model
    return dumps(replace(model, attributes={}), "json")


@pytest.mark.parametrize("setting", SETTINGS)
def test_threads_sparsity_batches_and_watching_change_nothing(setting, monkeypatch):
    params, dense, thin = SETTINGS[setting], table(20_000)[0], table(20_000, as_sparse)[0]
    expected = trees(params | {"nthread": 1}, dense)
    assert trees(params | {"nthread": 7}, dense) == expected
    assert trees(params | {"nthread": 2}, thin) == expected
    for keywords in (["tree"], ["split_candidates"]):
        assert trees(params, dense, [gb.Observer(lambda event: None, keywords)]) == expected
    monkeypatch.setattr(backend, "_MOST_NODES", 6)
    assert trees(params, dense) == expected


def test_row_order_and_max_bin_change_nothing():
    data, X, y = table()
    order = np.random.default_rng(0).permutation(len(y))
    assert trees({"max_bin": 4}, gb.DMatrix(X[order], y[order])) == trees({}, data)


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
@pytest.mark.parametrize("setting", ["plain", "pruned", "sampled"])
def test_events_describe_the_pruned_tree(setting, container):
    data, X, _ = table(container=container)
    params = EXACT | SETTINGS[setting] | {"max_bin": 8}
    booster, log = watch(params, data, 1)
    _, quietly = watch(params, data, 1, ["tree", "best_candidates"])
    nodes, leaf = log.array("tree"), booster.predict(data, pred_leaf=True).ravel()
    pairs = np.column_stack([log.array("gradient"), log.array("hessian")])
    starts, cuts = data.get_quantile_cut()

    np.testing.assert_array_equal(log.array("position"), leaf)
    for keyword in ("tree", "best_candidates"):
        assert log.array(keyword).tolist() == quietly.array(keyword).tolist()
    inside = {}
    for node in nodes[::-1]:
        children = [inside[child] for child in node[["left", "right"]].tolist() if child >= 0]
        inside[node["node"]] = np.any(children or [leaf == node["node"]], axis=0)
    assert {event.node for event in log.events("histogram")} == {
        *np.flatnonzero(nodes["depth"] < 6)
    }
    for event in log.events("histogram"):
        rows, node = inside[event.node] & log.array("sample"), nodes[event.node]
        bins = cuts[1 : starts[1]].searchsorted(X[rows, 0], "right")
        expected = [np.bincount(bins, pairs[rows, half], 8) for half in range(2)]
        np.testing.assert_allclose(event.array[:8, 0].T, expected, atol=1e-6)
        assert node["n_rows"] == rows.sum()
        if node["feature"] >= 0:
            best = log.array("split_candidates", node=event.node)[node["feature"]]
            assert best[["threshold", "gain"]].tolist() == node[["threshold", "gain"]].tolist()
            assert best["rejected_by"] == node["stop_reason"]
    assert ("gamma" in nodes["stop_reason"]) == ("gamma" in params)


def test_a_weak_split_stays_if_strong_ones_follow():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))[1:]
    data, params = gb.DMatrix(X, X[:, 0] ^ X[:, 1]), {"gamma": 1, "max_depth": 2}
    assert gb.train(params | EXACT, data, 1).model.trees[0].n_nodes == 7
    assert gb.train(params, data, 1).model.trees[0].n_nodes == 1


LARGEST = np.finfo(np.float32).max


@pytest.mark.parametrize("direction", ["learn", "left", "right"])
@pytest.mark.parametrize(
    "values",
    [[1, np.nextafter(np.float32(1), 2)], [0, 1e-45], [3e38, LARGEST], [-LARGEST, -3e38]],
    ids=str,
)
def test_thresholds_part_neighbouring_and_extreme_values_and_missing_ones(values, direction):
    X = np.array([*values, np.nan], np.float32).repeat(5)[:, None]
    params = EXACT | {"eta": 1, "lambda": 0, "default_direction": direction}
    for y in (np.repeat([0, 1, 9], 5), np.repeat([0, 9, 1], 5)):
        booster = gb.train(params, gb.DMatrix(X, y), 1)
        loaded = gb.Booster(model_file=booster.save_raw("json"))
        np.testing.assert_allclose(loaded.inplace_predict(X), y, atol=1e-6)


def test_rows_with_a_negative_hessian_are_left_out_as_in_xgboost():
    data, X, y = table()

    def objective(margin, _):
        return margin - y, np.where(np.arange(len(y)) % 5, 1.0, -1.0)

    params = EXACT | {"base_score": 0, "max_depth": 3}
    theirs = xgb.train(params, xgb.DMatrix(X), 2, obj=objective).inplace_predict(X)
    np.testing.assert_allclose(gb.train(params, data, 2, obj=objective).predict(data), theirs, 1e-5)


@pytest.mark.parametrize(
    ("params", "matrix", "cause"),
    [
        ({"max_depth": 0}, {}, "unlimited depth"),
        ({"colsample_bynode": 0.9}, {}, "column sample by node"),
        ({}, CATEGORICAL, "categorical features, such as 'f1'"),
        ({"multi_strategy": "multi_output_tree"}, {}, "vector leaves"),
    ],
)
def test_what_xgboost_refuses_is_refused_by_name(params, matrix, cause):
    X, y = mixed_table()
    with pytest.raises(gb.GlassboostError, match=cause):
        gb.train(EXACT | params, gb.DMatrix(X, np.column_stack([y, -y]), **matrix), 1)


def test_workers_are_refused():
    def refusal(collective):
        with pytest.raises(gb.GlassboostError, match="distributed training") as caught:
            Trainer(resolve(EXACT), table()[0], collective=collective)
        return caught

    assert all(on_workers(2, refusal))


@pytest.mark.parametrize(
    ("params", "named"),
    [(EXACT | {"max_leaves": 4}, "max_leaves"), ({"default_direction": "left"}, "default_dir")],
)
def test_a_parameter_that_the_method_does_not_read_is_named(params, named):
    with pytest.warns(gb.GlassboostWarning, match=named):
        gb.train(params, table()[0], 1)


def test_each_library_reads_the_others_config():
    (data, X, y), params = table(), EXACT | {"default_direction": "right", "opt_dense_col": 0.5}
    ours, theirs = gb.train(params, data, 1), xgb.train(params, xgb.DMatrix(X, y), 1)
    expected = gb.train(params, data, 2).predict(data)
    for library, given, rows in ((gb, theirs, data), (xgb, ours, xgb.DMatrix(X, y))):
        booster = library.Booster(model_file=given.save_raw())
        booster.load_config(given.save_config())
        booster.update(rows, 1)
        np.testing.assert_allclose(booster.predict(rows), expected, atol=1e-5)


def traced(folder, params, data, level="summary"):
    gb.train(params, data, 4, callbacks=[gb.Recorder(folder, level=level)], verbose_eval=False)
    return gb.open_trace(folder, data=data)


def test_a_summary_trace_recomputes_what_a_full_one_stores(tmp_path):
    data, params = table()[0], EXACT | SETTINGS["sampled"]
    full, summary = (traced(tmp_path / each, params, data, each) for each in ("full", "summary"))
    for keyword, *place in [("histogram", 2, 0, 3), ("position", 3, 0), ("gradient", 2)]:
        np.testing.assert_array_equal(summary.get(keyword, *place), full.get(keyword, *place))
    candidates = [run.get("split_candidates", 2, 0, 4).tolist() for run in (full, summary)]
    assert candidates[0] == candidates[1]


@pytest.mark.parametrize("level", ["summary", "private"])
@pytest.mark.parametrize(
    ("change", "stage"),
    [
        ({"max_bin": 8, "nthread": 1}, None),
        ({"tree_method": "hist"}, "cuts"),
        ({"tree_method": "approx"}, "cuts"),
        ({"gamma": 30}, "split"),
        ({"default_direction": "left"}, "split"),
        ({"eta": 0.1}, "leaf"),
    ],
    ids=str,
)
def test_diff_places_a_change_and_names_it(change, stage, level, tmp_path):
    data = table()[0]
    a, b = (traced(tmp_path / n, EXACT | p, data, level) for n, p in (("a", {}), ("b", change)))
    first = gb.diff(a, b).first
    assert (first and (first.stage, first.parameters)) == (stage and (stage, tuple(change)))


def test_diff_finds_no_difference_from_xgboosts_own_model(tmp_path):
    data, X, y = table()
    params = EXACT | {"gamma": 5, "max_depth": 3}
    gb.replay(xgb.train(params, xgb.DMatrix(X, y), 4), data, tmp_path / "theirs")
    assert gb.diff(traced(tmp_path / "ours", params, data), tmp_path / "theirs").first is None


def test_diff_knows_that_a_midpoint_and_the_next_value_divide_rows_alike(tmp_path):
    data, X, _ = table()
    space = SearchSpace(RunView(traced(tmp_path, EXACT, data)))
    for threshold in (-1e-6, 0.5, 1.5, 4.0):
        assert space.share_below(1, threshold) == pytest.approx(np.mean(X[:, 1] < threshold))


def test_the_doctor_does_not_blame_bins_that_exact_never_used(tmp_path):
    data, params = table()[0], {"max_bin": 3}
    for method, is_blamed in (("hist", True), ("exact", False)):
        findings = gb.doctor(traced(tmp_path / method, params | {"tree_method": method}, data))
        assert ("coarse-bins" in [finding.code for finding in findings]) == is_blamed
