import numpy as np
import pytest
import xgboost as xgb

import glassboost as gb
from tests.datasets import base_data
from tests.replaying.models import BASE, RARE_SEED, table, trained


def test_a_diff_says_which_changed_parameters_were_only_inferred(tmp_path):
    X, y = base_data()
    models = [xgb.train({"max_depth": d, "nthread": 1}, xgb.DMatrix(X, y), 3) for d in (1, 2)]

    def explanation(name, told):
        replays = (
            gb.replay(model.save_raw(), gb.DMatrix(X, y), tmp_path / f"{name}{at}", params)
            for at, (model, params) in enumerate(zip(models, told, strict=True))
        )
        return str(gb.diff(*replays))

    assert "(inferred)" in explanation("untold", [None, None])
    assert "inferred" not in explanation("told", [{"max_depth": 1}, {"max_depth": 2}])


@pytest.mark.parametrize(("is_told", "is_guess"), [(True, False), (False, True)])
def test_a_stage_that_is_only_likely_is_a_guess_in_the_json_too(is_told, is_guess, replayed):
    X, y = table()
    runs = [
        replayed(*trained(params, X, y), BASE | params if is_told else BASE)[0]
        for params in ({}, {"max_bin": 16})
    ]

    first = gb.diff(*runs).to_dict()["first"]

    assert (first["stage"], first["is_guess"]) == ("cuts", is_guess)
    assert ("likeliest" in first["cause"]) == is_guess


def test_equal_gains_on_different_columns_are_called_a_tie(replayed):
    X = np.tile(np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32), (25, 1))
    stump, avoids_first = {"max_depth": 1}, {"monotone_constraints": "(-1,0)"}
    runs = [
        replayed(*trained(params, X, X.sum(axis=1), 1), BASE | stump)[0]
        for params in (stump, stump | avoids_first)
    ]

    first = gb.diff(*runs).first

    assert (first.stage, first.is_guess) == ("split", True)
    assert "broke a tie" in first.cause


def test_many_equal_trees_show_that_the_column_samples_are_equal(replayed):
    X, y = table(coarse=True)
    sampled = {"colsample_bynode": 0.7, "max_depth": 2}
    runs = [
        replayed(*trained(params, X, y, 20), BASE | sampled)[0]
        for params in (sampled, sampled | {"gamma": 8})
    ]

    first = gb.diff(*runs).first

    assert first.stage == "split" and first.iteration >= 2


def test_with_unknown_rows_an_undeclared_alpha_is_not_stated_to_be_other_gradients(replayed):
    X, y = table()
    sampled = {"subsample": 0.7}
    runs = [
        replayed(*trained(params | RARE_SEED, X, y), BASE | sampled)[0]
        for params in (sampled, sampled | {"alpha": 2})
    ]

    first = gb.diff(*runs).first

    assert first.is_guess
    assert "regularisation would look the same" in first.cause
