"""Releases after 3.2 fit some objectives by other formulas. Their models are the oracle."""

import json
import pickle

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from tests.replaying.models import is_verified
from tests.replaying.releases import (
    CASES,
    N_PREDICTED,
    N_ROUNDS,
    OF_NEWEST,
    matrix_of,
    params_of,
    stored,
)

RELEASES = pytest.mark.parametrize("release", ["3.4.1", "3.5.0"])
SMOOTHED = ["absolute", "quantiles"]
BOUNDED = ["huber", "poisson", "gamma", "tweedie", "softprob", "softmax"]
FLOAT32_SUMS = {"rtol": 2e-5, "atol": 2e-6}


def ours(case, formulas, rounds=N_ROUNDS, **options):
    params = params_of(case) | {"formulas": formulas}
    return gb.train(params, matrix_of(case, gb), rounds, **options)


@pytest.mark.parametrize(
    ("release", "case"),
    [*(("3.4.1", case) for case in CASES), *(("3.5.0", case) for case in CASES | OF_NEWEST)],
)
def test_a_later_releases_model_predicts_alike_and_is_verified(case, release, replayed):
    (model, expected), data = stored(release, case), matrix_of(case, gb)

    trace, warnings = replayed(model, data, params_of(case) if case == "dart" else None)

    assert trace.manifest["details"]["replay"]["first_disagreement"] is None
    assert trace.provenance("gradient") == "verified"
    assert not warnings
    predicted = gb.Booster(model_file=bytearray(model)).predict(data)
    assert_allclose(predicted[:N_PREDICTED], expected, **FLOAT32_SUMS)


@RELEASES
@pytest.mark.parametrize("case", SMOOTHED + BOUNDED)
def test_training_by_a_releases_formulas_gives_its_model(case, release):
    model, _ = stored(release, case)
    theirs, data = gb.Booster(model_file=bytearray(model)), matrix_of(case, gb)
    start = {"base_score": theirs.model.base_score.tolist(), "formulas": release[:3]}

    booster = gb.train(params_of(case) | start, data, N_ROUNDS)

    margins = (each.predict(data, output_margin=True) for each in (booster, theirs))
    assert_allclose(*margins, **FLOAT32_SUMS)


def test_squared_error_of_logarithms_starts_and_predicts_as_in_xgboost():
    data, (_, expected) = matrix_of("log1p", gb), stored("3.5.0", "log1p")

    predicted = ours("log1p", "3.2").predict(data)

    assert_allclose(predicted[:N_PREDICTED], expected, **FLOAT32_SUMS)


def test_quantiles_are_predicted_in_order_although_their_margins_cross():
    booster, data = ours("quantiles", "3.4"), matrix_of("quantiles", gb)

    margin = booster.predict(data, output_margin=True)

    assert (margin[:, 0] > margin[:, 1]).any()
    assert_array_equal(booster.predict(data), np.sort(margin, axis=1))


@pytest.mark.parametrize("case", ["huber", "poisson", "gamma", "tweedie"])
def test_a_changed_hessian_is_placed_in_the_first_round(case, replayed):
    data = matrix_of(case, gb)
    old, new = (replayed(stored(release, case)[0], data)[0] for release in ("3.4.1", "3.5.0"))

    result = gb.diff(old, new)

    assert (result.first.stage, result.first.iteration) == ("gradient", 0)
    assert "formulas" in result.first.cause
    assert "between XGBoost 3.4 and 3.5" in str(result)


def test_an_objective_that_no_release_changed_is_no_divergence(replayed):
    data = matrix_of("squared", gb)
    old, new = (replayed(stored(release, "squared")[0], data)[0] for release in ("3.4.1", "3.5.0"))

    assert gb.diff(old, new).first is None
    assert ours("squared", "3.5").save_raw() == ours("squared", "3.2").save_raw()


@pytest.mark.parametrize(
    ("trainer", "saver", "formulas"), [("3.4.1", [3, 5, 0], "3.2"), ("3.5.0", [3, 2, 0], "3.5")]
)
def test_the_formulas_of_a_model_that_another_release_saved_are_found(
    trainer, saver, formulas, replayed
):
    model = json.loads(stored(trainer, "gamma")[0]) | {"version": saver}

    trace, warnings = replayed(json.dumps(model).encode(), matrix_of("gamma", gb))

    assert is_verified(trace)
    assert not warnings
    assert (trace.params["formulas"], trace.provenance("formulas")) == (formulas, "verified")


