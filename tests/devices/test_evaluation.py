"""Evaluation sets, their margins and the common metrics stay on a device, with the CPU's bits."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.sparse import csr_array

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.grow.gpu import prediction
from glassboost.grow.gpu.discovery import open_device
from glassboost.grow.processors import open_processor
from glassboost.metrics import make_metric
from glassboost.objectives import Task, make_objective
from tests.datasets import real_set
from tests.devices.test_same_bits import CLASSES, Batches, matrix
from tests.watching import CATEGORICAL, as_sparse, mixed_table

BINARY = {"objective": "binary:logistic", "eval_metric": ["logloss", "error@0.4", "auc"]}
BY_CELL = ["rmse", "rmsle", "mae", "mape", "mphe", "logloss", "error", "error@0.3"]
BY_CELL += ["poisson-nloglik", "gamma-nloglik", "gamma-deviance"]
BY_CELL += [f"tweedie-nloglik@{power}" for power in (1, 1.3)]
CURVES, BY_CLASS = ["auc", "aucpr"], ["mlogloss", "merror"]


def both_scores(gpu, params, names, margin, **meta):
    """Return what the device finds by itself, and what the host's metrics find."""
    params, margin = resolve(params, None), np.asarray(margin, np.float32).reshape(len(margin), -1)
    objective, metrics = make_objective(params), [make_metric(name, params) for name in names]
    task = Task(gb.DMatrix(np.zeros((len(margin), 1)), **meta).meta)
    (found,) = open_processor(gpu, 1).scores(objective, metrics, [(margin, task)])
    predictions = objective.metric_input(margin)
    with warnings.catch_warnings(action="ignore"):
        return found, {metric.name: metric(predictions, task) for metric in metrics}


def assert_found_if_finite(found, expected):
    assert found == {name: score for name, score in expected.items() if np.isfinite(score)}


def weights(kind, n_rows, rng):
    if kind == "plain":
        return None
    weight = rng.random(n_rows) * (rng.random(n_rows) > 0.1)
    return weight * 10.0 ** rng.integers(-20, 20, n_rows) if kind == "wild" else weight


@pytest.mark.parametrize("weighting", ["plain", "weighted", "wild"])
@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "count:poisson"])
@pytest.mark.parametrize("shape", [(5001, 1), (1500, 3)])
def test_means_over_cells_are_the_cpus(gpu, objective, weighting, shape):
    rng = np.random.default_rng(0)
    margin = rng.standard_normal(shape) * 3
    margin = np.abs(margin) if objective == "reg:squarederror" else margin
    meta = {"label": rng.random(shape), "weight": weights(weighting, shape[0], rng)}
    params = {"objective": objective, "huber_slope": 0.7}
    found, expected = both_scores(gpu, params, BY_CELL, margin, **meta)
    assert found == expected


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "count:poisson"])
def test_single_terms_are_the_cpus_from_subnormal_to_infinite(gpu, objective):
    """In a long sum, the largest terms would hide the last bits of the others."""
    sizes = [0, 1e-42, 1e-20, 1e-7, 0.3, 1, 17, 88, 104, 1e20, np.inf]
    for margin in [*sizes, *np.negative(sizes), np.nan]:
        for label in (0, 1e-40, 0.37, 1):
            given = gpu, {"objective": objective}, BY_CELL, [margin]
            assert_found_if_finite(*both_scores(*given, label=[label]))


def test_a_row_of_no_weight_counts_for_nothing_even_if_its_term_is_infinite(gpu):
    found, expected = both_scores(gpu, {}, ["mape"], [1, 3], label=[0, 2], weight=[0, 5])
    assert found == expected == {"mape": 0.5}


