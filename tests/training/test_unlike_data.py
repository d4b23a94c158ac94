"""Data that is unlike the training data is noticed at every entry point, also after saving."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from scipy import sparse

import glassboost as gb

pytestmark = pytest.mark.filterwarnings("error::glassboost.GlassboostWarning")

RNG = np.random.default_rng(0)
X = RNG.integers(-1, 2, (200, 3)).astype(float)
OFFSET = np.log(RNG.uniform(1, 3, 200))
Y = RNG.poisson(np.exp(OFFSET + X[:, 0]))
PARAMS = {"objective": "count:poisson", "nthread": 1}


def as_estimator(booster):
    estimator = gb.XGBRegressor(n_estimators=1)
    estimator.load_model(booster.save_raw())
    return estimator


def matrix(data, offset):
    return gb.DMatrix(data, Y, base_margin=offset)


ENTRY_POINTS = {
    "predict": lambda b, data, offset: b.predict(matrix(data, offset)),
    "contributions": lambda b, data, offset: b.predict(matrix(data, offset), pred_contribs=True),
    "inplace_predict": lambda b, data, offset: b.inplace_predict(data, base_margin=offset),
    "eval": lambda b, data, offset: b.eval(matrix(data, offset)),
    "update": lambda b, data, offset: b.copy().update(matrix(data, offset), 3),
    "resume": lambda b, data, offset: gb.train(PARAMS, matrix(data, offset), 1, xgb_model=b),
    "estimator": lambda b, data, offset: as_estimator(b).predict(data, base_margin=offset),
}
JOURNEYS = {
    "fresh": lambda booster: booster,
    "json": lambda booster: gb.Booster(model_file=booster.save_raw("json")),
    "pickle": lambda booster: pickle.loads(pickle.dumps(booster)),
    "slice": lambda booster: booster[:2],
    "xgboost": lambda booster: gb.Booster(model_file=xgb.Booster(model_file=booster.save_raw())),
}
everywhere = pytest.mark.parametrize("use", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def storing_zeros():
    """A sparse matrix that tells 0 from absent. Only its first column lacks entries."""
    rows, columns = np.nonzero((X != 1) | (np.arange(3) > 0))
    return sparse.csr_array((X[rows, columns], (rows, columns)))


@everywhere
@pytest.mark.parametrize("journey", JOURNEYS.values(), ids=JOURNEYS)
def test_absent_entries_are_warned_of_where_training_stored_its_zeros(use, journey):
    booster = journey(gb.train(PARAMS, matrix(storing_zeros(), None), 3))
    use(booster, storing_zeros(), None)
    with pytest.warns(gb.GlassboostWarning, match="from 'f1', 'f2', .*sparse-zero-mismatch"):
        use(booster, sparse.csr_array(X), None)


@everywhere
@pytest.mark.parametrize("trained", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("given", [np.asarray, sparse.csc_matrix])
def test_nothing_is_warned_of_where_training_settles_what_zero_means(use, trained, given):
    use(gb.train(PARAMS, matrix(trained(X), None), 3), given(X), None)


@everywhere
@pytest.mark.parametrize("holed", [np.where(X == 0, np.nan, X), storing_zeros()], ids=range(2))
def test_dense_zeros_are_warned_of_where_they_may_stand_for_missing_values(use, holed):
    booster = JOURNEYS["json"](gb.train(PARAMS, matrix(holed, None), 3))
    use(booster, np.where(X == 0, np.nan, X), None)
    with pytest.warns(gb.GlassboostWarning, match="made dense.*sparse-zero-mismatch"):
        use(booster, X, None)


def test_dense_zeros_are_fine_where_training_saw_zeros_beside_missing_values():
    gb.train(PARAMS, matrix(np.where(X == 1, np.nan, X), None), 3).inplace_predict(X)


@everywhere
@pytest.mark.parametrize(
    ("trained", "given"), [(OFFSET, None), (None, OFFSET)], ids=["lost", "new"]
)
def test_an_offset_on_only_one_side_is_warned_of(use, trained, given):
    booster = JOURNEYS["json"](gb.train(PARAMS, matrix(X, trained), 3))
    use(booster, X, trained)
    with pytest.warns(gb.GlassboostWarning, match="base_margin.*offset-mismatch"):
        use(booster, X, given)


def test_an_evaluation_set_is_warned_of_once_and_by_name():
    evals = [(matrix(X, None), "valid")]
    with pytest.warns(gb.GlassboostWarning, match="'valid'.*offset-mismatch") as caught:
        gb.train(PARAMS, matrix(X, OFFSET), 3, evals, verbose_eval=False)
    assert len(caught) == 1 and caught[0].filename == __file__


def test_leaves_do_not_depend_on_the_offset_and_are_not_warned_of():
    booster = gb.train(PARAMS, matrix(X, OFFSET), 3)
    assert_array_equal(
        booster.predict(matrix(X, None), pred_leaf=True),
        booster.predict(matrix(X, OFFSET), pred_leaf=True),
    )


@everywhere
def test_nothing_is_claimed_about_a_model_that_xgboost_trained(use):
    booster = gb.Booster(model_file=xgb.train(PARAMS, xgb.DMatrix(X, Y), 2).save_raw())
    booster.update(matrix(X, None), 2)
    use(booster, sparse.csr_array(X), OFFSET)


def test_the_facts_are_hidden_and_the_same_for_any_row_order():
    holed = np.column_stack([np.where(X[:, 0] == 0, -9, X[:, 0]), X[:, 1:] + 2])
    booster = gb.train(PARAMS, gb.DMatrix(holed, Y, missing=-9), 2)
    other = gb.train(PARAMS, gb.DMatrix(holed[::-1], Y[::-1], missing=-9), 2)
    assert booster.save_raw("json") == other.save_raw("json")
    assert booster.attributes() == {}
    assert booster.model.attributes == {
        "glassboost": '{"version":2,"base_margin":false,"markers":["-9.0"],"complete":[[1,3]],'
        '"zero_free":true,"container":"dense"}'
    }


@everywhere
@pytest.mark.parametrize(
    ("columns", "message"), [("cba", "another order.*'c'"), ("abz", "lacks 'c'.*'z'")]
)
def test_other_columns_are_refused_by_name(use, columns, message):
    booster = gb.train(PARAMS, matrix(pd.DataFrame(X, columns=list("abc")), None), 3)
    with pytest.raises(gb.GlassboostError, match=message):
        use(JOURNEYS["json"](booster), pd.DataFrame(X, columns=list(columns)), None)


def test_an_evaluation_set_with_other_columns_is_refused_before_any_round():
    frame, events = pd.DataFrame(X, columns=list("abc")), []
    estimator = gb.XGBRegressor(callbacks=[gb.Observer(events.append)])
    with pytest.raises(gb.GlassboostError, match="another order"):
        estimator.fit(frame, Y, eval_set=[(frame.iloc[:, ::-1], Y)])
    assert events == []
