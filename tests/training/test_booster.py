import copy
import inspect
import io
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import glassboost as gb
from tests.training.twins import TASKS, coarse_data, in_both, params_of

FIXTURES = Path(__file__).parent / "fixtures"
KINDS = [
    {},
    {"output_margin": True},
    {"pred_leaf": True},
    {"pred_contribs": True},
    {"pred_contribs": True, "approx_contribs": True},
    {"pred_interactions": True},
]


def trained(task="regression", rounds=4, library=gb, **more):
    X, y = coarse_data(task)
    data = library.DMatrix(X, y)
    return library.train(params_of(task, **more), data, rounds), data


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return [(parameter.name, repr(parameter.default)) for parameter in parameters]


def test_every_public_member_of_xgboosts_booster_is_there_with_its_arguments():
    for name, member in vars(xgb.Booster).items():
        if not name.startswith("_"):
            ours = getattr(gb.Booster, name)
            assert not callable(member) or arguments(ours) == arguments(member), name
    assert arguments(gb.train) == arguments(xgb.train)
    assert arguments(gb.cv) == arguments(xgb.cv)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("rounds", [1, 4])
def test_every_kind_of_prediction_has_xgboosts_shape_and_values(task, rounds):
    ours, _ = trained(task, rounds)
    theirs = xgb.Booster(model_file=ours.save_raw())
    X = coarse_data(task, 7, seed=1)[0]
    for kind in KINDS:
        for rows in (X, X[:1]):
            for options in ({}, {"strict_shape": True}, {"iteration_range": (0, 1)}):
                mine = ours.predict(gb.DMatrix(rows), **kind, **options)
                expected = theirs.predict(xgb.DMatrix(rows), **kind, **options)
                assert (mine.shape, mine.dtype) == (expected.shape, expected.dtype), (kind, options)
                assert_allclose(mine, expected, atol=2e-6)


@pytest.mark.parametrize("rounds", [(1, 3), (2, 0), (2, 2), (np.int64(0), np.int32(4))])
def test_a_range_of_rounds_predicts_as_in_xgboost(rounds):
    def program(library):
        booster, data = trained(library=library)
        return booster.predict(data, iteration_range=rounds)

    assert_array_equal(*in_both(program))


@pytest.mark.parametrize("rounds", [(0, 5), (3, 2), (-1, 2), (0,), 3, (0, 1.5)])
def test_a_bad_range_of_rounds_is_refused(rounds):
    booster, data = trained()
    with pytest.raises(gb.GlassboostError, match="iteration_range"):
        booster.predict(data, iteration_range=rounds)


def test_contributions_add_up_to_the_margin_with_a_base_margin():
    X, y = coarse_data("softprob")
    data = gb.DMatrix(X, y, base_margin=X[:, :3] / 4)
    booster = gb.train(params_of("softprob"), data, 3)
    margin = booster.predict(data, output_margin=True)
    assert_allclose(booster.predict(data, pred_contribs=True).sum(2), margin, atol=1e-5)
    assert_allclose(booster.predict(data, pred_interactions=True).sum((2, 3)), margin, atol=1e-5)


@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_inplace_predict_equals_predict(container):
    booster, _ = trained("binary")
    X = coarse_data(seed=1)[0]
    for predict_type in ("value", "margin"):
        assert_array_equal(
            booster.inplace_predict(container(X), predict_type=predict_type, missing=0.5),
            booster.predict(gb.DMatrix(X, missing=0.5), output_margin=predict_type == "margin"),
        )


def test_no_rows_give_no_predictions():
    booster, _ = trained("softprob")
    assert booster.inplace_predict(np.empty((0, 4))).shape == (0, 3)
    assert booster.inplace_predict(sparse.csr_array((0, 4))).shape == (0, 3)


def test_threads_may_predict_side_by_side():
    booster, data = trained()
    X, expected = coarse_data()[0], booster.predict(data)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: booster.inplace_predict(X), range(16)):
            assert_array_equal(result, expected)


def test_misuse_gets_a_clear_error():
    booster, data = trained()
    X = coarse_data()[0]
    for call, message in [
        (lambda: booster.predict(X), "glassboost.DMatrix, not a numpy.ndarray"),
        (lambda: booster.predict(xgb.DMatrix(X)), "not a xgboost.core.DMatrix"),
        (lambda: booster.predict(data, pred_leaf=True, pred_contribs=True), "one type"),
        (lambda: booster.predict(gb.DMatrix(X[:, :3]), validate_features=False), "4 columns"),
        (lambda: booster.inplace_predict(X, predict_type="leaf"), "predict_type"),
        (lambda: booster.boost(data, 0, grad=X[:, 0]), "both `grad` and `hess`"),
        (lambda: booster.load_config("{}"), "not a configuration"),
        (lambda: booster.load_model(3), "Expected a path"),
        (lambda: booster.set_param("num_class", 5), "num_class"),
        (lambda: booster.eval(gb.DMatrix(X), "held out"), "'held out'.*label"),
        (lambda: gb.Booster().predict(data), "no model yet"),
    ]:
        with pytest.raises(gb.GlassboostError, match=message):
            call()
    with pytest.raises(TypeError):
        booster.predict(X)


