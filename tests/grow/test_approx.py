"""`approx` grows each tree as `hist` would on the exact quantiles of that tree's hessians."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import glassboost as gb
from glassboost.data import paging, selection
from glassboost.data.tree_cuts import recutter
from glassboost.foundation.params import resolve
from glassboost.grow.cpu import sparse_blocks
from glassboost.model.files import dumps
from glassboost.training.trainer import Trainer
from tests.data import naive
from tests.datasets import real_set
from tests.parity import SPLIT_KEYS, trees_of
from tests.watching import CATEGORICAL, as_sparse, mixed_table, watch
from tests.workers import on_workers

APPROX = {"tree_method": "approx", "max_bin": 16}
LOGISTIC = APPROX | {"objective": "binary:logistic"}
CLASSES = APPROX | {"objective": "multi:softprob", "num_class": 3}
SETTINGS = {
    "logistic": LOGISTIC,
    "classes": CLASSES,
    "forest": CLASSES | {"subsample": 0.6, "num_parallel_tree": 2},
    "few rows": LOGISTIC | {"subsample": 0.01, "min_child_weight": 0},
    "lossguide": LOGISTIC | {"grow_policy": "lossguide", "max_leaves": 9, "colsample_bytree": 0.8},
    "constrained": LOGISTIC
    | {"monotone_constraints": (1, 0, -1), "interaction_constraints": [[0, 2], [1, 4]]},
    "wide codes": LOGISTIC | {"max_bin": 300},
}


def rows_for(params, n_rows=900):
    X, y = mixed_table(n_rows)
    weight = np.random.default_rng(1).random(n_rows) + 0.5
    weight[::11] = 0
    label = np.digitize(y, [0.5, 2]) if "num_class" in params else y > 1
    return {"data": X, "label": label, "weight": weight}


def matrix(params, container=np.asarray, **options):
    rows = rows_for(params)
    return gb.DMatrix(**rows | {"data": container(rows["data"])}, **CATEGORICAL, **options)


def trees(params, data, rounds=3, **options):
    return trees_of(gb.train(params, data, rounds, **options))


def assert_cuts_are_quantiles(sketch, X, weight, max_bin, features):
    for feature in features:
        cuts = sketch[sketch[:, 0] == feature, 1]
        assert cuts[:-1].tolist() == naive.inner_cuts(X[:, feature], weight, max_bin)


@pytest.mark.parametrize("setting", SETTINGS)
def test_each_trees_cuts_are_the_quantiles_of_its_fitted_rows_hessians(setting):
    params = SETTINGS[setting]
    rows = rows_for(params)
    X, (_, log) = rows["data"], watch(params, matrix(params), 3)

    grown = log.events("tree")
    assert len(log.events("quantile_sketch")) == 1 + len(grown)
    for event in grown:
        where = {"iteration": event.iteration, "tree": event.tree}
        output = event.tree // params.get("num_parallel_tree", 1)
        hessian = log.array("hessian", iteration=event.iteration)[:, output].astype(float)
        weight = np.where(log.array("sample", **where), hessian, 1e-60) * (rows["weight"] > 0)
        sketch = log.array("quantile_sketch", **where)
        assert_cuts_are_quantiles(sketch, X, weight, params["max_bin"], (0, 2, 3))
        cuts, shares = sketch[sketch[:, 0] == 0, 1:].T
        assert_allclose(shares, (X[:, 0] < cuts[:, None]) @ weight / weight.sum(), atol=1e-9)


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
@pytest.mark.parametrize("setting", SETTINGS)
def test_each_tree_is_that_of_hist_on_its_cuts(setting, container):
    params = SETTINGS[setting]
    booster, log = watch(params, matrix(params, container), 3, "quantile_sketch")
    own = matrix(params).cuts(params["max_bin"], 1)
    indptr, values = own.to_xgboost()
    is_cut = np.ones(len(values), bool)
    is_cut[indptr[:-1][~own.is_categorical]] = False

    for index, event in enumerate(log[1:]):
        values[is_cut] = event.array[:, 1]
        data, start = matrix(params, container, cuts=(indptr, values)), None
        if event.iteration:
            start = booster[: event.iteration]
        expected = trees(params | {"tree_method": "hist"}, data, 1, xgb_model=start)
        assert trees_of(booster)[index] == expected[index]


@pytest.mark.parametrize("max_bin", [2, 3, 7, 40])
@pytest.mark.parametrize("spread", [0.1, 1.5, 4])
def test_any_hessians_give_the_rules_cuts_in_awkward_columns(spread, max_bin):
    X, rng = naive.awkward_table(300), np.random.default_rng(0)
    # Whole numbers stay exact in fixed point. A negative hessian counts by its size.
    hessians = np.ceil(1000 * rng.lognormal(0, spread, (4, 300))).astype(np.float32)
    hessians *= rng.choice(np.float32([1, 1, 1, -1, 0]), hessians.shape)
    turns = iter(hessians)

    def objective(*_):
        return np.nan_to_num(X[:, 0]), next(turns)

    params = APPROX | {"max_bin": max_bin}
    _, log = watch(params, gb.DMatrix(X, np.zeros(300)), 4, "quantile_sketch", obj=objective)

    for event, hessian in zip(log[1:], hessians, strict=True):
        weight = np.array([Fraction(abs(h)) or Fraction(1, 10**60) for h in hessian.tolist()])
        assert_cuts_are_quantiles(event.array, X, weight, max_bin, range(X.shape[1]))


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
def test_a_constant_hessian_gives_the_trees_of_hist_even_with_sampling(objective):
    params = APPROX | {"objective": objective, "subsample": 0.5}
    data = matrix(params)
    assert trees(params, data) == trees(params | {"tree_method": "hist"}, data)


def test_a_weight_counts_once_as_copies_of_its_row_do():
    rows, counts = rows_for(LOGISTIC), np.random.default_rng(0).choice([0, 1, 2, 4], 900)
    weighted = gb.DMatrix(rows["data"], rows["label"], weight=counts)
    copied = gb.DMatrix(rows["data"].repeat(counts, axis=0), rows["label"].repeat(counts))
    assert trees(LOGISTIC, weighted) == trees(LOGISTIC, copied)


def test_a_ranking_takes_its_cuts_under_hessians_that_hold_the_query_weights():
    X, y = mixed_table(600)
    weight = np.linspace(0, 3, 30)
    data = gb.DMatrix(X, np.digitize(y, [0.5, 2]), qid=np.arange(600) // 20, weight=weight)

    _, log = watch(APPROX | {"objective": "rank:ndcg"}, data, 2)

    hessian = np.maximum(log.array("hessian", iteration=1)[:, 0].astype(float), 1e-60)
    sketch = log.array("quantile_sketch", iteration=1)
    assert_cuts_are_quantiles(sketch, X, hessian * (weight.repeat(20) > 0), 16, (0, 2, 3))


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix, gb.ExtMemQuantileDMatrix])
def test_batches_and_pages_change_nothing(kind, container, monkeypatch, tmp_path):
    params = SETTINGS["forest"]
    expected, rows = trees(params, matrix(params, container)), rows_for(params)
    monkeypatch.setattr(paging, "PAGE_BYTES", 3000)
    monkeypatch.setattr(recutter, "STRIP_CELLS", 500)
    batches = [
        batch | {"data": container(batch["data"]), "feature_types": CATEGORICAL["feature_types"]}
        for batch in naive.in_batches(170, **rows)
    ]
    options = {} if kind is gb.DMatrix else {"max_bin": 16}
    iterator = naive.Batches(batches, cache_prefix=str(tmp_path / "pages"))

    data = kind(iterator, enable_categorical=True, **options)

    assert data.out_of_core == (kind is not gb.DMatrix)
    assert trees(params, data) == expected


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
@pytest.mark.parametrize("way", ["sorted columns", "gathered values", "counts"])
def test_workers_find_the_cuts_of_one_process_in_each_of_their_ways(way, container, monkeypatch):
    params = SETTINGS["forest"]
    rows, shares = rows_for(params), [slice(0, 300), slice(0, 0), slice(300, 900)]

    def grow(share, **options):
        own = {name: values[share] for name, values in rows.items()}
        data = gb.DMatrix(**own | {"data": container(own["data"])}, **CATEGORICAL)
        trainer = Trainer(resolve(params, data.schema), data, max_bin=16, **options)
        for _ in range(2):
            trainer.boost()
        return dumps(trainer.model, "json")

    expected = grow(slice(None))
    if way != "sorted columns":
        monkeypatch.setattr(recutter, "MOST_SHARED_ROWS", 0)
    if way == "counts":
        monkeypatch.setattr(selection, "COUNTER_BUDGET", 1000)
    assert set(on_workers(3, lambda peers: grow(shares[peers.rank], collective=peers))) == {
        expected
    }


def test_sparse_rows_in_blocks_follow_the_cuts(monkeypatch):
    X = sparse.random_array((500, 60), density=0.3, format="csr", dtype=np.float32, rng=0)
    data = gb.DMatrix(X, X @ np.linspace(-1, 1, 60) > 0)
    expected = trees(LOGISTIC, data)
    monkeypatch.setattr(sparse_blocks, "_BLOCK_SLOTS", 100)
    assert sparse_blocks.sparse_blocks(data.binned(16, 1), 1)
    assert trees(LOGISTIC, data) == expected


@pytest.mark.parametrize("max_bin", [300, 66_000])
def test_bins_of_any_width_follow_the_cuts(max_bin):
    X = np.random.default_rng(0).standard_normal((70_000, 2)).astype(np.float32)
    y, params = X[:, 0] > X[:, 1] ** 2, LOGISTIC | {"max_bin": max_bin, "max_depth": 2}
    assert trees(params, gb.DMatrix(X, y)) == trees(params, gb.DMatrix(as_sparse(X), y))


def test_columns_of_few_values_beside_the_recut_ones_give_the_sparse_paths_trees():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((6000, 2)), rng.integers(0, 3, (6000, 8))])
    y = X[:, 0] + X[:, 2] * X[:, 1] > X[:, 5]
    assert trees(LOGISTIC, gb.DMatrix(X, y)) == trees(LOGISTIC, gb.DMatrix(as_sparse(X), y))


def test_the_matrix_reports_the_last_trees_cuts_and_keeps_its_own_for_hist():
    data, hist = matrix(LOGISTIC), LOGISTIC | {"tree_method": "hist"}
    expected, own = trees(hist, data), data.get_quantile_cut()

    _, log = watch(LOGISTIC, data, 3, "quantile_sketch")

    indptr, values = data.get_quantile_cut()
    assert_array_equal(indptr, own[0])
    assert_array_equal(values[1:17], log[-1].array[:16, 1])
    assert (values != own[1]).any()
    assert trees(hist, data) == expected
    naive.assert_same_cuts(data.get_quantile_cut(), own)


def test_a_run_resumes_and_switches_methods_as_separate_runs_do():
    params, methods = SETTINGS["forest"], ["approx", "approx", "hist", "approx"]
    data, resumed = matrix(params), None
    booster = gb.Booster(params, [data])
    for iteration, method in enumerate(methods):
        booster.set_param("tree_method", method)
        booster.update(data, iteration)
        step = gb.train(params | {"tree_method": method}, matrix(params), 1, xgb_model=resumed)
        resumed = gb.Booster(model_file=step.save_raw())

    assert trees_of(booster) == trees_of(resumed)
    assert trees_of(booster)[:12] == trees(params, data, 2)
    assert trees_of(booster)[12:] != trees(params, data, 4)[12:]


def test_the_method_survives_a_configuration_of_either_library_and_a_pickle():
    rows = rows_for(LOGISTIC)
    ours, theirs = (lib.train(LOGISTIC, lib.DMatrix(**rows), 1) for lib in (gb, xgb))
    expected, data = trees(LOGISTIC, gb.DMatrix(**rows)), gb.DMatrix(**rows)

    boosters = [pickle.loads(pickle.dumps(ours))]
    for config in (ours.save_config(), theirs.save_config()):
        boosters.append(gb.Booster(model_file=ours.save_raw()))
        boosters[-1].load_config(config)
    for booster in boosters:
        booster.update(data, 1)
        assert trees_of(booster) == expected[:2]

    def method(booster):
        section = json.loads(booster.save_config())["learner"]["gradient_booster"]
        return section["gbtree_train_param"]["tree_method"], section["updater"][0]["name"]

    loaded = xgb.Booster(model_file=ours.save_raw())
    loaded.load_config(ours.save_config())
    assert method(ours) == method(theirs) == method(loaded) == ("approx", "grow_histmaker")


@pytest.mark.filterwarnings("ignore:.*`updater`")
def test_the_updater_and_a_quantile_matrixs_max_bin_name_the_same_training():
    rows, plain = rows_for(LOGISTIC), {"objective": "binary:logistic"}
    expected = trees(LOGISTIC, gb.DMatrix(**rows))
    by_updater = plain | {"updater": "grow_histmaker", "max_bin": 16}
    assert trees(by_updater, gb.DMatrix(**rows)) == expected
    by_matrix = gb.QuantileDMatrix(**rows, max_bin=16)
    assert trees(plain | {"tree_method": "approx"}, by_matrix) == expected
    estimator = gb.XGBClassifier(n_estimators=3, **APPROX)
    estimator.fit(rows["data"], rows["label"], sample_weight=rows["weight"])
    assert trees_of(estimator.get_booster()) == expected


def test_vector_leaves_and_given_cuts_are_refused_by_name():
    X, y = mixed_table()
    with pytest.raises(gb.GlassboostError, match="Only the hist tree method"):
        gb.train(APPROX | {"multi_strategy": "multi_output_tree"}, gb.DMatrix(X, np.c_[y, y]))
    own = gb.QuantileDMatrix(X, y, max_bin=16)
    for data in (gb.DMatrix(X, y, cuts=own.get_quantile_cut()), gb.QuantileDMatrix(X, y, ref=own)):
        with pytest.raises(gb.GlassboostError, match="`cuts=` or `ref=`"):
            gb.train(APPROX, data)


def test_weights_that_leave_too_few_values_for_the_bins_are_refused():
    data = matrix(LOGISTIC)
    booster = gb.Booster(LOGISTIC | {"tree_method": "hist"}, [data])
    booster.update(data, 0)
    data.set_weight(np.arange(900) < 9)
    booster.set_param("tree_method", "approx")
    with pytest.raises(gb.GlassboostError, match="weights have changed"):
        booster.update(data, 1)


def assert_same_trees(ours, theirs):
    for mine, other in zip(trees_of(ours), trees_of(theirs), strict=True):
        for key in SPLIT_KEYS:  # Leaves differ by float32's rounding of the sums.
            assert_allclose(mine[key], other[key], rtol=1e-4, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("name", ["agaricus", "letter"])
def test_with_few_distinct_values_the_predictions_are_xgboosts(name):
    X, y, params, extra = real_set(name)
    params = params | {"tree_method": "approx", "max_depth": 3, "nthread": 1}
    ours, theirs = (
        lib.train(params, data := lib.DMatrix(X, y, **extra), 3).predict(data) for lib in (gb, xgb)
    )
    assert_allclose(ours, theirs, atol=1e-5)


def test_without_ties_or_heavy_rows_the_trees_are_xgboosts():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3001, 4)).astype(np.float32)
    y, margin = X[:, 0] + X[:, 1] * X[:, 2] > rng.standard_normal(3001), rng.normal(0, 0.5, 3001)
    params = LOGISTIC | {"max_depth": 3, "max_bin": 64, "nthread": 1}
    assert_same_trees(
        *(lib.train(params, lib.DMatrix(X, y, base_margin=margin), 5) for lib in (gb, xgb))
    )


@pytest.mark.parametrize("name", ["higgs", "adult", "car_insurance", "insteval_rank", "flchain"])
def test_the_training_loss_is_as_good_as_xgboosts(name):
    X, y, params, extra = real_set(name)
    params = params | {"tree_method": "approx", "max_bin": 32, "max_depth": 4, "nthread": 1}
    ours, theirs = (
        float(lib.train(params, data := lib.DMatrix(X, y, **extra), 8).eval(data).split(":")[-1])
        for lib in (gb, xgb)
    )
    gain = ours / theirs - 1 if "rank" in params["objective"] else theirs / ours - 1
    assert -0.01 < gain < 0.03  # Other cuts move it by about this much.