@pytest.mark.parametrize("weighting", ["plain", "wild"])
@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax", "binary:logistic"])
@pytest.mark.parametrize("spread", [1e-7, 1.0, 200.0])
def test_means_over_classes_are_the_cpus_with_ties(gpu, objective, weighting, spread):
    rng = np.random.default_rng(0)
    margin = rng.integers(-3, 3, (4500, 5)) * spread
    meta = {"label": rng.integers(0, 5, 4500), "weight": weights(weighting, 4500, rng)}
    params = {"objective": objective, "num_class": 5}
    found, expected = both_scores(gpu, params, BY_CLASS, margin, **meta)
    assert found == expected
    margin[::3, 2], margin[1::7, 1] = np.nan, np.inf
    assert_found_if_finite(*both_scores(gpu, params, BY_CLASS, margin, **meta))


@pytest.mark.parametrize("weighting", ["plain", "weighted", "wild"])
@pytest.mark.parametrize("n_values", [1, 3, 700, 10**9])
@pytest.mark.parametrize("n_rows", [9, 2048, 9001])
def test_areas_are_the_cpus_with_ties_that_span_tiles(gpu, n_rows, n_values, weighting):
    rng = np.random.default_rng(0)
    margin = rng.integers(0, n_values, n_rows) / n_values * rng.choice([-30.0, 30.0], n_rows)
    label = rng.random(n_rows) if weighting == "wild" else np.arange(n_rows) % 3 == 0
    meta = {"label": label, "weight": weights(weighting, n_rows, rng)}
    for objective in ("binary:logistic", "binary:logitraw"):  # One ties high margins, one has -0.0.
        found, expected = both_scores(gpu, {"objective": objective}, CURVES, margin, **meta)
        assert found == expected


@pytest.mark.parametrize(
    ("margin", "label"),
    [([1, 2], [1, 1]), ([1, np.nan, 3], [0, 1, 1]), ([np.inf, -np.inf, 0], [0, 1, 1])],
)
def test_an_area_that_is_undefined_is_left_to_the_host(gpu, margin, label):
    assert_found_if_finite(*both_scores(gpu, {}, CURVES, margin, label=label))


@pytest.mark.parametrize(("free", "names"), [(10**4, ["mae", "auc"]), (5000, ["mae"]), (0, [])])
def test_a_metric_that_has_no_room_is_left_to_the_host(gpu, free, names, monkeypatch):
    monkeypatch.setattr(open_device(gpu), "free_bytes", lambda: free)
    found, _ = both_scores(gpu, {}, ["mae", "auc"], np.arange(100), label=np.arange(100) % 2)
    assert list(found) == names


def history(device, params, data, held_out, n_rounds=4, **options):
    found, evals = {}, [(data, "train"), *((each, f"test{i}") for i, each in enumerate(held_out))]
    given = {"evals": evals, "evals_result": found, "verbose_eval": False}
    booster = gb.train(params | {"device": device}, data, n_rounds, **given, **options)
    return [(name, list(scores.items())) for name, scores in found.items()], booster.save_raw()


def assert_same_history(gpu, *arguments, **options):
    assert history(gpu, *arguments, **options) == history("cpu", *arguments, **options)


def held_out_sets(params):
    rows = slice(2500, None)
    return [matrix(params, container, rows) for container in (np.asarray, as_sparse)]


RUNS = {
    "binary": BINARY,
    "classes": {**CLASSES, "eval_metric": BY_CLASS},
    "vector": {**CLASSES, "multi_strategy": "multi_output_tree"},
    "forest": {"num_parallel_tree": 2, "subsample": 0.7, "eval_metric": ["rmse", "mae"]},
}
PARTLY_ON_THE_HOST = {
    "mixed": {**CLASSES, "eval_metric": ["merror", "auc", "mlogloss"]},
    "another link": {"objective": "reg:quantileerror", "quantile_alpha": [0.7, 0.2]},
    "dart": {**BINARY, "booster": "dart", "rate_drop": 0.5},
}


