import gc

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import glassboost as gb
from tests.replaying.models import BASE, CLASSES, DART, LOGISTIC, is_verified, table
from tests.watching import CATEGORICAL, Log, as_sparse, mixed_table


def watched(params, matrix, *observers, rounds=4, callbacks=(), **options):
    callbacks = [*callbacks, gb.xgboost.watch(matrix, *observers)]
    return xgb.train(
        BASE | params, matrix, rounds, callbacks=callbacks, verbose_eval=False, **options
    )


def test_events_come_round_by_round_on_xgboosts_own_cuts():
    X, y = table(LOGISTIC, holes=0.1)
    matrix, log, seen = xgb.DMatrix(X, y), Log(), []

    class Peek(xgb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            seen.append(len(log.events("gradient")))

    booster = watched(
        LOGISTIC | {"max_bin": 20}, matrix, gb.Observer(log.append), callbacks=[Peek()]
    )

    assert seen == [0, 1, 2, 3]
    starts, cuts = matrix.get_quantile_cut()
    assert_array_equal(log.array("quantile_sketch")[:, 1], np.delete(cuts, starts[:-1].astype(int)))
    assert_array_equal(log.array("input"), X)
    expected = booster.predict(matrix, iteration_range=(0, 3)) - y
    assert_allclose(log.array("gradient", iteration=3)[:, 0], expected, atol=1e-6)
    assert booster.save_raw() == xgb.train(BASE | LOGISTIC | {"max_bin": 20}, matrix, 4).save_raw()


@pytest.mark.parametrize("params", [{}, CLASSES, DART, {"tree_method": "exact"}], ids=str)
def test_a_recorder_writes_a_verified_trace_with_xgboosts_scores(params, tmp_path):
    matrix, scores = xgb.DMatrix(*table(params), weight=np.linspace(1, 2, 800)), {}

    watched(params, matrix, gb.Recorder(tmp_path), evals=[(matrix, "all")], evals_result=scores)

    trace = gb.open_trace(tmp_path)
    assert trace.complete
    assert is_verified(trace)
    assert trace.manifest["origin"] == "xgboost"
    assert [trace.get("metric", at, dataset="all")["value"][0] for at in range(4)] == next(
        iter(scores["all"].values())
    )


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
@pytest.mark.parametrize("layout", [np.asarray, as_sparse])
def test_each_kind_of_matrix_can_be_watched(kind, layout, tmp_path):
    X, y = mixed_table()

    watched({}, kind(layout(X), y, **CATEGORICAL), gb.Recorder(tmp_path))

    assert is_verified(gb.open_trace(tmp_path))


@pytest.mark.parametrize("library", [xgb, gb])
def test_an_estimator_can_be_watched_and_cloned(library):
    X, y = table(LOGISTIC)
    shapes = []
    logger = gb.debug_logging_callback(lambda *call: shapes.append(call[2]), ["histogram"], [1])
    callbacks = [gb.xgboost.watch(library.DMatrix(X, y), logger)]

    clone(xgb.XGBClassifier(n_estimators=2, max_depth=1, max_bin=10, callbacks=callbacks)).fit(X, y)

    assert shapes == [(60, 1, 2)]


def test_a_resumed_run_with_a_schedule_is_verified(tmp_path):
    matrix = xgb.DMatrix(*table())
    schedule = xgb.callback.LearningRateScheduler(lambda epoch: 0.3 / (epoch + 2))
    start = xgb.train(BASE, matrix, 2)

    watched({}, matrix, gb.Recorder(tmp_path), callbacks=[schedule], xgb_model=start)

    trace = gb.open_trace(tmp_path)
    assert trace.iterations == range(2, 6)
    assert is_verified(trace)


def test_the_wrong_matrix_is_noticed():
    X, y = table()
    callback = gb.xgboost.watch(xgb.DMatrix(X, y[::-1]), gb.Observer(lambda event: None))

    with pytest.warns(gb.GlassboostWarning, match="data-mismatch"):
        xgb.train(BASE, xgb.DMatrix(X, y), 2, callbacks=[callback])


def test_a_training_that_breaks_off_leaves_an_incomplete_trace(tmp_path):
    class Fail(xgb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 2:
                raise RuntimeError

    with pytest.raises(RuntimeError):
        watched({}, xgb.DMatrix(*table()), gb.Recorder(tmp_path), callbacks=[Fail()])
    gc.collect()

    trace = gb.open_trace(tmp_path)
    assert (trace.n_iterations, trace.complete) == (2, False)


def test_what_is_no_matrix_or_no_observer_is_refused():
    with pytest.raises(gb.GlassboostError, match="For an estimator, pass"):
        gb.xgboost.watch(np.zeros((2, 2)))
    with pytest.raises(gb.GlassboostError, match="takes observers"):
        gb.xgboost.watch(xgb.DMatrix(np.zeros((2, 2))), print)
