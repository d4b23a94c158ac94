"""What a trained linear model predicts and stores, beside XGBoost's."""

import json
import pickle

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import RFE, SelectFromModel

import glassboost as gb
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from tests.linear.tables import CLASSES, DESCENT, LINEAR, as_sparse, table, weights_of

TASKS = {"regression": {}, "binary": {"objective": "binary:logistic"}, "classes": CLASSES}


def trained(library=gb, params=(), rounds=5):
    X, y = table(params=params)
    return library.train(LINEAR | {"nthread": 1} | dict(params), library.DMatrix(X, y), rounds)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("trainer", [gb, xgb], ids=["ours", "theirs"])
def test_both_libraries_read_a_file_alike(trainer, task, raw_format):
    raw = trained(trainer, TASKS[task] | {"tolerance": 10}).save_raw(raw_format)
    ours, theirs = gb.Booster(model_file=raw), xgb.Booster(model_file=raw)
    assert ours.num_boosted_rounds() == theirs.num_boosted_rounds() == 5
    stored = [json.loads(each.save_raw("json"))["learner"] for each in (ours, theirs)]
    assert stored[0]["learner_model_param"] == stored[1]["learner_model_param"]
    assert ours.get_score() == theirs.get_score()
    for dump_format in ("text", "json"):
        assert ours.get_dump(dump_format=dump_format) == theirs.get_dump(dump_format=dump_format)
    X, _ = table(203, seed=1)
    for rows in (X, as_sparse(X)):
        for kind in ({}, {"output_margin": True}, {"pred_contribs": True}):
            expected = theirs.predict(xgb.DMatrix(rows), **kind)
            # The two libraries' exp and log differ in their last bits.
            assert_allclose(ours.predict(gb.DMatrix(rows), **kind), expected, 2e-6, 1e-6)
        assert_array_equal(ours.inplace_predict(rows), ours.predict(gb.DMatrix(rows)))


def test_interactions_hold_the_contributions_on_their_diagonal():
    booster, data = trained(params=CLASSES), gb.DMatrix(table(9)[0])
    found, shares = (
        booster.predict(data, **{f"pred_{k}": True}) for k in ("interactions", "contribs")
    )
    assert_array_equal(found, shares[..., None] * np.eye(7))


@pytest.mark.parametrize(
    "params", [{}, DESCENT | {"feature_selector": "thrifty", "top_k": 2, "tolerance": 0.25}]
)
def test_a_configuration_is_xgboosts_and_carries_the_parameters(params):
    params = LINEAR | params | {"alpha": 0.125}
    # A booster that `xgb.train` returns has forgotten its updater's parameters.
    ours, theirs = trained(gb, params), xgb.Booster(params | {"num_feature": 6})
    own, other = (json.loads(each.save_config())["learner"] for each in (ours, theirs))
    assert own["gradient_booster"] == other["gradient_booster"]
    assert own["learner_train_param"] == other["learner_train_param"]
    xgb.Booster(model_file=ours.save_raw()).load_config(ours.save_config())
    data, loaded = gb.DMatrix(*table()), gb.Booster(model_file=ours.save_raw())
    loaded.load_config(theirs.save_config())
    copies = [ours, loaded, pickle.loads(pickle.dumps(ours))]
    assert len({weights_of(gb.train({}, data, 2, xgb_model=b)).tobytes() for b in copies}) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"weights": [1.0] * 6}, "has 6 entries, but should have 7"),
        ({"weights": []}, "has 0 entries"),
        ({"weights": ["1"] * 7}, "must be a list of numbers"),
        ({"weights": [float("nan")] * 7}, "not finite"),
        ({"boosted_rounds": -1}, "boosted_rounds must be a whole number"),
        ({"glassboost_converged_on": 1}, "must be text"),
    ],
)
def test_a_damaged_file_is_refused(damage, message):
    document = json.loads(trained().save_raw("json"))
    document["learner"]["gradient_booster"]["model"] |= damage
    with pytest.raises(GlassboostError, match=message):
        gb.Booster(model_file=json.dumps(document).encode())


def test_a_model_of_no_rounds_predicts_its_intercept():
    for library in (gb, xgb):
        booster = gb.Booster(model_file=trained(library, {"base_score": 3}, 0).save_raw())
        assert_array_equal(booster.inplace_predict(table(4)[0]), [3] * 4)