@pytest.mark.parametrize("case", ["absolute", "poisson", "gamma", "softprob"])
def test_formulas_that_change_in_the_course_of_training_are_followed(case, replayed):
    start = ours(case, "3.2", 2)
    resumed = [ours(case, "3.5", 2, xgb_model=each) for each in (start, start.save_raw())]

    trace, warnings = replayed(bytes(resumed[0].save_raw()), matrix_of(case, gb))

    assert resumed[0].save_raw() == resumed[1].save_raw()
    assert is_verified(trace)
    assert not warnings
    is_old = [trace.params_at(at)["formulas"] == "3.2" for at in trace.iterations]
    assert is_old == [True, True, False, False]


def test_a_draw_of_rows_does_not_hide_other_formulas(replayed):
    params, data = params_of("gamma") | {"subsample": 0.7}, matrix_of("gamma", gb)
    models = [gb.train(params | {"formulas": each}, data, 3).save_raw() for each in ("3.2", "3.5")]

    first = gb.diff(*(replayed(bytes(model), data, params)[0] for model in models)).first

    assert (first.stage, first.iteration) == ("gradient", 0)


def test_splits_of_single_categories_are_not_taken_for_drawn_columns(replayed):
    data = matrix_of("categories", gb)
    models = stored("3.4.1", "categories")[0], stored("3.5.0", "single categories")[0]

    first = gb.diff(*(replayed(model, data)[0] for model in models)).first

    assert (first.stage, first.iteration) == ("split", 0)
    assert "max_cat_to_onehot=4" in first.cause


@pytest.mark.parametrize("case", ["poisson", "quantiles"])
def test_the_formulas_of_a_dump_are_found(case, replayed):
    dump = ours(case, "3.5").get_dump(with_stats=True, dump_format="json")

    trace, warnings = replayed(json.dumps(dump).encode(), matrix_of(case, gb), params_of(case))

    assert is_verified(trace)
    assert not warnings


def test_a_config_brings_its_formulas_and_a_fitted_estimator_keeps_its_own():
    old, new = ours("gamma", "3.2"), ours("gamma", "3.5")
    configs = old.save_config(), new.save_config()
    old.load_config(configs[1])
    new.load_config(configs[0])
    estimator = gb.XGBRegressor(n_estimators=1, objective="reg:gamma").fit(np.c_[1:9], np.r_[1:9])

    estimator.set_params(formulas="3.5")

    assert (new.save_config(), old.save_config()) == configs
    assert json.loads(estimator.get_booster().save_raw("json"))["version"] == [3, 2, 0]


def test_a_config_with_a_damaged_version_is_refused():
    booster = ours("gamma", "3.2")
    config = json.loads(booster.save_config()) | {"version": ["x"]}

    with pytest.raises(gb.GlassboostError, match="not a configuration"):
        booster.load_config(json.dumps(config))


@pytest.mark.parametrize("case", ["quantiles", "poisson", "softprob"])
def test_a_saved_model_goes_on_by_its_own_formulas(case):
    start, whole, data = ours(case, "3.5", 1), ours(case, "3.5"), matrix_of(case, gb)

    for copy in (bytearray(start.save_raw("json")), pickle.loads(pickle.dumps(start))):
        resumed = gb.train(params_of(case), data, N_ROUNDS - 1, xgb_model=copy)
        assert_array_equal(resumed.predict(data), whole.predict(data))
    assert not np.array_equal(ours(case, "3.2").predict(data), whole.predict(data))


@pytest.mark.parametrize("case", SMOOTHED + BOUNDED)
def test_xgboost_32_loads_a_model_of_later_formulas(case):
    booster = ours(case, "3.5")

    loaded = xgb.Booster(model_file=bytearray(booster.save_raw("json")))

    expected = booster.predict(matrix_of(case, gb), output_margin=True)
    assert_allclose(
        loaded.predict(matrix_of(case, xgb), output_margin=True), expected, **FLOAT32_SUMS
    )


@pytest.mark.filterwarnings("ignore::glassboost.GlassboostWarning")
@pytest.mark.parametrize("case", SMOOTHED)
def test_residuals_that_are_all_zero_leave_the_model_as_it_is(case):
    data = gb.DMatrix(np.arange(20.0)[:, None], np.ones(20))

    booster = gb.train(params_of(case) | {"formulas": "3.4", "base_score": 1.0}, data, 2)

    assert (booster.predict(data) == 1).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"formulas": "3.1"}, "from '3.2' to '3.5'"),
    ],
)
def test_what_later_releases_added_is_refused_by_name(params, message):
    with pytest.raises(gb.GlassboostError, match=message):
        gb.train(params, matrix_of("squared", gb), 1)
