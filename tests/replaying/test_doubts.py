"""A replay takes what users have at hand, and shows no guess as a fact."""

import pickle

import numpy as np
import pytest
import xgboost as xgb

import glassboost as gb
from glassboost.replaying.summary import summary_of
from tests.replaying.models import BASE, CLASSES, LOGISTIC, RARE_SEED, is_verified, table, trained

ROWS = {"subsample": 0.7}


def test_one_changed_label_is_a_mismatch_of_the_data(replayed):
    X, y = table()
    model, _ = trained({}, X, y)

    trace, warned = replayed(model, gb.DMatrix(X, y + 5 * (np.arange(len(y)) == 0)))

    assert (warned, trace.provenance("gradient")) == (["data-mismatch"], "unknown")


@pytest.mark.parametrize("change", [lambda y: 2 * y, lambda y: y + 4, lambda y: np.exp(y / 1.5)])
def test_sampling_does_not_excuse_labels_on_another_scale(change, replayed):
    X, y = table()
    model, _ = trained(ROWS, X, y)

    assert replayed(model, gb.DMatrix(X, change(y)), ROWS)[1] == ["data-mismatch"]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("more", [{}, LOGISTIC, CLASSES, {"lambda": 50}, {"alpha": 20}], ids=str)
def test_a_model_of_unknown_draws_is_no_mismatch_of_its_own_data(share, more, replayed):
    params = {"subsample": share, "eta": 0.1} | more

    trace, warned = replayed(*trained(params | RARE_SEED, *table(more)), params)

    assert warned == ["draws-unknown"]
    assert "only a sample of these rows" in summary_of(trace)


@pytest.mark.parametrize("seed", range(4))
def test_a_sample_of_very_uneven_hessians_is_no_mismatch(seed, replayed):
    X, _ = table()
    rng = np.random.default_rng(seed)
    claims = (rng.random(len(X)) < 0.1) * rng.gamma(1, 50, len(X))
    params = {"objective": "reg:tweedie", "subsample": 0.2, "eta": 0.1, "base_score": None}
    model, data = trained(params, X, claims)

    assert not replayed(model, data, params)[1]
    assert replayed(model, gb.DMatrix(X, claims[::-1]), params)[1] == ["data-mismatch"]


@pytest.mark.parametrize("given", [{"subsample": 0.5}, {"objective": "reg:gamma"}], ids=str)
def test_a_parameter_that_the_model_contradicts_is_overridden_with_a_warning(given, replayed):
    trace, warned = replayed(*trained({}, *table()), given)

    assert warned == ["parameter-contradicted"]
    assert (trace.params["subsample"], trace.params["objective"]) == (1, "reg:squarederror")


def test_a_schedule_of_eta_is_followed(replayed):
    X, y = table()
    schedule = xgb.callback.LearningRateScheduler([0.25, 0.2, 0.1, 0.1])
    model = xgb.train(BASE, xgb.DMatrix(X, y), 4, callbacks=[schedule])

    trace, warned = replayed(bytes(model.save_raw("json")), gb.DMatrix(X, y))

    assert is_verified(trace)
    assert not warned
    assert [trace.params_at(i)["eta"] for i in range(4)] == [0.3, 0.25, 0.2, 0.1]
    assert "eta by round" in summary_of(trace)


def squared_error(label, margin):
    return margin - label, np.ones_like(label)


@pytest.mark.parametrize(
    "estimator",
    [
        xgb.XGBRFRegressor(),
        xgb.XGBRegressor(importance_type="gain", early_stopping_rounds=2),
        xgb.XGBRegressor(objective=squared_error),
    ],
    ids=["forest", "stopped", "custom"],
)
def test_an_estimators_own_parameters_bring_no_warning(estimator, replayed):
    X, y = table()
    estimator.set_params(n_estimators=6, max_depth=3, n_jobs=1)
    estimator.fit(X, y, eval_set=[(X, y)], verbose=False)

    assert not replayed(estimator, gb.DMatrix(X, y), estimator.get_params())[1]


def test_xgboosts_matrices_serve_as_data_and_evaluation_sets(replayed):
    X, y = table(holes=0.1)
    weight = np.linspace(0.5, 2, len(y))
    matrix = xgb.DMatrix(X, y, weight=weight)

    trace, _ = replayed(trained({}, X, y, weight=weight)[0], matrix, evals=[(matrix, "train")])

    assert is_verified(trace)
    assert len(trace.metrics) == 6


@pytest.mark.parametrize("seed", range(4))
def test_a_sampled_file_alone_gives_its_eta_and_subsample(seed, replayed):
    params = ROWS | {"eta": 0.2, "seed": seed, "base_score": None}

    trace, _ = replayed(*trained(params, *table()))

    inferred = trace.manifest["details"]["replay"]["inferred"]
    assert (inferred["eta"], inferred["subsample"]) == (0.2, 0.7)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"max_depth": 4}, "A's max_depth is inferred"),
        (ROWS | {"seed": 987654}, "only a part of it was used"),
        ({"interaction_constraints": "[[0,1],[2,3,4,5]]"}, "if B sampled columns"),
    ],
)
def test_a_diff_of_bare_files_says_what_it_guessed(change, words, replayed):
    X, y = table(coarse=True)
    traces = [replayed(*trained(params, X, y, 1))[0] for params in ({}, change)]

    assert words in gb.diff(*traces).first.cause


def test_a_diff_says_that_the_data_did_not_train_the_models(replayed):
    X, y = table()
    wrong = gb.DMatrix(X[::-1], y)
    traces = [replayed(trained({"eta": eta}, X, y)[0], wrong)[0] for eta in (0.3, 0.2)]

    assert "trained on other data" in gb.diff(*traces).first.cause


@pytest.mark.parametrize(
    ("change", "factor", "stage"),
    [({}, 1, None), ({"eta": 0.2}, 1, "leaf"), ({"max_bin": 8}, 1, "cuts"), ({}, -1, "input")],
)
def test_a_quantile_matrixs_bin_edges_are_not_other_input(
    change, factor, stage, replayed, tmp_path
):
    X, y = table()
    matrix = xgb.QuantileDMatrix(X, y)
    xgb.train(BASE, matrix, 6, callbacks=[gb.xgboost.watch(matrix, gb.Recorder(tmp_path / "a"))])
    X[:, 0] *= factor

    first = gb.diff(tmp_path / "a", replayed(*trained(change, X, y), BASE | change)[0]).first

    assert (first and first.stage) == stage


def test_a_watched_estimator_can_be_pickled_to_predict():
    X, y = table()
    watch = gb.xgboost.watch(xgb.DMatrix(X, y), gb.Observer(lambda event: None))
    fitted = xgb.XGBRegressor(n_estimators=2, n_jobs=1, callbacks=[watch]).fit(X, y)

    loaded = pickle.loads(pickle.dumps(fitted))

    assert (loaded.predict(X) == fitted.predict(X)).all()
    with pytest.raises(gb.GlassboostError, match="was pickled"):
        loaded.fit(X, y)


def test_cross_validation_is_refused():
    matrix = xgb.DMatrix(*table())

    with pytest.raises(gb.GlassboostError, match="one fold"):
        xgb.cv(BASE, matrix, 2, callbacks=[gb.xgboost.watch(matrix)])
