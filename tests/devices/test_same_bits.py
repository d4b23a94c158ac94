"""A device gives the CPU's bits: in models, events, gradients and predictions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.grow import buffers
from glassboost.grow.gpu import discovery, lookahead, pages, prediction, source
from glassboost.grow.processors import open_processor
from glassboost.model.files import dumps
from glassboost.objectives import Task, make_objective
from glassboost.training.trainer import Trainer
from tests.objectives.clicks import UNBIASED, clicks
from tests.training.reducing import Reducing
from tests.training.reducing import matrix as several_targets
from tests.watching import CATEGORICAL, as_sparse, mixed_table, watch
from tests.workers import on_workers

CLASSES = {"objective": "multi:softprob", "num_class": 3}
BY_GRADIENT = {"subsample": 0.3, "sampling_method": "gradient_based"}
SETTINGS = {
    "squared": {},
    "logistic": {"objective": "binary:logistic", "scale_pos_weight": 3},
    "one-hot": {"max_cat_to_onehot": 20},
    "few categories": {"max_cat_to_onehot": 1, "max_cat_threshold": 3},
    "regularised": {"alpha": 3, "lambda": 0, "gamma": 4, "min_child_weight": 40},
    "clipped": {"max_delta_step": 0.4},
    "vector": {**CLASSES, "multi_strategy": "multi_output_tree", "min_child_weight": 9},
    "sampled vector": {**CLASSES, "multi_strategy": "multi_output_tree", **BY_GRADIENT},
    "monotone vector": {
        **CLASSES,
        "multi_strategy": "multi_output_tree",
        "monotone_constraints": (1, 0, -1),
        "alpha": 5,
        "max_delta_step": 0.7,
    },
    "lossguide": {**CLASSES, "grow_policy": "lossguide", "max_leaves": 30, "max_depth": 0},
    "constrained": {
        "monotone_constraints": (1, 0, -1),
        "interaction_constraints": [[0, 2], [1, 4]],
        "min_child_weight": 30,
    },
    "quantile": {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7], "subsample": 0.8},
    "later formulas": {**CLASSES, "formulas": "3.5"},
    "smoothed": {"objective": "reg:absoluteerror", "formulas": "3.4"},
    "columns": {"colsample_bytree": 0.9, "colsample_bylevel": 0.8, "colsample_bynode": 0.7},
    "forest": {**CLASSES, "subsample": 0.7, "num_parallel_tree": 2, "max_depth": 3},
    "by gradient": {**BY_GRADIENT, "seed": -5},
    "fine bins": {"max_bin": 4000, "max_depth": 3},  # Wider than a byte, and than local memory.
}
CONTAINERS = pytest.mark.parametrize("container", [np.asarray, as_sparse], ids=["dense", "sparse"])


def table(params, container=np.asarray, rows=slice(None), n_rows=5000):
    X, y = mixed_table(n_rows)
    if "num_class" in params:
        y = np.digitize(y, [0.5, 2])
    elif params.get("objective") == "binary:logistic":
        y = y > 1
    weight = np.random.default_rng(1).random(n_rows) + 0.5
    return {"data": container(X[rows]), "label": y[rows], "weight": weight[rows]}


def matrix(params, *arguments, **options):
    return gb.DMatrix(**table(params, *arguments, **options), **CATEGORICAL)


def model_bytes(params, data, device, **options):
    booster = gb.train({**params, "device": device, "nthread": 1}, data, 3, **options)
    return bytes(booster.save_raw("json"))


def assert_same_model(params, data, gpu, **options):
    assert model_bytes(params, data, gpu, **options) == model_bytes(params, data, "cpu", **options)


@CONTAINERS
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_model_is_the_cpus(gpu, setting, container):
    assert_same_model(SETTINGS[setting], matrix(SETTINGS[setting], container), gpu)


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_model_is_the_cpus_when_it_grows_batch_by_batch(gpu, setting, monkeypatch):
    monkeypatch.setattr(lookahead, "layout_for", lambda *_: None)
    assert_same_model(SETTINGS[setting], matrix(SETTINGS[setting], n_rows=700), gpu)


@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
def test_splits_that_the_device_opened_and_the_queue_did_not_keep_leave_no_trace(gpu, policy):
    params = {"grow_policy": policy, "max_leaves": 11, "subsample": 0.8}
    assert_same_model(params, matrix(params), gpu)


# Only an observer of histograms or candidates makes the device stop after each batch.
OF_WHOLE_TREES = ["node", "position", "best_candidates", "sample", "columns"]


@pytest.mark.parametrize("keywords", [None, OF_WHOLE_TREES], ids=["all", "of whole trees"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_every_event_is_the_cpus(gpu, setting, keywords):
    params = {**SETTINGS[setting], "nthread": 1}
    data = matrix(params, n_rows=700)
    ours, cpus = (watch({**params, "device": each}, data, 2, keywords)[1] for each in (gpu, "cpu"))
    assert [event.keyword for event in ours] == [event.keyword for event in cpus]
    wanted = keywords or ["histogram", "split_candidates", "node", "position"]
    assert set(wanted) <= {event.keyword for event in ours}
    for event, expected in zip(ours, cpus, strict=True):
        if event.array.dtype.hasobject:
            assert repr(event.array.tolist()) == repr(expected.array.tolist()), event.keyword
        elif event.array.dtype.names:
            for name in event.array.dtype.names:
                assert_array_equal(event.array[name], expected.array[name], event.keyword)
        else:
            assert event.array.tobytes() == expected.array.tobytes(), event.keyword


def test_vector_bounds_follow_a_small_target_as_on_the_cpu(gpu):
    X, y = mixed_table(2000)
    data = gb.DMatrix(X, np.column_stack([y, 1e-6 * (X[:, 0] - y)]), **CATEGORICAL)
    params = {"multi_strategy": "multi_output_tree", "monotone_constraints": (1, 0, -1)}
    assert_same_model(params, data, gpu)


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("setting", ["vector", "sampled vector"])
def test_a_reduced_gradient_gives_the_cpus_model(gpu, setting, width):
    params = SETTINGS[setting] | {"objective": "reg:squarederror", "num_class": 0}
    assert_same_model(params, several_targets(), gpu, obj=Reducing(width))


def test_position_biases_give_the_cpus_model(gpu):
    assert_same_model(UNBIASED, clicks(), gpu)


def test_ties_and_many_features_go_as_on_the_cpu(gpu):
    rng = np.random.default_rng(0)
    X = np.tile(rng.integers(0, 120, (3000, 35)), 2).astype(np.float32)  # Two blocks, each twice.
    assert_same_model({"max_depth": 8}, gb.DMatrix(X, X[:, 33] % 3 + (X[:, 2] > 60)), gpu)


@pytest.mark.parametrize("local_kib", [None, 32], ids=["own blocks", "smallest blocks"])
def test_narrow_and_wide_features_are_summed_side_by_side(gpu, local_kib, monkeypatch):
    if local_kib:
        sizes = source.LocalSizes.within(local_kib * 1024)
        monkeypatch.setattr(source.LocalSizes, "within", lambda *_: sizes)
        monkeypatch.setattr(discovery, "_opened", {})
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 41)).astype(np.float32)
    wide = [0, 5, *range(16, 32)]  # The first feature, one among others, and a whole block.
    X[:, wide] = rng.integers(0, 300, (4000, len(wide)))
    y = X[:, 0] % 3 + X[:, 20] % 2 + X[:, 7] + X[:, 14] * X[:, 40]
    X[rng.random(X.shape) < 0.1] = np.nan
    types = ["c" if feature in wide else "q" for feature in range(41)]
    data = gb.DMatrix(X, y, feature_types=types, enable_categorical=True)
    bytes_only = gb.DMatrix(np.nan_to_num(X[:, 1:]), y)
    for each in data, bytes_only:
        assert_same_model({"max_depth": 3}, each, gpu)


@pytest.mark.parametrize("n_codes", [2, 257, 70_000])
def test_categories_are_sorted_as_on_the_cpu(gpu, n_codes):
    rng = np.random.default_rng(0)
    codes = np.append(rng.integers(0, n_codes, 2999), n_codes - 1)
    data = gb.DMatrix(codes[:, None], codes % 7, feature_types=["c"], enable_categorical=True)
    assert_same_model({"max_depth": 2, "max_cat_to_onehot": 1}, data, gpu)


@pytest.mark.parametrize("size", [1e-42, 1e-20, 1e17, 1e30])
def test_subnormal_and_overflowing_sums_go_as_on_the_cpu(gpu, size):
    def objective(margin, data):
        return (margin - data.get_label()) * size, np.where(margin > 2, -0.1, 1) * size

    params = {"lambda": 0, "min_child_weight": 0, "negative_hessian": "drop", "max_depth": 3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("glassboost.training.trainer.warn_of_stumps", lambda *_: None)
        assert_same_model(params, matrix({}, n_rows=500), gpu, obj=objective)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:squarederror", "scale_pos_weight": 2},
        {"objective": "binary:logistic"},
        {"objective": "reg:pseudohubererror", "huber_slope": 0.3},
        {"objective": "count:poisson"},
        {"objective": "reg:gamma"},
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.3},
        {"objective": "binary:hinge"},
        {"objective": "multi:softprob", "num_class": 2},
    ],
    ids=lambda params: params["objective"],
)
def test_gradients_are_the_cpus_from_subnormal_to_infinite(gpu, params, weighted):
    rng, n_rows = np.random.default_rng(0), 20_000
    sizes = rng.choice([1e-40, 1e-3, 1, 5, 60, 1e20], (n_rows, 1))
    margin = (rng.standard_normal((n_rows, 2)) * sizes).astype(np.float32)
    label = (
        rng.choice([0, 1], n_rows)
        if "num_class" in params
        else rng.choice([0, 0.3, 1], (n_rows, 2))
    )
    weight = rng.choice([0, 1e-39, 0.7, 3], n_rows) if weighted else None
    task = Task(gb.DMatrix(margin, label, weight=weight).meta)

    def pairs_on(device):
        processor = open_processor(device, 1)
        out = processor.empty((2, n_rows, 2), np.float32)
        processor.gradient(make_objective(resolve(params)), processor.hold(margin), task, 0, out)
        return np.where(np.isnan(out), np.nan, out).view(np.uint32)  # A NaN's bits are not fixed.

    assert_array_equal(pairs_on(gpu), pairs_on("cpu"))


def test_a_gradient_that_is_not_finite_is_named(gpu):
    def objective(margin, data):
        return np.where(np.arange(len(margin)) == 4321, np.nan, margin), np.ones_like(margin)

    with pytest.raises(gb.GlassboostError, match="round 0, the gradient of row 4321 is nan"):
        model_bytes({}, matrix({}), gpu, obj=objective)


def test_dropped_histograms_change_nothing(gpu, monkeypatch):
    params = SETTINGS["lossguide"]
    expected = model_bytes(params, matrix(params), "cpu")
    monkeypatch.setattr(buffers, "HISTOGRAM_BUDGET_BYTES", 0)
    assert model_bytes(params, matrix(params), gpu) == expected


class Batches(gb.DataIter):
    def __init__(self, parts, folder):
        super().__init__(cache_prefix=str(folder / "pages"), min_cache_page_bytes=0)
        self.parts, self.at = parts, 0

    def reset(self):
        self.at = 0

    def next(self, input_data):
        if self.at < len(self.parts):
            input_data(**self.parts[self.at])
        self.at += 1
        return self.at <= len(self.parts)


@CONTAINERS
@pytest.mark.parametrize("kept_share", [0, 0.6])
def test_pages_kept_or_sent_each_time_give_the_cpus_model(
    gpu, container, kept_share, tmp_path, monkeypatch
):
    monkeypatch.setattr(pages, "KEPT_SHARE", kept_share)
    params, shares = SETTINGS["forest"], [slice(0, 2100), slice(2100, 2101), slice(2101, None)]
    batches = Batches([table(params, container, rows) for rows in shares], tmp_path)
    with gb.ExtMemQuantileDMatrix(batches) as data:
        assert len(list(data.blocks())) == 3
        assert model_bytes(params, data, gpu) == model_bytes(
            params, gb.DMatrix(**table(params, container)), "cpu"
        )


@pytest.mark.parametrize("setting", ["lossguide", "by gradient", "quantile"])
def test_workers_on_unlike_devices_give_the_cpus_model(gpu, setting):
    params, shares = (
        SETTINGS[setting],
        [slice(0, 700), slice(0, 0), slice(700, 3000), slice(3000, None)],
    )

    def grow(device, rows, **options):
        data = matrix(params, rows=rows)
        trainer = Trainer(resolve({**params, "device": device}, data.schema), data, **options)
        for _ in range(2):
            trainer.boost()
        return dumps(trainer.model, "json")

    devices = [gpu, gpu, gpu, "cpu"]
    models = on_workers(4, lambda c: grow(devices[c.rank], shares[c.rank], collective=c))
    assert set(models) == {grow("cpu", slice(None))}


def test_a_run_may_change_its_device_between_rounds(gpu):
    data = matrix({})
    booster = gb.Booster({}, [data])
    for iteration, device in enumerate([gpu, "cpu", gpu]):
        booster.set_param("device", device)
        booster.update(data, iteration)
    assert bytes(booster.save_raw("json")) == model_bytes({}, data, "cpu")


@pytest.mark.versions
def test_resuming_and_evaluating_give_the_cpus_scores(gpu):
    data, held_out = matrix({}), matrix({}, n_rows=900)
    start, histories = gb.train({}, data, 2), {gpu: {}, "cpu": {}}
    for device, history in histories.items():
        evals = [(data, "train"), (held_out, "test")]
        model_bytes({}, data, device, evals=evals, evals_result=history, xgb_model=start)
    assert histories[gpu] == histories["cpu"]
    assert len(set(histories[gpu]["test"]["rmse"])) == 3


@CONTAINERS
@pytest.mark.parametrize("setting", ["squared", "one-hot", "vector", "lossguide", "forest"])
def test_predictions_are_the_cpus(gpu, setting, container, monkeypatch):
    params = SETTINGS[setting]
    booster, data = gb.train(params, matrix(params), 4), matrix(params, container, n_rows=777)
    kinds = [{}, {"output_margin": True, "iteration_range": (1, 3)}, {"pred_leaf": True}]
    kinds.append({"pred_leaf": True, "iteration_range": (2, 3)})
    expected = [booster.predict(data, **kind).tobytes() for kind in kinds]
    booster.set_param("device", gpu)
    for part_bytes in (prediction.PART_BYTES, 10_000):
        monkeypatch.setattr(prediction, "PART_BYTES", part_bytes)
        assert [booster.predict(data, **kind).tobytes() for kind in kinds] == expected
    assert booster.predict(data.slice([])).size == 0


def test_absent_entries_are_zeros_where_training_was_dense(gpu):
    X = np.random.default_rng(0).integers(-1, 2, (500, 4)).astype(float)
    booster = gb.train({}, gb.DMatrix(X, (X == 0).sum(axis=1)), 3)
    X[::7, 1] = np.nan
    expected = booster.inplace_predict(X)
    booster.set_param("device", gpu)
    assert_array_equal(booster.inplace_predict(csr_array(X)), expected)


def test_subnormal_thresholds_part_rows_as_on_the_cpu(gpu):
    X = np.tile([-2e-45, 0, 2e-45, 4e-45, np.nan], 9).astype(np.float32)[:, None]
    booster = gb.train({"device": gpu}, gb.DMatrix(X, np.tile([3, 1, 4, 0, 9], 9)), 4)
    found = booster.inplace_predict(X)
    booster.set_param("device", "cpu")
    assert len(set(found)) == 5
    assert_array_equal(found, booster.inplace_predict(X))


def test_threads_may_share_a_device(gpu):
    def model(seed, device):
        return model_bytes({"subsample": 0.5, "seed": seed}, matrix({}, n_rows=900), device)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(model, range(3), [gpu] * 3)) == [model(s, "cpu") for s in range(3)]
