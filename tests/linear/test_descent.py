"""gblinear's training: XGBoost's weights, the elastic net's optimum, and the same bits anywhere."""

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet

import glassboost as gb
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from glassboost.foundation.params import resolve
from glassboost.training.trainer import Trainer
from tests.datasets import real_set
from tests.linear.tables import CLASSES, DESCENT, LINEAR, as_sparse, table, weights_of
from tests.workers import on_workers

FIXED_ORDER = {
    "defaults": LINEAR,
    "elastic net": DESCENT | {"alpha": 0.05, "lambda": 0.3, "eta": 0.8},
    "logistic": LINEAR | {"objective": "binary:logistic", "scale_pos_weight": 2},
    "classes": LINEAR | CLASSES | {"alpha": 0.01},
    "greedy": DESCENT | CLASSES | {"feature_selector": "greedy"},
    "greedy top 2": DESCENT | {"feature_selector": "greedy", "top_k": 2},
    "thrifty": DESCENT | CLASSES | {"feature_selector": "thrifty"},
    "thrifty top 3": DESCENT | {"feature_selector": "thrifty", "top_k": 3, "alpha": 0.1},
    "tolerance": LINEAR | {"tolerance": 0.3},
    "poisson": LINEAR | {"objective": "count:poisson"},
    "tweedie": LINEAR | {"objective": "reg:tweedie"},
    "quantiles": LINEAR | {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
    "absolute": LINEAR | {"objective": "reg:absoluteerror", "base_score": 0.1},
}
SETTINGS = FIXED_ORDER | {
    "shuffle": LINEAR | {"feature_selector": "shuffle", "seed": 3},
    "random": DESCENT | CLASSES | {"feature_selector": "random"},
}


def assert_trains_as_xgboost(params, X, y, rounds=8, obj=None, **matrix):
    """XGBoost rounds each product to float32, and rounds compound that. So allow 1e-4."""
    ours_data, data = gb.DMatrix(X, y, **matrix), xgb.DMatrix(X, y, **matrix)
    ours = gb.train(params, ours_data, rounds, obj=obj)
    theirs = xgb.train(params | {"nthread": 1}, data, rounds, obj=obj)
    margin, weights = theirs.predict(data, output_margin=True), weights_of(theirs)
    close = 1e-4 * np.abs(margin).max()
    assert_allclose(ours.predict(ours_data, output_margin=True), margin, atol=close)
    assert_allclose(weights_of(ours), weights, atol=1e-4 * np.abs(weights).max())


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
@pytest.mark.parametrize("setting", FIXED_ORDER)
def test_weights_are_xgboosts(setting, container):
    params = FIXED_ORDER[setting]
    X, y = table(params=params)
    weight = np.random.default_rng(1).random(len(y)) * 3
    assert_trains_as_xgboost(params, container(X), y, weight=weight)


@pytest.mark.parametrize(
    "name",
    ["adult", "california_housing", "letter", "yeast", "agaricus", "car_insurance", "veterans"],
)
def test_weights_are_xgboosts_on_real_tables(name):
    X, y, params, extra = real_set(name)
    X = pd.get_dummies(X, dtype=np.float32) if isinstance(X, pd.DataFrame) else X
    X = X.to_numpy(np.float32) if isinstance(X, pd.DataFrame) else X
    assert_trains_as_xgboost(params | LINEAR | {"lambda": 0.001}, X, y, rounds=5, **extra)


def test_offsets_and_several_targets_are_xgboosts():
    X, y = table()
    targets = np.column_stack([y, 5 - 2 * y])
    assert_trains_as_xgboost(LINEAR, X, targets)
    assert_trains_as_xgboost(LINEAR, X, targets, base_margin=np.nan_to_num(X[:, :2]))


def test_rows_with_negative_hessians_are_left_out_as_in_xgboost():
    def objective(margin, data):
        return margin - data.get_label(), np.where(np.arange(len(margin)) % 5, 1.5, -1)

    assert_trains_as_xgboost(LINEAR, *table(), obj=objective)


@pytest.mark.parametrize("scale", [1e6, 1e12])
def test_an_outlier_that_has_no_weight_costs_the_other_rows_no_precision(scale):
    X, y = table()
    weight = np.r_[0, np.ones(len(y) - 1)]
    expected = weights_of(gb.train(LINEAR, gb.DMatrix(X, y, weight=weight), 5))
    X[0] = scale
    found = weights_of(gb.train(LINEAR, gb.DMatrix(X, y, weight=weight), 5))
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("selector", ["cyclic", "shuffle", "random", "greedy", "thrifty"])
def test_every_selector_reaches_the_elastic_nets_optimum(selector):
    X, y = table()
    X = np.nan_to_num(X)
    params = DESCENT | {"feature_selector": selector, "alpha": 0.1, "lambda": 0.3, "eta": 1}
    found = weights_of(gb.train(params, gb.DMatrix(X, y), 100))[:-1, 0]
    expected = ElasticNet(0.4, l1_ratio=0.25, tol=1e-10).fit(X.astype(float), y).coef_
    assert_allclose(found, expected, atol=1e-5)
    assert_array_equal(found == 0, expected == 0)


@pytest.mark.parametrize("selector", ["greedy", "thrifty"])
def test_a_lone_feature_is_fitted(selector):
    x = np.linspace(-1, 1, 50)[:, None]
    booster = gb.train(DESCENT | {"feature_selector": selector}, gb.DMatrix(x, 3 * x), 30)
    assert weights_of(booster)[0, 0] == pytest.approx(3)


def test_the_seed_and_the_round_choose_the_order():
    data, params = gb.DMatrix(*table()), LINEAR | {"feature_selector": "shuffle"}
    runs = [gb.train(params | {"seed": seed}, data, 2) for seed in (0, 0, 1, 2)]
    assert len({weights_of(booster).tobytes() for booster in runs}) == 3


@pytest.mark.parametrize("setting", SETTINGS)
def test_threads_row_order_and_zeros_stored_or_absent_change_no_bit(setting):
    params = SETTINGS[setting]
    X, y = table(130_000, params=params)  # Enough for threads to share a column's rows.
    order = np.random.default_rng(0).permutation(len(y))
    runs = [(1, X, y), (2, X, y), (3, X[order], y[order]), (1, as_sparse(X), y)]
    runs += [(2, as_sparse(X), y)]
    models = [gb.train(params | {"nthread": n}, gb.DMatrix(*rows), 2) for n, *rows in runs]
    assert len({weights_of(model).tobytes() for model in models}) == 1


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
@pytest.mark.parametrize("setting", SETTINGS)
def test_sharing_rows_among_workers_changes_no_bit(setting, container):
    params, shares = SETTINGS[setting], [slice(0, 100), slice(0, 0), slice(100, 500)]
    X, y = table(params=params)

    def fit(rows, **options):
        trainer = Trainer(resolve(params), gb.DMatrix(container(X[rows]), y[rows]), **options)
        for _ in range(6):
            trainer.boost()
        return trainer.model.linear.values.tobytes(), trainer.model.linear.converged_on

    assert set(on_workers(3, lambda c: fit(shares[c.rank], collective=c))) == {fit(slice(None))}


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_resumed_run_equals_an_unbroken_one(setting, container):
    params = SETTINGS[setting]
    X, y = table(params=params)
    data, model = gb.DMatrix(container(X), y), None
    for _ in range(4):
        model = gb.train(params, data, 3, xgb_model=model).save_raw("json")
    assert model == gb.train(params, data, 12).save_raw("json")


@pytest.mark.parametrize("changes", [{"lambda": 10}, {"tolerance": 0}, "labels"], ids=str)
def test_a_converged_model_moves_again_when_the_problem_changes(changes):
    X, y = table()
    params, data = FIXED_ORDER["tolerance"], gb.DMatrix(X, y)
    converged = gb.train(params, data, 20)
    assert_array_equal(weights_of(gb.train(params, data, 40)), weights_of(converged))
    params, data = (params, gb.DMatrix(X, -y)) if changes == "labels" else (params | changes, data)
    moved = gb.train(params, data, 1, xgb_model=converged)
    assert (weights_of(moved) != weights_of(converged)).any()


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
def test_a_matrix_on_disk_gives_the_same_bits(container, tmp_path):
    X, y = table(params=CLASSES)

    class Batches(gb.DataIter):
        def reset(self):
            self.starts = [0, 200, 400]

        def next(self, input_data):
            if not self.starts:
                return False
            start = self.starts.pop(0)
            input_data(data=container(X[start : start + 200]), label=y[start : start + 200])
            return True

    expected = weights_of(gb.train(LINEAR | CLASSES, gb.DMatrix(X, y), 3))
    with gb.ExtMemQuantileDMatrix(Batches(tmp_path / "cache", min_cache_page_bytes=1)) as data:
        assert len([*data.blocks()]) == 3
        assert_array_equal(weights_of(gb.train(LINEAR | CLASSES, data, 3)), expected)
    assert not [*tmp_path.iterdir()]


def test_scores_in_training_are_those_of_the_saved_model():
    (X, y), (new_X, new_y), scores = table(), table(seed=1), {}
    sets = [(gb.DMatrix(X, y), "train"), (gb.DMatrix(as_sparse(new_X), new_y), "new")]
    booster = gb.train(LINEAR, sets[0][0], 4, sets, evals_result=scores, verbose_eval=False)
    for data, name in sets:
        again = gb.Booster(model_file=booster.save_raw()).eval(data)
        assert float(again.split(":")[1]) == pytest.approx(scores[name]["rmse"][-1], rel=1e-15)


def test_divergence_is_an_error_that_leaves_a_finite_model():
    data = gb.DMatrix(*table())
    booster = gb.Booster(LINEAR | {"eta": 30}, [data])
    with pytest.raises(GlassboostError, match=r"In round \d+, .* diverged: lower `eta`"):
        [booster.update(data, iteration) for iteration in range(100)]
    assert np.isfinite(weights_of(booster)).all()


def test_features_too_small_to_move_a_weight_are_named_as_the_cause():
    X, y = table()
    with pytest.warns(GlassboostWarning, match="Scale the features"):
        gb.train(LINEAR, gb.DMatrix(X * 1e-7, y), 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_the_unit_of_the_labels_only_scales_the_weights(scale):
    X, y = table()
    plain, scaled = (weights_of(gb.train(LINEAR, gb.DMatrix(X, y * s), 3)) for s in (1, scale))
    assert_array_equal(scaled, plain * np.float32(scale))


@pytest.mark.parametrize("mean", [-1000, 0, 1000])
def test_a_variance_and_expectiles_are_fitted_whatever_the_labels_mean(mean):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 2))
    data = gb.DMatrix(X, (y := mean + X[:, 0] + 2 * rng.standard_normal(4000)))
    normal = gb.train(LINEAR | {"objective": "reg:normal"}, data, 20).predict(data)
    assert np.exp(normal[:, 1]).mean() == pytest.approx(4, rel=0.1)  # Sampling error is 2%.
    levels = {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]}
    errors = y[:, None] - gb.train(LINEAR | levels, data, 50).predict(data)
    assert_allclose(errors.clip(max=0).sum(0) / -np.abs(errors).sum(0), [0.2, 0.8], atol=0.01)


