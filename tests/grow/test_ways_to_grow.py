"""The driver grows the same trees whether it stops or not, and on any number of real threads."""

import threading
from dataclasses import replace
from queue import SimpleQueue

import numpy as np
import pytest

import glassboost as gb
from glassboost.foundation import team
from glassboost.grow.cpu import joint_codes, sparse_blocks
from glassboost.grow.cpu.backend import CpuBackend
from glassboost.model.files import dumps
from tests.data.naive import Batches, in_batches
from tests.grow.test_same_bits import CLASSES, SETTINGS
from tests.watching import CATEGORICAL, as_sparse, mixed_table

KINDS = {
    # A linear model has no driver, and a refresh hides its events.
    **{name: each for name, each in SETTINGS.items() if name not in ("linear", "refreshed")},
    "deep": {"max_depth": 12, "min_child_weight": 0},
    "leaf limit": {"max_leaves": 11},
    "lossguide to a depth": {"grow_policy": "lossguide", "max_depth": 5},
    "penalties": {"reg_alpha": 2, "gamma": 1, "max_delta_step": 0.5},
    "one-hot": {"max_cat_to_onehot": 20},
    "few categories a side": {"max_cat_to_onehot": 1, "max_cat_threshold": 3},
    "two-byte bins": {"max_bin": 700},
    "tree columns": {"colsample_bytree": 0.5},
    "sampled vector": {**CLASSES, "multi_strategy": "multi_output_tree", "subsample": 0.6},
}
CONTAINERS = pytest.mark.parametrize("container", [np.asarray, as_sparse], ids=["dense", "sparse"])


def arrays(params, n_rows, container=np.asarray):
    X, y = mixed_table(n_rows)
    if "num_class" in params:
        y = np.digitize(y, [0.5, 2])
    elif params.get("objective") == "binary:logistic":
        y = y > 1
    return {"data": container(X), "label": y}


def kinds(params):
    return {} if "multi_strategy" in params else CATEGORICAL


def trees(params, data, **options):
    """The model without its attributes, which describe the matrix."""
    return dumps(replace(gb.train(params, data, 3, **options).model, attributes={}), "json")


@CONTAINERS
@pytest.mark.parametrize("kind", KINDS)
def test_an_unwatched_a_watched_and_a_paged_run_agree(kind, container, tmp_path, monkeypatch):
    params = {**KINDS[kind], "nthread": 2}
    whole = arrays(params, 6000, container)
    data, stops = gb.DMatrix(**whole, **kinds(params)), []
    real = CpuBackend.evaluate
    monkeypatch.setattr(CpuBackend, "evaluate", lambda self: stops.append(real(self)))

    unwatched = trees(params, data)
    assert not stops  # Each tree grew in one call.

    seen = []
    observer = gb.Observer(seen.append, ["histogram", "split_candidates", "node"])
    assert trees(params, data, callbacks=[observer]) == unwatched
    assert max(event.node for event in seen if event.keyword == "histogram") > 5

    types = {"feature_types": CATEGORICAL["feature_types"]} if kinds(params) else {}
    parts = [batch | types for batch in in_batches(2500, **whole)]
    batches = Batches(parts, cache_prefix=str(tmp_path / "pages"), min_cache_page_bytes=0)
    max_bin = params.get("max_bin", 256)
    with gb.ExtMemQuantileDMatrix(batches, max_bin=max_bin, enable_categorical=True) as paged:
        assert len(list(paged.blocks())) == 3
        assert trees(params, paged) == unwatched
    assert stops


@pytest.mark.parametrize("n_threads", [3, 8, 32])
@pytest.mark.parametrize(
    ("kind", "container"),
    [
        ("deep", np.asarray),
        ("forest", np.asarray),
        ("sampled vector", np.asarray),
        ("sampled lossguide", as_sparse),
    ],
)
def test_a_team_of_more_threads_than_cpus_changes_nothing(kind, container, n_threads, monkeypatch):
    params = KINDS[kind]
    data = gb.DMatrix(**arrays(params, 100_000, container), **kinds(params))
    expected, arrivals = trees({**params, "nthread": 1}, data), SimpleQueue()

    def serve(board, seat, *rest, real=team._serve):
        if threading.current_thread().name == "glassboost":
            arrivals.put(seat)
        real(board, seat, *rest)

    monkeypatch.setattr(team, "usable_cpus", lambda: n_threads)
    monkeypatch.setattr(team, "_own", threading.local())
    monkeypatch.setattr(team, "_serve", serve)
    assert trees({**params, "nthread": n_threads}, data) == expected
    seats = set()
    while seats != set(range(1, n_threads)):
        seats.add(arrivals.get(timeout=60))  # Fails if a helper never came.


