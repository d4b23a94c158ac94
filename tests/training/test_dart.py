import json
import pickle

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.training import leaf_cache
from glassboost.training.dart import next_drops
from tests.datasets import base_data, real_set
from tests.watching import CATEGORICAL, as_sparse, mixed_table

DART = {"booster": "dart", "rate_drop": 0.3}
CLASSES = {"objective": "multi:softprob", "num_class": 3}
SETTINGS = {
    "plain": DART,
    "on gbtree": {"one_drop": True, "skip_drop": 0.3, "normalize_type": "forest"},
    "forests": {**DART, **CLASSES, "num_parallel_tree": 2, "subsample": 0.7},
    "weighted": {**DART, "sample_type": "weighted", "one_drop": True},
    "quantiles": {**DART, "objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]},
    "approx": {**DART, "tree_method": "approx"},
    "large trees": {**DART, "max_depth": 10, "min_child_weight": 0, "reg_lambda": 0},
}


def matrix(params, rows=slice(600), container=np.asarray):
    X, y = mixed_table(900)
    y = np.digitize(y, [0.5, 2]) if "num_class" in params else y
    return gb.DMatrix(container(X[rows]), y[rows], **CATEGORICAL)


def weights_of(booster):
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    return np.float32(trees["weight_drop"])


def squared_error(margin, data):
    return margin - data.get_label(), np.ones_like(margin)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"rate_drop": 0.5, "skip_drop": 1},
        {"rate_drop": 1},
        {"rate_drop": 1, "normalize_type": "forest", "eta": 0.7},
        {"rate_drop": 1, "num_parallel_tree": 3},
        {"rate_drop": 1, "objective": "reg:absoluteerror"},
        {"rate_drop": 1, **CLASSES},
        {"rate_drop": 1, "tree_method": "exact"},
    ],
    ids=str,
)
def test_without_chance_the_model_is_xgboosts(params):
    X, y, _, extra = real_set("california_housing")
    X, y = X[::8].select_dtypes("number"), y[::8] / y.mean()
    y = np.digitize(y, [0.7, 1.2]) if "num_class" in params else y
    params = {"booster": "dart", "max_depth": 3, "nthread": 1, **params}
    their_data = xgb.DMatrix(X, y, **extra)
    theirs = xgb.train(params, their_data, 6)
    cuts = None if "tree_method" in params else their_data.get_quantile_cut()
    data = gb.DMatrix(X, y, cuts=cuts, **extra)
    ours = gb.train(params, data, 6)

    assert_array_equal(weights_of(ours), weights_of(theirs))
    assert_allclose(ours.predict(data), theirs.predict(their_data), rtol=1e-5)
    assert_allclose(
        ours.predict(data, pred_contribs=True),
        theirs.predict(their_data, pred_contribs=True),
        atol=1e-5,
    )


@pytest.mark.parametrize("name", ["adult", "california_housing"])
def test_with_chance_the_held_out_loss_is_xgboosts(name):
    X, y, params, extra = real_set(name)
    params = params | {"booster": "dart", "rate_drop": 0.15, "max_depth": 4, "nthread": 1}

    def losses(library):
        train, valid = (library.DMatrix(X[at::10], y[at::10], **extra) for at in (0, 1))
        boosters = (library.train(params | {"seed": seed}, train, 25) for seed in range(8))
        return [float(booster.eval(valid).split(":")[-1]) for booster in boosters]

    ours, theirs = losses(gb), losses(xgb)
    standard_error = np.sqrt((np.var(ours, ddof=1) + np.var(theirs, ddof=1)) / 8)
    assert abs(np.mean(ours) - np.mean(theirs)) < 3 * standard_error


@pytest.mark.parametrize("setting", SETTINGS)
def test_each_round_fits_the_kept_trees_and_reweights_as_its_event_says(setting):
    params, events = SETTINGS[setting], []
    data = matrix(params)
    booster = gb.train(params, data, 8, callbacks=[gb.Observer(events.append, "dropout")])

    weights = np.empty(0)
    for event in events:
        dropped, new = (event.array[event.array["is_dropped"] == flag] for flag in (True, False))
        k, rate = len(dropped), 0.3 / len(new)
        kept, added = (k / (k + rate), 1 / (k + rate)) if k else (1, 1)
        if k and params.get("normalize_type") == "forest":
            kept = added = 1 / (1 + rate)
        assert_allclose(dropped["old_weight"], weights[dropped["model_tree"]], rtol=1e-6)
        weights[dropped["model_tree"]] *= kept
        weights = np.append(weights, [added] * len(new))
        assert_allclose(event.array["weight"], weights[event.array["model_tree"]], rtol=1e-6)
    assert weights.min() < 1
    assert_allclose(weights_of(booster), weights, rtol=1e-6)