def test_categories_are_refused():
    frame = pd.DataFrame({"city": pd.Categorical(["a", "b", "a"]), "x": [1.0, 2, 3]})
    with pytest.raises(GlassboostError, match="categorical features, such as 'city'"):
        gb.train(LINEAR, gb.DMatrix(frame, [0, 1, 2], enable_categorical=True))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (LINEAR | {"feature_selector": "greedy"}, "needs updater='coord_descent'"),
        (LINEAR | {"updater": "grow_quantile_histmaker"}, "'shotgun' or 'coord_descent'"),
        ({"updater": "coord_descent"}, "needs booster='gblinear'"),
    ],
)
def test_an_updater_must_suit_the_booster_and_the_selector(params, message):
    with pytest.raises(GlassboostError, match=message):
        gb.train(params, gb.DMatrix(*table()))


@pytest.mark.parametrize(
    ("params", "names"),
    [
        (LINEAR | {"max_depth": 3, "subsample": 0.5}, "max_depth, subsample"),
        (DESCENT | {"top_k": 2}, "top_k"),
        (LINEAR | {"device": "cuda"}, "device"),
        ({"tolerance": 0.1}, "tolerance"),
    ],
)
def test_parameters_of_no_effect_are_named(params, names):
    with pytest.warns(GlassboostWarning, match=f"not used by .*: {names}"):
        gb.train(params, gb.DMatrix(*table()), 1)
