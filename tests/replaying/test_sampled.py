"""A sampled model's rows and columns are drawn again, and count only if they fit the model."""

import json

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.analysis.why.deeper import evaluate_leaf
from glassboost.replaying.sources.xgboost.twister import Twister
from tests.replaying import sampled_releases
from tests.replaying.models import (
    BASE,
    CLASSES,
    DART,
    LOGISTIC,
    RARE_SEED,
    is_verified,
    table,
    trained,
)
from tests.watching import Log

ROWS, TREES = {"subsample": 0.7}, {"colsample_bytree": 0.7}
LEVELS, NODES = {"colsample_bylevel": 0.5}, {"colsample_bynode": 0.5}
BOTH = ROWS | TREES
RELEASES = sampled_releases.stored()


def has_verified_draws(trace):
    known = trace.provenance("sample"), trace.provenance("columns")
    return is_verified(trace) and known == ("verified", "verified")


def test_the_generator_is_the_mersenne_twister():
    twister = Twister(2**32 + 5)

    words = [twister.word() for _ in range(1500)]

    assert words == np.random.RandomState(5).randint(0, 2**32, 1500, np.uint32).tolist()


@pytest.mark.parametrize(
    "params",
    [
        BOTH | LOGISTIC | {"nthread": 3},
        BOTH | LEVELS | NODES | CLASSES,
        BOTH | LEVELS | {"num_parallel_tree": 2},
        BOTH | NODES | CLASSES | {"multi_strategy": "multi_output_tree"},
        ROWS | NODES | {"grow_policy": "lossguide", "max_leaves": 7, "max_depth": 0},
        ROWS | NODES | {"max_leaves": 6, "max_depth": 5},
        BOTH | NODES | DART | {"skip_drop": 0.2, "one_drop": True},
        BOTH | {"objective": "reg:absoluteerror"},
        BOTH | {"seed_per_iteration": True},
        BOTH | LEVELS | {"tree_method": "exact"},
        BOTH | LEVELS | CLASSES | {"tree_method": "approx", "num_parallel_tree": 2},
    ],
    ids=str,
)
def test_a_sampled_model_verifies_at_every_node(params, replayed):
    params = BASE | params | RARE_SEED

    trace, warned = replayed(*trained(params, *table(params, coarse=True), 8), params)

    assert has_verified_draws(trace)
    assert "unknown" not in trace.table("nodes")["stop_reason"].to_pylist()
    assert not warned


@pytest.mark.parametrize("case", sampled_releases.CASES)
@pytest.mark.parametrize("release", RELEASES)
def test_other_releases_verify(release, case, replayed):
    model, params = json.dumps(RELEASES[release][case]).encode(), sampled_releases.CASES[case]

    trace, warned = replayed(model, sampled_releases.matrix_of(gb), params)

    assert has_verified_draws(trace)
    assert not warned


def test_the_rows_are_those_that_moved_xgboosts_leaves(replayed):
    """With a leaf for each row that it saw, XGBoost's tree shows its sample."""
    X = np.arange(200, dtype=np.float32)[:, None]
    params = ROWS | {"eta": 1, "lambda": 0, "max_depth": 12, "tree_method": "exact"}
    model, data = trained(params, X, X[:, 0], 1)
    fitted = xgb.Booster(model_file=bytearray(model)).predict(xgb.DMatrix(X))

    trace, _ = replayed(model, data, BASE | params, "full")

    assert_array_equal(trace.get("sample", 0), np.isclose(fitted, X[:, 0], atol=1e-3))


@pytest.mark.parametrize("library", [xgb, gb], ids=["xgboost", "glassboost"])
@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.8, "colsample_bytree": 0.5, "seed": 42, "eta": 0.1, "reg_alpha": 2.0},
        {"subsample": 0.73482, "colsample_bynode": 0.5, "seed": 2024, "reg_lambda": 5.0},
        {"colsample_bytree": 0.5, "seed": 123},
    ],
    ids=str,
)
def test_a_file_alone_gives_its_seed_and_its_shares(params, library, replayed):
    X, y = table()
    model = library.train(BASE | params, library.DMatrix(X, y), 25).save_raw("json")

    trace, warned = replayed(bytes(model), gb.DMatrix(X, y))

    assert has_verified_draws(trace)
    assert {name: trace.params[name] for name in params} == pytest.approx(params, abs=3e-4)
    assert not warned