def test_gradients_are_taken_without_the_dropped_trees():
    data, events = matrix({}), []
    before = gb.train(DART, data, 9)
    observer = gb.Observer(events.append, ["gradient", "dropout"])
    gb.train({}, data, 1, xgb_model=before, callbacks=[observer])

    gradient, dropout = (event.array for event in events)
    dropped = dropout["model_tree"][dropout["is_dropped"]]
    leaves = before.predict(data, pred_leaf=True).astype(int)
    parts = [
        tree.weight * tree.value[leaves[:, at], 0] for at, tree in enumerate(before.model.trees)
    ]
    expected = before.model.base_score + np.delete(parts, dropped, axis=0).sum(axis=0)
    assert 0 < len(dropped) < 9
    assert_allclose(gradient[:, 0], expected - data.get_label(), atol=1e-5)
    assert_array_equal(before.predict(data, training=True) - data.get_label(), gradient[:, 0])
    assert_allclose(
        before.predict(data, training=True, iteration_range=(2, 7)),
        before.model.base_score + sum(parts[at] for at in range(2, 7) if at not in dropped),
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"rate_drop": 0.3}, [0.3] * 4),
        ({"rate_drop": 0.3, "skip_drop": 0.5}, [0.15] * 4),
        ({"rate_drop": 0.3, "sample_type": "weighted"}, [0.12, 0.24, 0.36, 0.48]),
        ({"one_drop": True}, [0.25] * 4),
        ({"one_drop": True, "sample_type": "weighted"}, [0.1, 0.2, 0.3, 0.4]),
        ({"one_drop": True, "rate_drop": 0.2}, [0.2 + 0.8**4 / 4] * 4),
    ],
    ids=str,
)
def test_trees_are_dropped_as_often_as_the_parameters_say(params, expected):
    model, n_seeds = gb.train({}, matrix({}), 4).model, 3000
    model.reweight({0: 0.25, 1: 0.5, 2: 0.75})
    drops = [next_drops(model, resolve(params | {"seed": seed})) for seed in range(n_seeds)]
    # Four standard errors.
    assert_allclose(np.bincount(np.concatenate(drops)) / n_seeds, expected, atol=2 / n_seeds**0.5)


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_resumed_run_equals_an_unbroken_one(setting):
    params = SETTINGS[setting]
    data = matrix(params)
    half, whole = gb.train(params, data, 5), gb.train(params, data, 11).save_raw()
    assert gb.train({}, data, 6, xgb_model=pickle.loads(pickle.dumps(half))).save_raw() == whole
    for form in ("json", "ubj"):
        resumed = gb.train(params, data, 6, xgb_model=half.save_raw(form))
        assert_array_equal(weights_of(resumed), weights_of(gb.Booster(model_file=whole)))
        assert resumed.save_raw() == whole


@pytest.mark.parametrize("budget", [leaf_cache.MAX_BYTES, 5000, 0])
@pytest.mark.parametrize("setting", SETTINGS)
def test_cached_margins_equal_a_fresh_prediction(setting, budget, monkeypatch):
    params = SETTINGS[setting]
    data, valid = matrix(params), matrix(params, slice(600, None), as_sparse)
    expected = gb.train(params, data, 12).save_raw()
    monkeypatch.setattr(leaf_cache, "MAX_BYTES", budget)
    booster = gb.Booster(params, [data])
    for iteration in range(12):
        booster.update(data, iteration)
        for rows in (data, valid)[: 1 + (iteration % 3 > 0)]:
            for training in (False, True):
                options = {"output_margin": True, "training": training}
                fresh = booster.copy().predict(rows, **options)
                assert_array_equal(booster.predict(rows, **options), fresh)
    assert booster.save_raw() == expected


def test_custom_gradients_give_the_built_in_objectives_model():
    params, data = DART | {"base_score": 1}, matrix({})
    expected = gb.train(params, data, 8).save_raw()
    assert gb.train(params, data, 8, obj=squared_error).save_raw() == expected
    booster = gb.Booster(params, [data])
    for iteration in range(8):
        margin = booster.predict(data, output_margin=True, training=True)
        booster.boost(data, iteration, *squared_error(margin, data))
    assert booster.save_raw() == expected


