import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import glassboost as gb
from tests.training.twins import coarse_data, in_both, params_of


def reweigh(dtrain, dtest, params):
    return dtrain, dtest, {**params, "scale_pos_weight": 1 / dtrain.get_label().mean()}


def accuracy(predictions, data):
    return "accuracy", np.mean((predictions > 0.5) == data.get_label())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nfold": 4, "seed": 5, "metrics": "auc"},
        {"shuffle": False, "metrics": ["error", "logloss"]},
        {"stratified": True},
        {"folds": KFold(2)},
        {"folds": [(list(range(200)), list(range(200, 300)))]},
        {"fpreproc": reweigh},
        {"custom_metric": accuracy, "maximize": True, "early_stopping_rounds": 2},
        {"num_boost_round": 40, "early_stopping_rounds": 2, "verbose_eval": 5},
        {"obj": lambda margin, data: (margin - data.get_label(), np.ones_like(margin))},
    ],
)
def test_the_table_and_the_log_are_xgboosts(options, capsys):
    def program(library):
        data = library.DMatrix(*coarse_data("binary"))
        table = library.cv(params_of("binary"), data, **{"num_boost_round": 4, **options})
        return table, capsys.readouterr().out

    ours, theirs = in_both(program)
    pd.testing.assert_frame_equal(ours[0], theirs[0], atol=1e-6)
    assert ours[1] == theirs[1]


def test_queries_stay_whole():
    X, y = coarse_data("softprob")

    def program(library):
        data = library.DMatrix(X, y, group=[10, 20] * 10)
        return library.cv(params_of(objective="rank:ndcg", max_depth=2), data, 2)

    pd.testing.assert_frame_equal(*in_both(program), atol=1e-6)


def test_callbacks_reach_every_fold_and_observers_watch_the_first():
    X, y = coarse_data()
    labels, models = [], []

    class Collect(gb.callback.TrainingCallback):
        def after_training(self, model):
            models.extend(fold.bst for fold in model.cvfolds)
            return model

    callbacks = [
        gb.callback.LearningRateScheduler(lambda epoch: 0),
        gb.Observer(lambda event: labels.append(event.array), "label"),
        Collect(),
    ]
    table = gb.cv({}, gb.DMatrix(X, y), 3, shuffle=False, as_pandas=False, callbacks=callbacks)

    assert len(set(table["test-rmse-mean"])) == 1
    assert [model.num_boosted_rounds() for model in models] == [3, 3, 3]
    np.testing.assert_array_equal(np.ravel(labels), y[100:].astype(np.float32))


def test_numpys_global_generator_is_left_alone():
    np.random.seed(1)
    gb.cv({}, gb.DMatrix(*coarse_data()), 1)
    assert np.random.random() == np.random.RandomState(1).random()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nfold": 1}, "nfold"),
        ({"nfold": 301}, "only 300 rows"),
        ({"stratified": True}, "continuous"),
        ({"folds": []}, "no fold"),
        ({"folds": [([0, 1], [300])]}, "no row 300"),
        ({"callbacks": [gb.callback.EarlyStopping(rounds=1, save_best=True)]}, "save_best"),
    ],
)
def test_bad_folds_are_refused(options, message):
    with pytest.raises(gb.GlassboostError, match=message):
        gb.cv({}, gb.DMatrix(*coarse_data()), **options)
