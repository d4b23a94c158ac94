"""Without the patch: callbacks that derive from real XGBoost's, in our training."""

import pickle

import pytest
import xgboost
from numpy.testing import assert_allclose

import glassboost as gb
from tests.ecosystem.programs.tables import LABELS, X
from tests.ecosystem.programs.with_optuna import TRAININGS, assert_prunes

y = LABELS["regression"]


def train(callbacks, n_rounds=6):
    fit, held_out = gb.DMatrix(X[:200], y[:200]), gb.DMatrix(X[200:], y[200:])
    options = {"evals": [(held_out, "valid")], "callbacks": callbacks, "verbose_eval": False}
    return gb.train({"eta": 0.9}, fit, n_rounds, **options)


@pytest.mark.parametrize("training", TRAININGS)
def test_optuna_prunes_a_bad_trial(training):
    assert_prunes(gb, training)


@pytest.mark.parametrize(
    "make",
    [
        lambda module: module.EarlyStopping(rounds=2),
        lambda module: module.EarlyStopping(rounds=2, save_best=True),
        lambda module: module.LearningRateScheduler(lambda epoch: 0.5 / (epoch + 1)),
        lambda module: module.EvaluationMonitor(period=2),
    ],
)
def test_xgboosts_callbacks_act_as_ours_do(make, capsys):
    results = []
    for module in (gb.callback, xgboost.callback):
        booster = train([make(module)], 30)
        model = gb.XGBRegressor(n_estimators=30, callbacks=[make(module)])
        model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
        assert type(booster) is type(model.get_booster()) is gb.Booster
        results.append((booster.save_raw(), model.get_booster().save_raw(), capsys.readouterr()))
    assert results[0] == results[1]


def test_xgboosts_early_stopping_ends_cv_where_ours_does():
    ours, theirs = (
        gb.cv({"eta": 0.9}, gb.DMatrix(X, y), 30, callbacks=[module.EarlyStopping(rounds=2)])
        for module in (gb.callback, xgboost.callback)
    )
    assert len(ours) < 30 and ours.equals(theirs)


def test_xgboosts_checkpoints_hold_our_booster(tmp_path):
    save = xgboost.callback.TrainingCheckPoint
    booster = train([save(tmp_path, interval=5), save(tmp_path, as_pickle=True, interval=5)])
    pickled = pickle.loads((tmp_path / "model_5.pkl").read_bytes())
    assert type(pickled) is gb.Booster
    assert pickled.save_raw() == (tmp_path / "model_5.ubj").read_bytes() == booster.save_raw()


def test_a_callback_can_score_either_librarys_matrix():
    class Scorer(xgboost.callback.TrainingCallback):
        def after_training(self, model):
            self.is_booster = isinstance(model, xgboost.Booster) and isinstance(model, gb.Booster)
            matrices = [library.DMatrix(X, y) for library in (gb, xgboost)]
            self.predictions = [model.predict(rows) for rows in matrices]
            self.errors = [float(model.eval(rows).rpartition(":")[2]) for rows in matrices]
            return model

    train([scorer := Scorer()])
    assert scorer.is_booster
    assert_allclose(*scorer.predictions, atol=1e-5)  # float32
    assert_allclose(*scorer.errors, rtol=1e-5)


def test_a_callback_that_returns_no_model_is_named():
    class Forgetful(xgboost.callback.TrainingCallback):
        def before_training(self, model):
            pass

    with pytest.raises(gb.GlassboostError, match=r"Forgetful\.before_training must return"):
        train([Forgetful()])