def test_a_file_of_approx_has_the_rows_of_hist_but_other_columns(replayed):
    assert has_verified_draws(replayed(*trained(BOTH | {"tree_method": "approx"}, *table(), 25))[0])


@pytest.mark.parametrize("with_stats", [True, False])
def test_a_dump_verifies_although_it_names_no_release(with_stats, replayed):
    X, y = table()
    trees = xgb.train(BASE | BOTH, xgb.DMatrix(X, y), 12).get_dump("", with_stats, "json")
    params = BASE | BOTH | {"objective": "reg:squarederror"}

    trace, _ = replayed(f"[{','.join(trees)}]".encode(), gb.DMatrix(X, y), params)

    assert trace.provenance("sample") == trace.provenance("columns") == "verified"


def test_an_unsampled_file_is_given_no_draws(replayed):
    trace, _ = replayed(*trained({}, *table(), 25))

    assert "draws" not in trace.manifest["details"]["replay"]


@pytest.mark.parametrize("more", [NODES, {"tree_method": "exact"}], ids=str)
def test_a_replay_of_our_own_model_has_the_samples_of_its_training(more, replayed):
    params, log = BASE | BOTH | LEVELS | CLASSES | more, Log()
    data = gb.DMatrix(*table(params), feature_weights=np.arange(1, 7))
    booster = gb.train(params, data, 3, callbacks=[gb.Observer(log.append, ["sample", "columns"])])

    trace, _ = replayed(booster, data, level="full")

    assert has_verified_draws(trace)
    for event in log.events("sample") + log.events("columns"):
        assert_array_equal(trace.get(event.keyword, event.iteration, event.tree), event.array)


def test_feature_weights_come_from_xgboosts_matrix(replayed):
    matrix = xgb.DMatrix(*table(), feature_weights=np.arange(1, 7))

    assert has_verified_draws(replayed(xgb.train(BASE | BOTH | NODES, matrix, 6), matrix)[0])


@pytest.mark.parametrize("params", [BOTH, TREES | NODES], ids=str)
@pytest.mark.parametrize("is_from_file", [False, True])
def test_a_training_that_went_on_verifies(params, is_from_file, replayed):
    matrix = xgb.DMatrix(*table())
    first = xgb.train(BASE | params, matrix, 6)
    earlier = first.save_raw() if is_from_file else first

    trace, _ = replayed(xgb.train(BASE | params, matrix, 6, xgb_model=earlier), matrix)

    assert has_verified_draws(trace)


@pytest.mark.parametrize("is_told", [True, False], ids=["told", "untold"])
@pytest.mark.parametrize("params", [LOGISTIC, LOGISTIC | {"scale_pos_weight": 2}, CLASSES], ids=str)
def test_a_few_changed_labels_are_a_mismatch_and_not_sampling(params, is_told, replayed):
    X, y = table(params, n_rows=2000)
    model, _ = trained(BOTH | params, X, y)
    y[::50] = y[::50] == 0

    _, warned = replayed(model, gb.DMatrix(X, y), BASE | BOTH | params if is_told else None)

    assert warned == ["data-mismatch"]


def test_a_draw_that_is_not_found_is_named_once_and_verifies_nothing(replayed):
    trace, warned = replayed(*trained(BOTH | RARE_SEED, *table(), 12), BOTH)

    assert warned == ["draws-unknown"]
    assert trace.provenance("sample") == trace.provenance("columns") == "unknown"


def test_a_later_training_with_an_unknown_seed_is_no_mismatch(replayed):
    matrix = xgb.DMatrix(*table())
    first = xgb.train(BASE | ROWS, matrix, 4)
    model = xgb.train(BASE | ROWS | RARE_SEED, matrix, 4, xgb_model=first)

    assert replayed(bytes(model.save_raw()), matrix, BASE | ROWS)[1] == ["draws-unknown"]


