import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import glassboost as gb
from glassboost.replaying import read_ahead
from glassboost.training.trainer import Trainer
from tests.datasets import base_data
from tests.trace.runs import CASES, SAMPLING, assert_same_bits, case, frame, get, matrix, record

PLAIN = {"max_depth": 3, "nthread": 1}


def assert_recomputes(trace, seen):
    assert seen
    for event in seen:
        assert_same_bits(get(trace, event), event.array, (event.keyword, event.iteration))


@pytest.mark.parametrize("name", CASES)
def test_every_event_is_recomputed_bit_for_bit(tmp_path, name):
    seen, (params, dtrain), evals = [], case(name), [(case(name, seed=1)[1], "valid")]
    record(tmp_path, params, dtrain, 3, evals, [gb.Observer(seen.append)])

    seen.sort(key=lambda event: (event.keyword, (1, 0, 2)[event.iteration or 0]))
    assert_recomputes(gb.open_trace(tmp_path, case(name)[1], evals), seen)


def test_one_histogram_of_a_deep_tree_takes_no_more_memory_than_training(tmp_path):
    def peak_of(work):
        tracemalloc.start()
        try:
            return work(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    X = np.random.default_rng(0).normal(size=(2000, 30))
    dtrain, deep = gb.DMatrix(X, X.sum(axis=1)), PLAIN | {"max_depth": 20, "lambda": 0}
    seen = []
    record(tmp_path, deep, dtrain, 1, callbacks=[gb.Observer(seen.append, "histogram", depths=0)])
    trace = gb.open_trace(tmp_path, dtrain)
    gb.open_trace(tmp_path, dtrain).get("gradient", 0)  # So that no kernel loads while measuring.

    histogram, peak = peak_of(lambda: trace.get("histogram", 0))
    assert_same_bits(histogram, seen[0].array)
    assert len(trace.nodes) * histogram.nbytes > 400e6
    assert peak < peak_of(lambda: gb.train(deep, dtrain, 1))[1] + 20e6


@pytest.mark.parametrize("keyword", ["histogram", "split_candidates", "sample", "columns"])
@pytest.mark.parametrize("order", ["by tree", "by node", "backwards"])
def test_arrays_are_right_and_share_regrowths_when_only_some_can_be_kept(
    tmp_path, monkeypatch, keyword, order
):
    seen, (params, dtrain) = [], case("multiclass")
    observer = gb.Observer(seen.append, keyword, 1)
    record(tmp_path, params, dtrain, 2, callbacks=[observer])
    monkeypatch.setattr(read_ahead, "_FIRST_BYTES", 0)
    monkeypatch.setattr(read_ahead, "_LATER_BYTES", 12 * seen[0].array.nbytes)
    regrowths, boost = [], Trainer.boost
    monkeypatch.setattr(Trainer, "boost", lambda trainer: regrowths.append(boost(trainer)))

    if order == "by node":
        seen.sort(key=lambda event: (event.node or 0, event.tree))
    assert_recomputes(gb.open_trace(tmp_path, dtrain), seen[:: -1 if order == "backwards" else 1])
    assert len(regrowths) <= 2 + len(seen) // 4


def test_a_resumed_run_with_a_schedule_is_recomputed(tmp_path):
    seen, (params, dtrain) = [], case("binary")
    first = gb.train(params | {"eta": 0.9}, dtrain, 2)
    schedule = gb.callback.LearningRateScheduler(lambda epoch: 0.5 / (epoch + 2))
    observer = gb.Observer(seen.append, ["gradient", "histogram", "output"])
    record(tmp_path, params, dtrain, 4, callbacks=[schedule, observer], xgb_model=first)

    trace = gb.open_trace(tmp_path, dtrain)
    assert trace.iterations == range(2, 6)
    assert len({trace.params_at(iteration)["eta"] for iteration in trace.iterations}) == 4
    assert_recomputes(trace, seen)


def test_the_runs_own_cuts_are_used(tmp_path):
    seen, (X, y) = [], base_data()
    cuts = gb.QuantileDMatrix(X[:50], max_bin=7).get_quantile_cut()
    observer = gb.Observer(seen.append, ["histogram", "split_candidates"])
    record(tmp_path, PLAIN, gb.DMatrix(X, y, cuts=cuts), callbacks=[observer])
    assert_recomputes(gb.open_trace(tmp_path, gb.DMatrix(X, y)), seen)


def test_rounds_beyond_the_saved_model_are_trained_again(tmp_path):
    seen, (params, dtrain) = [], case("binary")
    record(tmp_path, params, dtrain, 4, callbacks=[gb.Observer(seen.append, "gradient", 3)])
    gb.train(params, dtrain, 1).save_model(tmp_path / "model.json")
    assert_recomputes(gb.open_trace(tmp_path, dtrain), seen)


class Pages(gb.DataIter):
    def __init__(self, X, y, cache):
        super().__init__(cache_prefix=str(cache))
        self.X, self.y, self.start = X, y, 0

    def reset(self):
        self.start = 0

    def next(self, input_data):
        rows, self.start = slice(self.start, self.start + 70), self.start + 70
        if rows.start < len(self.y):
            input_data(data=self.X[rows], label=self.y[rows])
        return rows.start < len(self.y)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_a_run_out_of_core_is_recomputed_in_memory_and_the_reverse(tmp_path, container):
    X, y = base_data()
    paged = gb.ExtMemQuantileDMatrix(Pages(container(X), y, tmp_path / "cache"))
    whole = gb.DMatrix(container(X), y)
    full = record(tmp_path / "paged", PLAIN | SAMPLING, paged, level="full")
    record(tmp_path / "whole", PLAIN | SAMPLING, whole)

    for data in (paged, whole):
        trace = gb.open_trace(tmp_path / "whole", data)
        for keyword in ("input", "gradient", "histogram", "position"):
            assert_same_bits(trace.get(keyword, 2), full.get(keyword, 2), keyword)


def test_a_custom_objective_is_asked_for_only_where_it_is_needed(tmp_path):
    seen, dtrain = [], gb.DMatrix(*base_data())

    def objective(margin, data):
        return np.tanh(margin - data.get_label()), np.ones_like(margin)

    record(tmp_path, PLAIN, dtrain, callbacks=[gb.Observer(seen.append)], obj=objective)

    assert_recomputes(gb.open_trace(tmp_path, dtrain, obj=objective), seen)
    trace = gb.open_trace(tmp_path, dtrain)
    assert_recomputes(trace, [e for e in seen if e.keyword in ("prediction", "position", "output")])
    with pytest.raises(gb.GlassboostError, match=r"custom objective.*obj=objective"):
        trace.get("gradient", 1)
    other = gb.open_trace(tmp_path, dtrain, obj=lambda margin, _: (margin, np.ones_like(margin)))
    with pytest.raises(gb.GlassboostError, match="`obj` is not the run's objective"):
        other.get("histogram", 1)


def test_shuffled_rows_serve_until_the_order_matters(tmp_path):
    seen, (X, y), order = [], base_data(), np.random.default_rng(0).permutation(200)
    observer = gb.Observer(seen.append, "gradient", 2)
    record(tmp_path, PLAIN | SAMPLING, gb.DMatrix(X, y), callbacks=[observer])

    trace = gb.open_trace(tmp_path, gb.DMatrix(X[order], y[order]))
    assert_same_bits(trace.get("gradient", 2), seen[0].array[order])
    with pytest.raises(gb.GlassboostError, match="in another order"):
        trace.get("histogram", 2)


@pytest.mark.parametrize("keyword", ["prediction", "loss", "gradient", "position", "output"])
def test_another_runs_model_is_noticed(tmp_path, keyword):
    dtrain = gb.DMatrix(*base_data())
    record(tmp_path, PLAIN, dtrain)
    gb.train(PLAIN | {"eta": 0.6}, dtrain, 3).save_model(tmp_path / "model.json")
    with pytest.raises(gb.GlassboostError, match=r"does not match.*model\.json has been replaced"):
        gb.open_trace(tmp_path, dtrain).get(keyword, 2)


def wrong_data():
    X, y = frame()
    one_cell = X.copy()
    one_cell.loc[123, "age"] += 0.001
    yield matrix(one_cell, y), "the values of column 'age' differ"
    yield matrix(X.assign(hours=np.roll(X["hours"], 1)), y), "column 'hours' are the same, but in"
    yield matrix(X[:-1], y[:-1]), "299 rows, and the run had 300"
    yield matrix(X.drop(columns="hours"), y), "not the run's training data.*3"
    yield matrix(X, y + 1), "the values of the label differ"
    yield matrix(X, np.roll(y, 1)), "the label are the same, but joined to other rows"
    yield matrix(X, None), "lacks the label"
    yield matrix(X, y, weight=np.arange(300)), "weight is set, and the run had none"
    yield matrix(X, y, base_margin=y), "base_margin is set"
    yield matrix(X, y, group=[100, 200]), "query groups"
    yield X, "must be a DMatrix, not DataFrame"


def test_wrong_data_is_refused_by_what_differs(tmp_path):
    record(tmp_path, PLAIN, matrix(*frame()))
    for data, message in wrong_data():
        with pytest.raises(gb.GlassboostError, match=message):
            gb.open_trace(tmp_path, data)