def test_a_booster_follows_the_kind_of_the_model_that_it_loads():
    data = gb.DMatrix(*table())
    booster, trees = trained(params=DESCENT), gb.train({}, data, 2)
    with pytest.raises(GlassboostError, match="'gblinear', but the model has trees"):
        gb.train(LINEAR, data, xgb_model=trees)
    with pytest.raises(GlassboostError, match="'gbtree', but the model is linear"):
        booster.set_param("booster", "gbtree")
    linear_file, expected = booster.save_raw(), booster.predict(data)
    booster.load_model(trees.save_raw())
    assert_array_equal(booster.predict(data), trees.predict(data))
    booster.load_model(linear_file)
    assert_array_equal(booster.predict(data), expected)


@pytest.mark.parametrize(
    "tool",
    [
        lambda booster: booster.predict(gb.DMatrix(table()[0]), pred_leaf=True),
        lambda booster: booster.trees_to_dataframe(),
        lambda booster: booster.get_split_value_histogram("f0"),
        lambda booster: booster.get_dump(dump_format="dot"),
        lambda booster: gb.to_graphviz(booster),
        lambda booster: gb.plot_tree(booster),
    ],
)
def test_tools_that_need_trees_say_so(tool):
    with pytest.raises(GlassboostError, match="needs trees, and a linear model"):
        tool(trained())


def test_no_earlier_round_is_passed_off_as_the_one_that_was_asked_for():
    booster, data = trained(), gb.DMatrix(table()[0])
    assert_array_equal(booster.predict(data, iteration_range=(0, 5)), booster.predict(data))
    with pytest.warns(GlassboostWarning, match="predicts with all 5 rounds, not with the first 2"):
        booster.predict(data, iteration_range=(0, 2))
    with pytest.raises(GlassboostError, match="must start at 0"):
        booster.predict(data, iteration_range=(1, 5))
    with pytest.raises(GlassboostError, match="cannot be sliced"):
        booster[:2]


def test_early_stopping_says_that_the_last_weights_are_kept():
    X, y = table()
    fit = {"eval_set": [(X, 1 + 0.7 * (y - 1))], "verbose": False}
    with pytest.warns(GlassboostWarning, match="holds only its latest weights"):
        ours = gb.XGBRegressor(**LINEAR, early_stopping_rounds=3).fit(X, y, **fit)
    theirs = xgb.XGBRegressor(**LINEAR, early_stopping_rounds=3, n_jobs=1).fit(X, y, **fit)
    assert ours.best_iteration == theirs.best_iteration
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    keeps_best = gb.callback.EarlyStopping(3, save_best=True)
    with pytest.raises(GlassboostError, match="`save_best` is not applicable"):
        gb.XGBRegressor(**LINEAR, callbacks=[keeps_best]).fit(X, y, **fit)


def test_cross_validation_is_xgboosts():
    ours, theirs = (m.cv(LINEAR | {"nthread": 1}, m.DMatrix(*table()), 4) for m in (gb, xgb))
    assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("task", TASKS)
def test_an_estimators_coefficients_give_its_margins(task, tmp_path):
    X, y = table(params=TASKS[task])
    name = "XGBRegressor" if task == "regression" else "XGBClassifier"
    fitted, theirs = (getattr(m, name)(**LINEAR, n_estimators=5, n_jobs=1) for m in (gb, xgb))
    fitted.fit(X, y).save_model(tmp_path / "model.json")
    ours = getattr(gb, name)()
    ours.load_model(tmp_path / "model.json")
    assert ours.booster == "gblinear"
    margin, at_zero = (ours.predict(rows, output_margin=True) for rows in (X, np.zeros_like(X)))
    assert_allclose(np.nan_to_num(X) @ ours.coef_.T + at_zero, margin, atol=1e-5)
    theirs.fit(X, y)
    assert ours.coef_.shape == theirs.coef_.shape
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, rtol=1e-3)


def test_scikit_learns_selectors_use_coefficients_only_of_a_linear_model():
    X = np.random.default_rng(0).standard_normal((300, 4))
    y = np.digitize(X[:, 1] - X[:, 3], [-0.5, 0.5])
    for params in (LINEAR, {}):
        model = gb.XGBClassifier(**params, n_estimators=10)
        for selector in (RFE(model, n_features_to_select=2), SelectFromModel(model)):
            assert selector.fit(X, y).get_support(indices=True).tolist() == [1, 3]
        assert hasattr(model.fit(X, y), "coef_") == bool(params)


def test_the_importance_plot_shows_negative_weights():
    booster = trained()
    ax = gb.plot_importance(booster, max_num_features=3)
    shown = [bar.get_width() for bar in ax.patches]
    assert shown == sorted(booster.get_score().values(), key=abs)[-3:]
    assert gb.plot_importance(booster).get_xlim()[0] < min(booster.get_score().values()) < 0
    assert len(gb.plot_importance(trained(params=CLASSES)).patches) == 6
