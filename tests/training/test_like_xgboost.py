"""Small things that programs rely on. Each runs on XGBoost too, which is the oracle."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.metrics import max_error

import glassboost as gb
from tests.training.twins import assert_same_history, coarse_data, in_both, params_of

X, Y = coarse_data(n_rows=60)
GRADES = np.digitize(Y, [-1, 1])
GROUPS, QUERY_WEIGHTS = [20, 10, 30], [1.0, 4.0, 2.0]
RANKING = params_of(objective="rank:ndcg", min_child_weight=0)


def trained(library, **params):
    return library.train(params_of(**params), library.DMatrix(X, Y), 3)


def batches(library, feed):
    class Batches(library.DataIter):
        is_spent = False

        def next(self, input_data):
            if self.is_spent:
                return False
            feed(input_data)
            self.is_spent = True
            return True

        def reset(self):
            self.is_spent = False

    return Batches()


def towns(*names):
    return pd.DataFrame({"town": pd.Series(names * 3, dtype="category")})


def trained_on_towns(library):
    dtrain = library.DMatrix(towns("Bern", "Oslo"), [0, 1] * 3, enable_categorical=True)
    return library.train({}, dtrain, 1)


def scored_as_towns(library, frame):
    return trained_on_towns(library).inplace_predict(frame)


@pytest.mark.parametrize(
    "name", ["core.DataSplitMode", "core.ExtMemQuantileDMatrix", "core.build_info", "build_info"]
)
def test_names_are_where_xgboost_has_them(name):
    def find(library):
        module, _, last = name.rpartition(".")
        return getattr(getattr(library, module) if module else library, last).__name__

    assert find(gb) == find(xgb)


def test_build_info_answers_for_each_of_xgboosts_features():
    ours, theirs = in_both(lambda library: library.build_info())
    assert {key for key in theirs if key.startswith("USE_")} <= ours.keys()
    assert ours["USE_OPENCL"] is True
    assert ours["USE_FEDERATED"] is False


def test_one_process_is_rank_0_of_1():
    def place(library):
        collective = library.collective
        return collective.get_rank(), collective.get_world_size(), collective.is_distributed()

    assert in_both(place) == ((0, 1, False),) * 2


def test_query_weights_may_come_before_their_groups():
    def program(library):
        dtrain = library.DMatrix(X, GRADES, weight=QUERY_WEIGHTS)
        assert_array_equal(dtrain.get_weight(), QUERY_WEIGHTS)
        dtrain.set_group(GROUPS)
        return library.train(RANKING, dtrain, 2).predict(dtrain)

    ours, theirs = in_both(program)
    at_once = gb.DMatrix(X, GRADES, weight=QUERY_WEIGHTS, group=GROUPS)
    assert_array_equal(ours, gb.train(RANKING, at_once, 2).predict(at_once))
    assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"weight": QUERY_WEIGHTS}, "weight has length 3, but the data has 60 rows"),
        ({"base_margin": np.ones((2, 60))}, "base_margin has length 2.* Transpose it"),
    ],
)
def test_a_field_that_never_comes_to_fit_stops_every_use_of_the_matrix(info, message, tmp_path):
    matrix = pickle.loads(pickle.dumps(gb.DMatrix(X, Y, **info)))
    uses = [
        lambda: gb.train({}, matrix, 1),
        lambda: gb.cv({}, matrix, 1),
        lambda: trained(gb).eval(matrix),
        lambda: trained(gb).predict(matrix),
        lambda: matrix.slice([0]),
        lambda: matrix.save_binary(tmp_path / "matrix"),
    ]
    for use in uses:
        with pytest.raises(gb.GlassboostError, match=message):
            use()

    matrix.set_info(**dict.fromkeys(info, np.ones(60)))
    assert gb.train({}, matrix, 1).num_boosted_rounds() == 1


def test_groups_that_do_not_fit_earlier_weights_are_refused():
    matrix = gb.DMatrix(X, GRADES, weight=QUERY_WEIGHTS)
    with pytest.raises(gb.GlassboostError, match="2 groups and 60 rows, and 3 weights"):
        matrix.set_group([30, 30])
    assert len(matrix.get_group()) == 0


def test_a_matrix_tells_its_missing_value_and_its_reference():
    def program(library):
        dtrain = library.QuantileDMatrix(X, missing=-1)
        valid = library.QuantileDMatrix(X, ref=dtrain)
        return dtrain.missing, np.isnan(valid.missing), dtrain.ref, valid.ref() is dtrain

    assert in_both(program) == ((-1, True, None, True),) * 2


def test_a_base_margin_may_be_one_row():
    def program(library):
        dtrain = library.DMatrix(X, Y, base_margin=X[:, 0].reshape(1, -1))
        return library.train(params_of(), dtrain, 2).predict(dtrain)

    assert_allclose(*in_both(program), atol=1e-5)


@pytest.mark.parametrize("bins", [0, 1, 2, None])
def test_a_threshold_histogram_has_at_least_one_bin(bins):
    def program(library):
        return trained(library).get_split_value_histogram("f0", bins=bins, as_pandas=False)

    assert_allclose(*in_both(program))


@pytest.mark.parametrize("first", [{}, {"eval_metric": "mape"}, {"disable_default_eval_metric": 1}])
@pytest.mark.parametrize("stored", ["kept", "pickled", "saved"])
def test_a_metric_that_is_set_after_training_joins_those_in_use(first, stored):
    def program(library):
        booster = trained(library, **first)
        if stored == "pickled":
            booster = pickle.loads(pickle.dumps(booster))
        elif stored == "saved":
            booster = library.Booster(model_file=booster.save_raw())
        booster.set_param("eval_metric", "mae")
        return [cell.split(":")[0] for cell in booster.eval(library.DMatrix(X, Y)).split()]

    ours, theirs = in_both(program)
    assert ours == theirs


@pytest.mark.parametrize("tree_method", [None, "auto", "hist"])
def test_the_configuration_names_the_tree_method_as_it_was_given(tree_method):
    def program(library):
        booster = trained(library, tree_method=tree_method)
        other = trained(library)
        other.load_config(booster.save_config())
        configs = [json.loads(each.save_config())["learner"] for each in (booster, other)]
        return [each["gradient_booster"]["gbtree_train_param"]["tree_method"] for each in configs]

    assert in_both(program) == ([tree_method or "auto"] * 2,) * 2


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("name", "objective"),
    [("XGBRanker", "rank:map"), ("XGBRegressor", "reg:gamma"), ("XGBClassifier", "binary:hinge")],
)
def test_an_estimators_first_argument_is_its_objective(name, objective):
    ours, theirs = in_both(lambda library: getattr(library, name)(objective).get_params())
    assert ours["objective"] == theirs["objective"] == objective


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBRFClassifier", "XGBRanker"])
def test_the_estimators_tell_scikit_learn_that_they_check_their_own_input(name):
    ours, theirs = in_both(lambda library: getattr(library, name)().__sklearn_tags__())
    assert ours.no_validation is theirs.no_validation is True


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBRFClassifier", "XGBRanker"])
def test_an_estimator_names_its_kind(name):
    ours, theirs = in_both(lambda library: getattr(library, name)()._get_type())
    assert ours == theirs


def test_scikit_learns_style_of_objective_and_metric_can_be_adapted_to_train():
    def squared_error(y_true, y_pred):
        return y_pred - y_true, np.ones_like(y_true)

    def program(library):
        dtrain, history = library.DMatrix(X, Y), {}
        functions = {
            "obj": library.sklearn._objective_decorator(squared_error),
            "custom_metric": library.sklearn._metric_decorator(max_error),
        }
        library.train(
            params_of(), dtrain, 2, evals=[(dtrain, "train")], evals_result=history, **functions
        )
        return history

    assert_same_history(*in_both(program))


def test_an_iterator_of_xgboosts_class_feeds_our_matrix():
    iterator = batches(xgb, lambda input_data: input_data(data=X, label=Y))
    assert_array_equal(gb.QuantileDMatrix(iterator).get_label(), Y.astype(np.float32))


TYPE_ERRORS = {
    "positional batch": lambda lib: lib.DMatrix(batches(lib, lambda give: give(X, Y))),
    "batch of no table": lambda lib: lib.DMatrix(batches(lib, lambda give: give(data=object()))),
    "no table": lambda lib: lib.DMatrix(object()),
    "no labels": lambda lib: lib.DMatrix(X, label=object()),
    "names of no list": lambda lib: lib.DMatrix(X, feature_names=4),
    "fit on None": lambda lib: lib.XGBClassifier().fit(None, [0, 1]),
    "metric of no kind": lambda lib: lib.XGBRegressor(eval_metric=3).fit(X, Y),
    "scoring no table": lambda lib: trained(lib).inplace_predict(object()),
    "model of no file": lambda lib: lib.Booster(model_file=3),
    "slice by name": lambda lib: trained(lib)["first"],
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("program", TYPE_ERRORS.values(), ids=TYPE_ERRORS)
def test_xgboosts_type_errors_are_ours_too(program):
    with pytest.raises(TypeError):
        program(xgb)
    with pytest.raises(TypeError) as raised:
        program(gb)
    assert isinstance(raised.value, gb.GlassboostError)


WORDS = {
    "Keyword argument": TYPE_ERRORS["positional batch"],
    "Label contains NaN, infinity or a value too large": lambda lib: lib.DMatrix(X, Y * np.nan),
    "Input data contains `inf`": lambda lib: lib.DMatrix(np.full((2, 2), np.inf)),
    "Duplicates found: .*'a'": lambda lib: lib.DMatrix(X, feature_names=list("aabc")),
    "sample weight": lambda lib: lib.XGBRegressor().fit(X, Y, sample_weight=np.ones(70)),
    "equal to the number of query groups": lambda lib: lib.XGBRanker().fit(
        X, GRADES, group=GROUPS, sample_weight=np.arange(60)
    ),
    "Either `group` or `qid`": lambda lib: lib.XGBRanker().fit(X, GRADES),
    "Invalid classes": lambda lib: lib.XGBClassifier().fit(X, None),
    "Use the one in": lambda lib: lib.XGBRegressor(feature_weights=[1] * 4).fit(
        X, Y, feature_weights=[1] * 4
    ),
    "Found a category not in the training": lambda lib: scored_as_towns(lib, towns("Rome")),
    "index type must match": lambda lib: scored_as_towns(lib, towns(7)),
    "The data type doesn't match": lambda lib: scored_as_towns(lib, towns(7).astype(int)),
    "Unknown model format": lambda lib: trained(lib).save_raw("deprecated"),
    "doesn't": lambda lib: trained_on_towns(lib).get_split_value_histogram("town"),
    "Empty slice": lambda lib: trained(lib)[1:1],
    "Invalid": lambda lib: trained(lib)[2:1],
    ">= 0": lambda lib: trained(lib)[-1:],
    ">= 1": lambda lib: trained(lib)[::-1],
}


@pytest.mark.parametrize("library", [gb, xgb], ids=["ours", "theirs"])
@pytest.mark.parametrize("words", WORDS)
def test_errors_hold_the_words_that_programs_match_on(library, words):
    with pytest.raises((ValueError, TypeError), match=words):
        WORDS[words](library)


@pytest.mark.parametrize("library", [gb, xgb], ids=["ours", "theirs"])
def test_early_stopping_is_not_implemented_for_a_forest(library):
    with pytest.raises(NotImplementedError):
        library.XGBRFRegressor().set_params(early_stopping_rounds=2).fit(X, Y)


@pytest.mark.parametrize("library", [gb, xgb], ids=["ours", "theirs"])
def test_sparse_pandas_columns_are_made_dense_with_a_warning(library):
    frame = pd.DataFrame({"a": pd.arrays.SparseArray([0.0, 2.0, 0.0], fill_value=0.0)})
    with pytest.warns(UserWarning, match="Sparse arrays from pandas"):
        assert library.DMatrix(frame).num_nonmissing() == 3


def test_an_array_for_an_estimator_that_knows_names_gets_scikit_learns_warning():
    def warnings_of(estimator, fitted_on):
        estimator.fit(fitted_on, Y)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            estimator.predict(X)
        assert all(issubclass(each.category, UserWarning) for each in caught)
        name = type(estimator).__name__
        return [str(each.message).replace(name, "it").split(".")[0] for each in caught]

    named = pd.DataFrame(X, columns=list("abcd"))
    for data in (named, pd.DataFrame(X), X):
        ours = warnings_of(gb.XGBRegressor(n_estimators=2), data)
        assert ours == warnings_of(LinearRegression(), data)
        assert len(ours) == (data is named)


def small_matrix(library=gb):
    X = np.random.default_rng(0).standard_normal((200, 3))
    return library.DMatrix(X, X[:, 0] + np.sin(50 * X[:, 1]))


def test_xgboost_loads_the_config_of_gbtree_with_dropout():
    ours = gb.train({"rate_drop": 0.5}, small_matrix(), 6)
    theirs = xgb.Booster(model_file=ours.save_raw())
    theirs.load_config(ours.save_config())
    expected = ours.predict(small_matrix())
    np.testing.assert_allclose(theirs.predict(small_matrix(xgb)), expected, atol=1e-5)


def test_an_update_keeps_the_best_round():
    old = gb.train({}, small_matrix(), 5)
    old.best_iteration = 2
    update = {"process_type": "update", "updater": "refresh", "refresh_leaf": False}
    assert gb.train(update, small_matrix(), 5, xgb_model=old).best_iteration == 2


def test_a_later_tree_method_replaces_an_earlier_updater():
    data = small_matrix()
    old = gb.train({"updater": "grow_colmaker"}, data, 1)
    tree = gb.train({"tree_method": "hist"}, data, 1, xgb_model=old).model.trees[1]
    assert np.isin(tree.threshold[tree.left >= 0], data.get_quantile_cut()[1]).all()


def test_expectiles_that_could_never_part_are_refused():
    params = {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.9], "base_score": 0.5}
    with pytest.raises(gb.GlassboostError, match="stay equal"):
        gb.train(params, small_matrix(), 1)


def test_an_objective_class_in_place_of_an_instance_is_named():
    class Own(gb.objective.Objective):
        def __call__(self, iteration, margin, data):
            return margin, margin

    with pytest.raises(gb.GlassboostError, match=r"Pass `Own\(\)`"):
        gb.train({}, small_matrix(), 1, obj=Own)
    with pytest.raises(gb.GlassboostError, match=r"Pass `Own\(\)`"):
        gb.XGBRegressor(objective=Own).fit(np.eye(3), np.arange(3))
