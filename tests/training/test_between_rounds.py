"""What a round keeps for the next one must follow whatever a user changes in between."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import glassboost as gb
from glassboost.data import scoring
from glassboost.foundation.errors import GlassboostError
from glassboost.grow.hist import HistBuilder
from tests.training.twins import coarse_data, params_of

X, Y = coarse_data("binary")
QUERIES = np.arange(len(Y)) // 20
WEIGHT = np.linspace(0.5, 2, len(Y))


class Between(gb.callback.TrainingCallback):
    def __init__(self, change, epoch=1):
        self.change, self.epoch = change, epoch

    def after_iteration(self, model, epoch, evals_log):
        if epoch == self.epoch:
            self.change(model)
        return False


def setting(**changes):
    return lambda booster, data, held_out: booster.set_param(changes)


def relabelling(**info):
    return lambda booster, *matrices: [matrix.set_info(**info) for matrix in matrices]


RANKING = {"objective": "rank:ndcg", "eval_metric": ["ndcg", "map@3", "aucpr"]}
BINARY = {"objective": "binary:logistic", "eval_metric": ["auc", "error@0.4", "logloss"]}
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]}
CHANGES = {
    "eta": (BINARY, setting(eta=0.05)),
    "threads": (BINARY, setting(nthread=2)),
    "metric": (BINARY, setting(eval_metric="mae")),
    "positives": (BINARY | {"scale_pos_weight": 2}, setting(scale_pos_weight=5)),
    "objective": ({}, setting(objective="reg:pseudohubererror")),
    "slope": ({"objective": "reg:pseudohubererror"}, setting(huber_slope=0.2)),
    "power": ({"objective": "reg:tweedie"}, setting(tweedie_variance_power=1.1)),
    "levels": (QUANTILES, setting(quantile_alpha=[0.4, 0.9])),
    "pairs": (RANKING, setting(lambdarank_num_pair_per_sample=2)),
    "pair method": (RANKING, setting(lambdarank_pair_method="mean")),
    "measure": (RANKING, setting(objective="rank:map")),
    "labels": (BINARY, relabelling(label=1 - Y)),
    "ranking labels": (RANKING, relabelling(label=1 - Y)),
    "queries": (RANKING, relabelling(qid=QUERIES // 3)),
    "base margin": (BINARY, relabelling(base_margin=X[:, 3])),
    "weights of the held out": (QUANTILES, lambda _, __, held_out: held_out.set_weight(WEIGHT)),
}


@pytest.mark.filterwarnings("ignore:.*offset-mismatch")
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_rounds_acts_as_it_does_on_a_booster_without_caches(name):
    settings, change = CHANGES[name]
    params, qid = params_of(**settings), QUERIES if settings is RANKING else None

    data, held_out, log = gb.DMatrix(X, Y, qid=qid), gb.DMatrix(X[::-1], Y, qid=qid), {}
    between = Between(lambda booster: change(booster, data, held_out))
    options = {"evals_result": log, "verbose_eval": False, "callbacks": [between]}
    unbroken = gb.train(params, data, 4, [(held_out, "held")], **options)

    data, held_out = gb.DMatrix(X, Y, qid=qid), gb.DMatrix(X[::-1], Y, qid=qid)
    fresh = gb.train(params, data, 2)
    change(fresh, data, held_out)
    for iteration in (2, 3):
        fresh.reset().update(data, iteration)

    assert unbroken.get_dump(with_stats=True) == fresh.get_dump(with_stats=True)
    for cell in fresh.reset().eval(held_out, "held").split("\t")[1:]:
        metric, score = cell.removeprefix("held-").split(":")
        assert f"{log['held'][metric][-1]:.17f}" == score


def test_the_builder_gets_the_same_params_object_until_a_value_changes(monkeypatch):
    seen, build = [], HistBuilder.build
    monkeypatch.setattr(
        HistBuilder, "build", lambda self, inputs: seen.append(inputs.params) or build(self, inputs)
    )
    rates = gb.callback.LearningRateScheduler([0.3, 0.1, 0.1, 0.1])
    gb.train(params_of(), gb.DMatrix(X, Y), 4, callbacks=[rates])
    assert [params.eta for params in seen] == [0.3, 0.3, 0.1, 0.1]
    assert seen[0] is seen[1]
    assert seen[2] is seen[3]


def test_a_refused_change_is_refused_in_every_round_until_it_is_undone():
    data = gb.DMatrix(X, Y)
    booster = gb.Booster(params_of(), [data])
    booster.update(data, 0)
    booster.set_param("max_bin", 8)
    for _ in range(2):
        with pytest.raises(GlassboostError, match="`max_bin` cannot change"):
            booster.update(data, 1)
    booster.set_param("max_bin", 256)
    booster.update(data, 1)
    assert booster.get_dump() == gb.train(params_of(), data, 2).get_dump()


def frame(categories):
    codes = pd.Categorical(np.array(list("abcde"))[(X[:, 0] * 8 % 5).astype(int)], categories)
    return pd.DataFrame({"kind": codes, "size": X[:, 1]})


@pytest.mark.parametrize(
    "tables",
    [(X, X[::-1]), (csr_array(X), csr_array(X[::-1])), (frame([*"abcde"]), frame([*"edcba"]))],
)
def test_each_rounds_evaluation_margin_is_that_rounds_prediction(tables):
    data, held_out = (gb.DMatrix(table, Y, enable_categorical=True) for table in tables)
    margins = []

    def spoil(margin, _):
        margins.append(margin.copy())
        margin[:] = np.nan  # A custom metric gets its own copy.
        return "none", 0.0

    booster = gb.Booster(params_of(max_cat_to_onehot=1), [data])
    for iteration in range(5):
        booster.update(data, iteration)
        booster.eval_set([(held_out, "held")], feval=spoil)
    loaded = gb.Booster(model_file=booster.save_raw())
    for stop, margin in enumerate(margins, 1):
        assert_array_equal(margin, loaded.predict(held_out, iteration_range=(0, stop)))


def test_an_evaluation_set_is_not_recoded_in_every_round(monkeypatch):
    data = gb.DMatrix(frame([*"abcde"]), Y, enable_categorical=True)
    held_out = gb.DMatrix(frame([*"edcba"]), Y, enable_categorical=True)
    reads, read = [], scoring.as_model_reads
    monkeypatch.setattr(scoring, "as_model_reads", lambda *all_: reads.append(1) or read(*all_))
    forget = Between(lambda _: reads.clear(), epoch=2)
    gb.train(params_of(), data, 9, [(held_out, "held")], verbose_eval=False, callbacks=[forget])
    assert not reads


def test_new_feature_weights_apply_from_the_next_round():
    data, log = gb.DMatrix(X, Y), []
    only_last = np.arange(X.shape[1]) == X.shape[1] - 1
    change = Between(lambda _: data.set_info(feature_weights=only_last), epoch=9)
    callbacks = [change, gb.Observer(log.append, "columns")]
    gb.train({"colsample_bytree": 0.01}, data, 20, callbacks=callbacks)

    drawn = [event.array.item() for event in log]
    assert len(set(drawn[:10])) > 1
    assert set(drawn[10:]) == {X.shape[1] - 1}