def test_gradients_of_the_whole_model_drop_nothing_as_in_xgboost():
    data = matrix({})
    booster = gb.train(DART | {"rate_drop": 1}, data, 1)
    with pytest.warns(gb.GlassboostWarning, match="training=True"):
        booster.boost(data, 1, *squared_error(booster.predict(data), data))
    assert weights_of(booster).tolist() == [1, 1]
    booster.update(data, 2, squared_error)
    assert weights_of(booster).max() < 1


def test_dropout_can_start_and_stop_between_rounds():
    data = matrix({})
    booster, resumed = gb.Booster({}, [data]), None
    for iteration, rate in enumerate([0, 0, 0.9, 0.5, 0, 0.5]):
        booster.set_param("rate_drop", rate)
        booster.update(data, iteration)
        resumed = gb.train({"rate_drop": rate}, data, 1, xgb_model=resumed)
    assert booster.save_raw() == resumed.save_raw()
    assert weights_of(booster).min() < 1


@pytest.mark.parametrize("save_best", [False, True])
@pytest.mark.parametrize("library", [gb, xgb], ids=["our callback", "XGBoost's"])
def test_early_stopping_returns_the_model_of_the_best_round(library, save_best):
    params, log = DART | {"eta": 0.9}, {}
    data, valid = matrix({}), matrix({}, slice(600, None))
    stop = library.callback.EarlyStopping(rounds=4, save_best=save_best)
    best = gb.train(
        params, data, 80, [(valid, "v")], evals_result=log, verbose_eval=False, callbacks=[stop]
    )
    assert len(log["v"]["rmse"]) == best.best_iteration + 5
    assert float(best.eval(valid).split(":")[1]) == pytest.approx(best.best_score, rel=1e-12)
    assert_array_equal(
        weights_of(best), weights_of(gb.train(params, data, best.best_iteration + 1))
    )


def test_an_estimator_predicts_with_its_best_score():
    (X, y), (X_valid, y_valid) = base_data(), base_data(seed=1)
    model = gb.XGBRegressor(booster="dart", rate_drop=0.3, early_stopping_rounds=3)
    model.fit(X, y, eval_set=[(X_valid, y_valid)], verbose=False)
    rmse = np.sqrt(np.mean((model.predict(X_valid) - y_valid) ** 2))
    assert rmse == pytest.approx(model.best_score, rel=1e-6)


@pytest.mark.parametrize("setting", ["on gbtree", "forests"])
def test_xgboost_reads_the_model_and_its_slices(setting):
    params = SETTINGS[setting]
    ours, data = gb.train(params, matrix(params), 8), matrix(params)
    theirs = xgb.Booster(model_file=ours.save_raw())
    their_data = xgb.DMatrix(mixed_table(900)[0][:600], **CATEGORICAL)
    assert_allclose(ours.predict(data), theirs.predict(their_data), atol=1e-5)
    assert_allclose(ours[2:6].predict(data), theirs[2:6].predict(their_data), atol=1e-5)
    assert_array_equal(ours[2:6].predict(data), ours.predict(data, iteration_range=(2, 6)))
    assert ours.get_dump() == theirs.get_dump()


def test_the_configuration_goes_both_ways():
    given = {"rate_drop": 0.25, "one_drop": True, "skip_drop": 0.5}
    given |= {"sample_type": "weighted", "normalize_type": "forest", "booster": "dart"}
    X, y = base_data()
    ours, theirs = (library.train(given, library.DMatrix(X, y), 3) for library in (gb, xgb))
    assert gb.Booster(model_file=theirs).given_params.items() >= given.items()

    def dropout_of(booster):
        return json.loads(booster.save_config())["learner"]["gradient_booster"]["dart_train_param"]

    loaded = xgb.Booster(model_file=ours.save_raw())
    loaded.load_config(ours.save_config())
    assert dropout_of(loaded) == dropout_of(ours) == dropout_of(theirs)

    ours.set_param("booster", "gbtree")
    again = gb.Booster()
    again.load_config(ours.save_config())
    assert again.given_params.items() >= (given | {"booster": "gbtree"}).items()


def test_vector_leaves_are_refused():
    X, y = base_data()
    with pytest.raises(gb.GlassboostError, match="vector leaves"):
        gb.train(DART | {"multi_strategy": "multi_output_tree"}, gb.DMatrix(X, np.c_[y, -y]))