def test_a_summary_recomputes_the_samples_and_explains_a_leaf_on_them(replayed):
    params = BASE | BOTH | NODES | CLASSES
    model, data = trained(params, *table(params))
    full, _ = replayed(model, data, params, "full")

    summary = gb.open_trace(replayed(model, data, params)[0].path, data)

    for iteration in (4, 1):
        for keyword in ("sample", "columns", "histogram", "split_candidates"):
            place = {"node": 2} if keyword in ("histogram", "split_candidates") else {}
            found = summary.get(keyword, iteration, 1, **place)
            assert_array_equal(found, full.get(keyword, iteration, 1, **place))
    nodes = summary.get("tree", 4, 1)
    leaf = int(np.flatnonzero(nodes["stop_reason"] == "max_depth")[0])
    deeper, _ = evaluate_leaf(summary, 4, 1, nodes, leaf)
    assert_allclose(deeper["hess"], summary.model.trees[13].cover[leaf], rtol=1e-5)


@pytest.mark.parametrize(
    "edit",
    [{"starts": []}, {"starts": [0, 7, 1, 2**60]}, {"subsample": "x"}, {"colsample_bytree": -3},
     {"method": 5}, {"dart_words": [2**62]}, {"max_depth": [1]}, {"subsample": {}}],
    ids=str,
)  # fmt: skip
def test_an_edited_recipe_is_refused(edit, replayed):
    model, data = trained(BOTH, *table())
    trace, _ = replayed(model, data, BASE | BOTH)
    manifest = json.loads((trace.path / "manifest.json").read_text())
    manifest["details"]["replay"]["draws"]["rule"] |= edit
    (trace.path / "manifest.json").write_text(json.dumps(manifest))

    with pytest.raises(gb.GlassboostError, match=r"damaged.*draws"):
        gb.open_trace(trace.path, data).get("sample", 2)


@pytest.mark.parametrize("first_rounds", [0, 3])
def test_watching_recovers_the_samples_and_leaves_the_model_alone(first_rounds, tmp_path):
    params, matrix = BASE | BOTH | NODES, xgb.DMatrix(*table())

    def train(*callbacks):
        earlier = xgb.train(params, matrix, first_rounds).save_raw() if first_rounds else None
        return xgb.train(params, matrix, 6, callbacks=callbacks, xgb_model=earlier).save_raw()

    watched = train(gb.xgboost.watch(matrix, gb.Recorder(tmp_path)))

    assert watched == train()
    assert has_verified_draws(gb.open_trace(tmp_path))


def test_watching_follows_the_samples_until_subsample_changes(tmp_path):
    class Halve(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 2:
                model.set_param("subsample", 0.35)

    matrix, log = xgb.DMatrix(*table()), Log()
    watch = gb.xgboost.watch(matrix, gb.Observer(log.append, "sample"), gb.Recorder(tmp_path))

    xgb.train(BASE | ROWS, matrix, 6, callbacks=[Halve(), watch])

    assert [event.iteration for event in log.events("sample")] == [0, 1, 2]
    assert gb.open_trace(tmp_path).provenance("sample") == "unknown"


@pytest.mark.parametrize("is_told", [True, False], ids=["told", "untold"])
@pytest.mark.parametrize(
    ("change", "stage"),
    [
        ({"nthread": 2}, None),
        ({"base_score": 0.4}, "intercept"),
        ({"max_bin": 30}, "cuts"),
        ({"scale_pos_weight": 1.05}, "gradient"),
        ({"subsample": 0.71}, "sampling"),
        ({"seed": 42}, "sampling"),
        ({"colsample_bytree": 0.9}, "sampling"),
        ({"colsample_bynode": 0.8}, "sampling"),
        ({"max_depth": 4}, "split"),
        ({"gamma": 15}, "split"),
        ({"min_child_weight": 20}, "split"),
        ({"eta": 0.301}, "leaf"),
    ],
    ids=str,
)
def test_a_change_between_sampled_models_is_placed(change, stage, is_told, replayed):
    common = BASE | LOGISTIC | BOTH | NODES
    a, b = (
        replayed(*trained(params, *table(common), 12), params if is_told else None)[0]
        for params in (common, common | change)
    )

    first = gb.diff(a, b).first

    assert (first and (first.stage, first.iteration)) == (stage and (stage, 0))
