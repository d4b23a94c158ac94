import optuna
import pytest
import xgboost as xgb
from optuna_integration import XGBoostPruningCallback

from tests.ecosystem.programs.tables import LABELS, X

N_ROUNDS, y = 8, LABELS["regression"]


def by_train(library, trial, eta):
    rows, log = library.DMatrix(X, y), {}
    callbacks = [XGBoostPruningCallback(trial, "valid-rmse")]
    options = {"evals": [(rows, "valid")], "evals_result": log, "verbose_eval": False}
    library.train({"eta": eta}, rows, N_ROUNDS, callbacks=callbacks, **options)
    return log["valid"]["rmse"]


def by_cv(library, trial, eta):
    callbacks = [XGBoostPruningCallback(trial, "test-rmse")]
    table = library.cv({"eta": eta}, library.DMatrix(X, y), N_ROUNDS, callbacks=callbacks)
    return table["test-rmse-mean"].tolist()


def by_fit(library, trial, eta):
    callbacks = [XGBoostPruningCallback(trial, "validation_0-rmse")]
    model = library.XGBRegressor(n_estimators=N_ROUNDS, learning_rate=eta, callbacks=callbacks)
    model.fit(X, y, eval_set=[(X, y)], verbose=False)
    return model.evals_result()["validation_0"]["rmse"]


TRAININGS = [by_train, by_cv, by_fit]


def assert_prunes(library, training):
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, n_warmup_steps=2))
    curves = []

    def objective(trial):
        curves.append(training(library, trial, eta=[0.3, 0.001][trial.number]))
        return curves[-1][-1]

    study.optimize(objective, n_trials=2)

    good, bad = study.trials
    assert good.state.name == "COMPLETE" and [list(good.intermediate_values.values())] == curves
    assert bad.state.name == "PRUNED" and list(bad.intermediate_values) == [0, 1, 2]


@pytest.mark.parametrize("training", TRAININGS)
def test_a_bad_trial_is_pruned(training):
    assert_prunes(xgb, training)