def test_rows_whose_pairs_cancel_are_found_again_in_the_children():
    """Without hessians, a bin of the root that holds +1 and -1 looks empty."""
    X = np.array([[0, 0], [1, 0], [0, 1], [1, 2], [0, 3], [1, 3]] * 20, np.float32)
    grad, hess = np.tile([[9, -9, 4, -5, 1, -2], [0, 0, 1, 1, 1, 1]], 20).astype(float)
    log, params = [], {"max_depth": 2, "min_child_weight": 0}
    observer = gb.Observer(log.append, "histogram", iterations=0)
    gb.train(params, gb.DMatrix(X, grad), 1, obj=lambda *_: (grad, hess), callbacks=[observer])

    root, left, right = (event.array[2:, 0, 0] for event in log)
    assert root.tolist() == [0, 80, -100, -20]
    assert left.tolist() == [180, 80, 0, 20]
    assert right.tolist() == [-180, 0, -100, -40]


@pytest.mark.parametrize("kind", ["squared", "tree columns", "vector", "forest"])
def test_joint_codes_change_nothing(kind, monkeypatch):
    params, rng = KINDS[kind], np.random.default_rng(0)
    X = rng.integers(0, [2, 3, 16, 16, 1, 5, 200, 100, 2, 256], (30_000, 10)).astype(np.float32)
    y = np.digitize(X[:, 0] * X[:, 2] + X[:, 1] * X[:, 5] + X[:, 7] // 20, [5, 14])
    X[rng.random(len(X)) < 0.2, 5] = np.nan
    data, packed, real = gb.DMatrix(X, y), [], joint_codes._joined
    monkeypatch.setattr(joint_codes, "_joined", lambda *a: (packed.append(a[1]), real(*a))[1])

    with_joint_codes = trees(params, data)
    assert max(map(len, packed.pop())) > 2
    monkeypatch.setattr(joint_codes, "_LEAST_SAVING", 1)
    assert trees(params, data) == with_joint_codes
    assert not packed


@pytest.mark.parametrize("kind", ["squared", "vector", "forest", "sampled lossguide"])
def test_summing_sparse_rows_in_blocks_changes_nothing(kind, monkeypatch):
    params, rng = {**KINDS[kind], "nthread": 2}, np.random.default_rng(0)
    X = rng.standard_normal((2000, 90)).astype(np.float32)
    X[rng.random(X.shape) > np.linspace(0.6, 0, 90)] = np.nan
    X[:50] = np.nan
    y = np.digitize(np.nansum(X[:, ::7], axis=1), [-1, 1])
    data, n_blocks, real = gb.DMatrix(as_sparse(X), y), [], sparse_blocks._regroup
    monkeypatch.setattr(
        sparse_blocks, "_regroup", lambda b: (n_blocks.append(len(b.row_ptr)), real(b))
    )

    whole = trees(params, data)
    assert not n_blocks
    monkeypatch.setattr(sparse_blocks, "_BLOCK_SLOTS", 3000)
    assert trees(params, data) == whole
    assert n_blocks == [6]


@pytest.mark.parametrize("offset", [0, 1e3, 1e5])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e10])
def test_the_screen_passes_every_feature_that_the_full_search_would_choose(scale, offset):
    """Near copies of a column nearly tie, and a large parent's score coarsens their gains."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 1)) + 0.01 * rng.standard_normal((400, 30))
    X[rng.random(400) < 0.1] = np.nan
    y = scale * (np.nan_to_num(np.sin(3 * X[:, 0])) + offset + rng.standard_normal(400))
    params, data = {"base_score": 0, "reg_lambda": 1e-4, "min_child_weight": 0}, gb.DMatrix(X, y)
    every_feature = gb.Observer(lambda _: None, "best_candidates")  # This turns the screen off.
    assert trees(params, data) == trees(params, data, callbacks=[every_feature])


def test_a_round_that_fails_between_two_steps_leaves_no_sums_behind(tmp_path, monkeypatch):
    parts = in_batches(500, **arrays({}, 1000))
    batches = Batches(parts, cache_prefix=str(tmp_path / "pages"), min_cache_page_bytes=0)
    with gb.ExtMemQuantileDMatrix(batches) as data:
        booster = gb.Booster({}, [data])
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(CpuBackend, "evaluate", lambda self: 1 / 0)
            booster.update(data, 0)
        booster.update(data, 0)
        assert booster.save_raw() == gb.train({}, data, 1).save_raw()