@pytest.mark.parametrize(
    "params", (RUNS | PARTLY_ON_THE_HOST).values(), ids=RUNS | PARTLY_ON_THE_HOST
)
def test_every_round_has_the_cpus_scores_in_the_cpus_order(gpu, params):
    assert_same_history(gpu, params, matrix(params, rows=slice(2500)), held_out_sets(params))


def test_a_custom_metric_sees_the_cpus_predictions(gpu):
    def total(predictions, _):
        return "total", predictions.sum(dtype=float)

    data = matrix(BINARY, rows=slice(900))
    assert_same_history(gpu, BINARY, data, held_out_sets(BINARY), custom_metric=total)


def test_early_stopping_stops_where_the_cpus_does(gpu):
    params, data = BINARY | {"eta": 1}, matrix(BINARY, rows=slice(500))
    given = params, data, held_out_sets(params), 50
    found = history(gpu, *given, early_stopping_rounds=2)
    assert found == history("cpu", *given, early_stopping_rounds=2)
    assert 3 <= len(found[0][0][1][0][1]) < 50


def test_quantized_and_paged_sets_have_the_cpus_scores(gpu, tmp_path):
    X, y = mixed_table(3000)
    data = gb.QuantileDMatrix(X[:900], y[:900])
    parts = [{"data": X[rows], "label": y[rows]} for rows in (slice(900, 1900), slice(1900, None))]
    with gb.ExtMemQuantileDMatrix(Batches(parts, tmp_path), ref=data) as pages:
        assert_same_history(gpu, {}, data, [gb.QuantileDMatrix(X[900:], y[900:], ref=data), pages])


def test_wide_rows_base_margins_and_absent_zeros_have_the_cpus_scores(gpu):
    rng = np.random.default_rng(0)
    X = rng.integers(-1, 2, (900, 40)).astype(float)
    y, start = (X[:, ::13] == 0).sum(axis=1), rng.random(900)
    held_out = [gb.DMatrix(form(X), y, base_margin=start) for form in (np.asarray, csr_array)]
    data = gb.DMatrix(X, y, base_margin=start[::-1])
    (_, dense, sparse), _ = found = history(gpu, {}, data, held_out)
    assert found == history("cpu", {}, data, held_out)
    assert dense[1] == sparse[1]


@pytest.mark.filterwarnings("ignore:.*offset-mismatch")
def test_new_labels_weights_margins_and_devices_are_followed(gpu):
    def scores(devices):
        data, held_out = matrix(BINARY, rows=slice(900)), matrix(BINARY, n_rows=700)
        booster, rng = gb.Booster(BINARY, [data]), np.random.default_rng(0)
        changes = [held_out.set_label, held_out.set_weight, held_out.set_base_margin, len, len, len]
        for iteration, (change, device) in enumerate(zip(changes, devices, strict=True)):
            booster.set_param("device", device)
            booster.update(data, iteration)
            yield booster.eval(held_out), booster.predict(held_out).tobytes()
            change(rng.random(700))

    assert list(scores([gpu] * 4 + ["cpu", gpu])) == list(scores(["cpu"] * 6))


@pytest.mark.parametrize(
    ("params", "label", "message"),
    [
        (CLASSES, 3, "mlogloss needs labels that are whole"),
        (BINARY, 2, "auc needs labels from 0 to 1"),
        ({"eval_metric": "poisson-nloglik"}, -1, "needs labels of 0 or more"),
        ({"eval_metric": "merror"}, 0, "needs a probability for each class"),
        ({}, None, "has no label"),
    ],
)
def test_labels_that_do_not_suit_a_metric_are_named(gpu, params, label, message):
    held_out = gb.DMatrix(mixed_table(9)[0], None if label is None else [label] * 9, **CATEGORICAL)
    with pytest.raises(gb.GlassboostError, match=f"Evaluation set 'test': .*{message}"):
        gb.train(params | {"device": gpu}, matrix(params, n_rows=300), evals=[(held_out, "test")])


