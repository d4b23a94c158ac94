"""Expectiles and the normal distribution. Models of the releases that have them are the oracle."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.objectives import Task
from tests.additions import N_PREDICTED, N_ROUNDS, matrix_of, params_of, stored, stored_cases
from tests.objectives.cases import SEVERAL_OF_ONE_LABEL, name_of, pairs_at, problem

STORED = pytest.mark.parametrize(
    ("case", "release"), stored_cases("expectile") + stored_cases("normal")
)
EACH = pytest.mark.parametrize("setting", SEVERAL_OF_ONE_LABEL, ids=name_of)
FLOAT32_SUMS = {"rtol": 2e-5, "atol": 2e-6}


def spreading(n_rows=3000, seed=0):
    """The label's mean follows column 0, and its deviation column 1."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    return X, 2 * X[:, 0] + np.exp(X[:, 1]) * rng.standard_normal(n_rows) / 2


@STORED
def test_training_gives_the_releases_model_and_scores(case, release):
    (model, expected, scores), data, log = stored(case, release), matrix_of(case, gb), {}

    booster = gb.train(params_of(case), data, N_ROUNDS, [(data, "a")], evals_result=log)

    theirs = gb.Booster(model_file=model)
    assert_allclose(theirs.predict(data)[:N_PREDICTED], expected, **FLOAT32_SUMS)
    assert_allclose(booster.predict(data), theirs.predict(data), **FLOAT32_SUMS)
    assert log["a"] == {name: pytest.approx(values, rel=1e-5) for name, values in scores.items()}
    written, wanted = (json.loads(each)["learner"] for each in (booster.save_raw("json"), model))
    assert written["objective"] == wanted["objective"]
    assert written["learner_model_param"]["num_target"] == str(booster.model.n_outputs)


@STORED
def test_a_replay_verifies_the_releases_model(case, release, tmp_path):
    model, data = stored(case, release)[0], matrix_of(case, gb)

    trace = gb.replay(model, data, tmp_path / "run", params=params_of(case))

    assert trace.manifest["details"]["replay"]["first_disagreement"] is None
    assert trace.provenance("gradient") == "verified"


@EACH
def test_the_gradient_is_the_slope_of_the_loss(setting):
    objective, meta, margin = problem(setting, weighted=True)
    task, step = Task(meta), np.float32(2**-8)

    grad = pairs_at(objective, margin, task)[:, :, 0]

    for output, nudge in enumerate(np.eye(margin.shape[1], dtype=np.float32) * step):
        up, down = (objective.loss(margin + sign * nudge, task) for sign in (1, -1))
        assert_allclose(grad[output], (up - down) / (2 * step), rtol=1e-3, atol=2e-3)


def test_expectiles_never_cross_and_balance_their_errors():
    (X, y), levels = spreading(), np.array([0.05, 0.5, 0.95])
    model = gb.XGBRegressor(
        objective="reg:expectileerror", expectile_alpha=levels, max_depth=1, n_estimators=600
    )

    errors = y[:, None] - model.fit(X, y).predict(X)

    assert (np.diff(model.predict(10 * X)) > 0).all()
    below = np.maximum(-errors, 0).sum(axis=0) / np.abs(errors).sum(axis=0)
    assert_allclose(below, levels, atol=0.01)


def test_a_normal_model_finds_the_mean_and_the_variance():
    X, y = spreading()
    model = gb.XGBRegressor(objective="reg:normal", max_depth=2, n_estimators=30)

    mean, log_variance = model.fit(X, y).predict(X).T

    assert np.abs(mean - 2 * X[:, 0]).mean() < 0.1
    assert np.abs(log_variance - (2 * X[:, 1] - np.log(4))).mean() < 0.2


@EACH
@pytest.mark.parametrize("unit", [1e-2, 1e4])
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_labels_in_another_unit_are_fitted_as_well(setting, unit, strategy):
    (X, y), params = spreading(), setting | {"max_depth": 2, "multi_strategy": strategy}
    scores = []
    for factor in (1, unit):
        data = gb.DMatrix(X, factor * y)
        score = float(gb.train(params, data, 60).eval(data).split(":")[1])
        is_likelihood = setting["objective"] == "reg:normal"
        scores.append(score - np.log(factor) if is_likelihood else score / factor**2)

    assert scores[1] < 1.05 * scores[0]


@EACH
def test_a_model_resumes_from_a_file_a_configuration_and_a_pickle(setting):
    data = gb.DMatrix(*spreading(300))
    first, expected = (gb.train(setting, data, n_rounds) for n_rounds in (2, 4))
    configured = gb.Booster(model_file=first.save_raw())
    configured.load_config(first.save_config())

    for start in (first.save_raw("json"), configured, pickle.loads(pickle.dumps(first))):
        assert gb.train({}, data, 2, xgb_model=start).save_raw() == expected.save_raw()


@EACH
def test_a_dump_is_read_with_the_outputs_that_the_objective_implies(setting):
    data = gb.DMatrix(*spreading(300))
    booster = gb.train(setting, data, 2)
    dump = f"[{','.join(booster.get_dump(dump_format='json'))}]".encode()

    loaded, shifted = (
        gb.Booster(setting | {"base_score": base_score}, model_file=dump)
        for base_score in (booster.model.base_score, 0.5)
    )

    assert_array_equal(loaded.predict(data), booster.predict(data))
    assert shifted.predict(data).shape == booster.predict(data).shape


@EACH
@pytest.mark.parametrize("fault", [None, "no-signal", "overfitting"])
def test_the_doctor_finds_only_what_is_wrong(setting, fault, tmp_path):
    (X, y), valid = spreading(), gb.DMatrix(*spreading(seed=1))
    data = gb.DMatrix(X, y[::-1] if fault == "no-signal" else y)
    shape = {"max_depth": 8} if fault == "overfitting" else {"max_depth": 2, "eta": 0.2}
    callbacks = [gb.Recorder(tmp_path / "run")]

    gb.train(setting | shape, data, 50, [(valid, "valid")], verbose_eval=False, callbacks=callbacks)

    findings = gb.doctor(tmp_path / "run").findings
    assert [each.code for each in findings if each.severity != "info"] == [fault][: bool(fault)]
    gb.report(tmp_path / "run", tmp_path / "report.html")


@pytest.mark.parametrize("levels", [None, [0.9, 0.1]])
def test_expectiles_need_ascending_levels(levels):
    params = {"objective": "reg:expectileerror", "expectile_alpha": levels}

    with pytest.raises(gb.GlassboostError, match=r"expectile_alpha.*ascending"):
        gb.train(params, gb.DMatrix(*spreading(20)))