def test_updating_by_hand_equals_train_and_predicts_the_same_on_the_way():
    expected, data = trained("softprob", subsample=0.5)
    booster = gb.Booster(cache=[data])
    for name, value in params_of("softprob", subsample=0.5).items():
        booster.set_param(name, value)
    for iteration in range(4):
        booster.update(data, iteration)
        prediction = booster.predict(data)
        assert_array_equal(prediction, expected.predict(data, iteration_range=(0, iteration + 1)))
        booster.predict(data, output_margin=True)[:] = 0  # The result is the caller's own.
    assert booster.save_raw("json") == expected.save_raw("json")


def test_a_boosting_loop_with_its_own_gradients_runs_as_in_xgboost():
    X, y = coarse_data()

    def program(library):
        data = library.DMatrix(X, y)
        booster = library.Booster(params_of(), [data])
        for iteration in range(3):
            margin = booster.predict(data, output_margin=True, training=True)
            booster.boost(data, iteration, grad=margin - y, hess=np.ones_like(y))
        return booster.predict(data)

    assert_array_equal(*in_both(program))


def test_rounds_may_come_from_different_matrices_and_parameters():
    def program(library):
        matrices = [library.DMatrix(*coarse_data(seed=seed)) for seed in range(3)]
        booster = library.Booster(params_of(), matrices)
        for seed, data in enumerate(matrices):
            booster.set_param({"max_depth": 1 + seed, "learning_rate": 0.5 / (1 + seed)})
            booster.update(data, seed)
        return booster.predict(data)

    assert_array_equal(*in_both(program))


def test_eval_set_writes_xgboosts_line():
    def program(library):
        booster, data = trained("binary", library=library, eval_metric=["error", "logloss"])
        booster.set_param("eval_metric", "auc")
        line = booster.eval_set([(data, "a")], 7, lambda margin, _: ("top", margin.max()))
        first, *cells = line.split("\t")
        return first, {name: float(value) for name, value in (cell.split(":") for cell in cells)}

    ours, theirs = in_both(program)
    assert (ours[0], list(ours[1])) == (theirs[0], list(theirs[1]))
    assert ours[1] == pytest.approx(theirs[1], abs=1e-6)


def test_evaluation_follows_a_change_of_labels():
    booster, data = trained()
    booster.eval(data)
    data.set_label(booster.predict(data))
    assert float(booster.eval(data).split(":")[1]) == 0


@pytest.mark.parametrize("rounds", [2, slice(1, 3), slice(None, 2), slice(0, None, 2), ...])
def test_a_slice_predicts_as_in_xgboost(rounds):
    ours, data = trained("softmax-forest")
    theirs = xgb.Booster(model_file=ours.save_raw())
    assert_array_equal(
        ours[rounds].predict(data, output_margin=True),
        theirs[rounds].predict(xgb.DMatrix(coarse_data()[0]), output_margin=True),
    )


def test_slices_keep_the_intercept_and_attributes_but_not_the_best_round():
    booster, data = trained(base_score=0)
    booster.set_attr(note="kept", best_iteration=1, best_score=0.5)
    parts = list(booster)
    assert [part.attributes() for part in parts] == [{"note": "kept"}] * 4
    assert_allclose(sum(part.predict(data) for part in parts), booster.predict(data), atol=1e-6)
    with pytest.raises(IndexError):
        booster[2:5]
    for rounds in (-1, slice(3, 1), slice(3, 0), slice(0), slice(2, 2), slice(0, 3, 0), (0, 1)):
        with pytest.raises(gb.GlassboostError):
            booster[rounds]