def test_a_set_of_one_class_warns_as_on_the_cpu(gpu):
    held_out = gb.DMatrix(mixed_table(9)[0], [1] * 9, **CATEGORICAL)
    with pytest.warns(UserWarning, match="auc is NaN"):
        history(gpu, BINARY, matrix(BINARY, n_rows=300), [held_out])


def counts_of_an_evaluation(gpu, params, held_out):
    """Return what the device counts in the fourth round's evaluation."""
    device, data = open_device(gpu), matrix(params, rows=slice(2500))
    evals = [(each, f"set{i}") for i, each in enumerate([data, *held_out])]
    boosters = [gb.Booster(params | {"device": each, "max_depth": 4}) for each in (gpu, "cpu")]
    for iteration in range(4):
        for booster in boosters:
            booster.update(data, iteration)
        before = device.counts.copy()
        assert boosters[0].eval_set(evals) == boosters[1].eval_set(evals)
    return device.counts - before


@pytest.mark.parametrize("params", RUNS.values(), ids=RUNS)
def test_an_evaluation_sends_the_new_trees_and_fetches_the_sums(gpu, params):
    large = [matrix(params, container, n_rows=20_000) for container in (np.asarray, as_sparse)]
    counts = counts_of_an_evaluation(gpu, params, large)
    assert (counts["copies"], counts["allocations"]) == (2, 0)
    assert counts["bytes"] < 2 * 20_000


def test_the_training_set_needs_no_trees(gpu):
    counts = counts_of_an_evaluation(gpu, BINARY, [])
    assert (counts["copies"], counts["allocations"]) == (1, 0)


@pytest.mark.parametrize("container", [np.asarray, as_sparse], ids=["dense", "sparse"])
def test_a_large_set_keeps_the_parts_that_fit_and_sends_the_others(gpu, container, monkeypatch):
    monkeypatch.setattr(prediction, "PART_BYTES", 20_000)
    monkeypatch.setattr(prediction, "HISTOGRAM_BUDGET_BYTES", 0)
    sent = []
    for room in (10**7, 10**5, 0):
        monkeypatch.setattr(prediction, "KEPT_SHARE", room / open_device(gpu).free_bytes())
        sent.append(counts_of_an_evaluation(gpu, {}, [matrix({}, container)])["copies"])
    assert 2 == sent[0] < sent[1] < sent[2]


def test_a_second_prediction_sends_no_trees_and_no_cells(gpu):
    device, data = open_device(gpu), matrix({}, n_rows=900)
    booster = gb.train({"device": gpu}, data, 3)
    first, before = booster.predict(data), device.counts.copy()
    assert booster.predict(data).tobytes() == first.tobytes()
    assert (device.counts - before)["bytes"] <= 2 * first.nbytes


def test_threads_may_predict_with_different_rounds(gpu):
    data = matrix({}, n_rows=900)
    booster, runs = gb.train({}, data, 6), [(i % 3, 6 - i % 2) for i in range(24)]

    def predict(rounds):
        return booster.predict(data, iteration_range=rounds).tobytes()

    expected = list(map(predict, runs))
    booster.set_param("device", gpu)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(predict, runs)) == expected


@pytest.mark.parametrize("name", ["higgs", "adult", "agaricus", "letter"])
def test_real_tables_have_the_cpus_scores_and_stop_in_the_same_round(gpu, name):
    X, y, params, extra = real_set(name)
    metrics = BY_CLASS if "num_class" in params else [*BINARY["eval_metric"], "aucpr"]
    whole = gb.DMatrix(X, y, weight=np.arange(len(y)) % 4 / 2, **extra)
    data, held_out = whole.slice(np.arange(600)), whole.slice(np.arange(600, 5600))
    given = params | {"eval_metric": metrics, "eta": 1, "max_depth": 3}, data, [held_out]
    assert_same_history(gpu, *given, 3 if name == "letter" else 20, early_stopping_rounds=2)