def test_attributes_are_text_and_survive_a_file(tmp_path):
    booster, _ = trained()
    assert booster.attributes() == {} and not hasattr(booster, "best_iteration")
    booster.set_attr(count=3, note="日本", gone="soon")
    booster.set_attr(gone=None)
    booster.save_model(tmp_path / "model.json")
    assert gb.Booster(model_file=tmp_path / "model.json").attributes() == {
        "count": "3",
        "note": "日本",
    }


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, gb.Booster.copy, lambda b: pickle.loads(pickle.dumps(b))],
)
def test_a_copy_keeps_the_parameters_and_goes_its_own_way(duplicate):
    settings = {"eta": 0.1, "subsample": 0.5, "seed": 3, "monotone_constraints": {"f0": 1}}
    booster, data = trained(rounds=2, **settings)
    before = booster.save_raw()

    twin = duplicate(booster)
    twin.update(data, 2)

    assert twin.save_raw() == trained(rounds=3, **settings)[0].save_raw()
    assert booster.save_raw() == before
    assert (
        duplicate(gb.Booster({"eta": 0.5})).save_config() == gb.Booster({"eta": 0.5}).save_config()
    )


def test_a_pickle_of_the_first_format_still_loads():
    booster = pickle.loads((FIXTURES / "booster-1.pkl").read_bytes())
    expected, data = trained(rounds=2, eta=0.5)
    booster.update(data, 1)
    assert_array_equal(booster.predict(data), expected.predict(data))


@pytest.mark.parametrize(
    "settings",
    [
        {"eta": 0.1, "lambda": 3, "max_leaves": 5, "grow_policy": "lossguide"},
        {"monotone_constraints": "(1,0,-1)", "interaction_constraints": "[[0,1],[2,3]]"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9], "base_score": 2},
        {"eval_metric": ["mphe", "mae"], "huber_slope": 3},
        {"objective": "reg:pseudohubererror", "huber_slope": 2, "base_score": 0},
    ],
)
@pytest.mark.parametrize(("writer", "reader"), [(gb, gb), (gb, xgb), (xgb, gb)])
def test_a_configuration_carries_the_parameters_between_the_libraries(settings, writer, reader):
    source, _ = trained(rounds=1, library=writer, **settings)
    expected, data = trained(rounds=2, library=reader, **settings)

    booster = reader.Booster(model_file=source.save_raw())
    booster.load_config(source.save_config())
    booster.update(data, 1)

    assert_allclose(booster.predict(data), expected.predict(data), atol=1e-6)
    assert booster.eval(data) == expected.eval(data)


def test_a_booster_of_xgboost_goes_on_with_its_own_parameters():
    theirs, _ = trained(rounds=2, library=xgb, eta=0.1)
    expected, data = trained(rounds=4, eta=0.1)
    assert_array_equal(
        gb.train({}, data, 2, xgb_model=theirs).predict(data), expected.predict(data)
    )


def test_a_booster_with_a_parameter_that_is_refused_here_still_predicts():
    theirs, data = trained(library=xgb, colsample_bytree=0)
    with pytest.warns(gb.GlassboostWarning, match="not taken over"):
        ours = gb.Booster(model_file=theirs)
    assert_allclose(ours.inplace_predict(coarse_data()[0]), theirs.predict(data), atol=1e-6)


def test_a_vector_is_scored_as_one_column():
    X, y = coarse_data()
    booster = gb.train({}, gb.DMatrix(X[:, :1], y), 2)
    assert_array_equal(booster.inplace_predict(X[:, 0]), booster.inplace_predict(X[:, :1]))


def test_loading_replaces_the_objective_and_later_parameters_override_it():
    source, data = trained("binary")
    booster = gb.Booster({"objective": "count:poisson", "base_score": 9})
    booster.load_model(source.save_raw())
    assert booster.save_raw() == source.save_raw()

    booster.set_param("objective", "reg:logistic")
    assert json.loads(booster.save_raw("json"))["learner"]["objective"]["name"] == "reg:logistic"
    assert "rmse" in booster.eval(data)


def test_a_new_base_score_moves_the_predictions_as_in_xgboost():
    def program(library):
        booster, data = trained(library=library)
        return library.train({"base_score": 3}, data, 1, xgb_model=booster).predict(data)

    assert_array_equal(*in_both(program))


def test_dumps_scores_and_histograms_equal_xgboosts(tmp_path):
    ours, _ = trained()
    ours.feature_names = list("abcd")
    theirs = xgb.Booster(model_file=ours.save_raw())
    assert ours.get_fscore() == theirs.get_fscore()
    assert ours.trees_to_dataframe().shape == theirs.trees_to_dataframe().shape
    for bins in (None, 2):
        pd.testing.assert_frame_equal(
            ours.get_split_value_histogram("a", bins=bins),
            theirs.get_split_value_histogram("a", bins=bins),
        )
    for dump_format in ("text", "json"):
        expected = io.StringIO()
        theirs.dump_model(expected, dump_format=dump_format)
        ours.dump_model(tmp_path / "dump", dump_format=dump_format)
        assert (tmp_path / "dump").read_text().split() == expected.getvalue().split()
