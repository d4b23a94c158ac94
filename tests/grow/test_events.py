"""The events' shapes, order and cost, and the reasons that they give for a leaf."""

import numpy as np
import pandas as pd
import pytest

import glassboost as gb
from glassboost import events
from glassboost.foundation.params import Params
from glassboost.grow.cpu.backend import CpuBackend
from glassboost.grow.records import RecordPacker
from glassboost.objectives import make_objective
from tests.datasets import base_data
from tests.watching import mixed_table, watch


def test_each_keyword_has_its_documented_type_and_shape():
    X, score = mixed_table(300)
    data = gb.DMatrix(X, np.digitize(score, [0.5, 2]))
    params = {"objective": "multi:softprob", "num_class": 3, "max_depth": 2}
    _, log = watch(params, data, evals=[(data.slice(range(50)), "valid")], verbose_eval=False)
    n_bins = len(log.array("quantile_sketch"))
    expected = {
        "input": ("f4", (300, 7)),
        "label": ("f4", (300, 1)),
        "quantile_sketch": ("f8", (n_bins, 3)),
        "intercept": ("f4", (3,)),
        "prediction": ("f4", (300, 3)),
        "gradient": ("f4", (300, 3)),
        "hessian": ("f4", (300, 3)),
        "gradient_pair": ([("grad", "f4"), ("hess", "f4")], (300, 3)),
        "sample": ("?", (300,)),
        "histogram": ("f8", (n_bins, 1, 2)),
        "split_candidates": (events.CANDIDATE, (7,)),
        "node": (events.node_dtype(1), ()),
        "position": ("i4", (300,)),
    }
    for keyword, (dtype, shape) in expected.items():
        assert {(a.dtype, a.shape) for a in log.arrays(keyword)} == {(np.dtype(dtype), shape)}
    outputs = [(e.dataset, e.array.shape) for e in log.events("output", iteration=1)]
    assert outputs == [(None, (300, 3)), ("valid", (50, 3))]
    assert log.array("loss", iteration=0).shape == (300,)
    assert not any(event.array.flags.writeable for event in log)


@pytest.mark.parametrize("keywords", [None, ["sample", "tree", "position"]])
def test_a_rounds_trees_arrive_one_after_another(keywords):
    X, score = mixed_table(300)
    params = {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}
    _, log = watch(params, gb.DMatrix(X, np.digitize(score, [0.5, 2])), keywords=keywords)
    places = [(event.iteration, event.tree) for event in log if event.tree is not None]
    assert places == sorted(places)
    assert set(places) == {(i, tree) for i in range(2) for tree in range(6)}


def test_arrays_stay_valid_after_the_handler_returns():
    kept = []
    observer = gb.Observer(lambda event: kept.append((event.array, event.array.copy())))
    gb.train({"subsample": 0.5}, gb.DMatrix(*base_data()), 3, callbacks=[observer])
    for array, copy in kept:
        assert array.tobytes() == copy.tobytes()


def test_debug_logging_callback_passes_shape_and_dim_for_the_chosen_rounds():
    calls = []
    callback = gb.debug_logging_callback(lambda *call: calls.append(call), ["gradient"], [1])
    gb.train({}, gb.DMatrix(*base_data()), 3, callbacks=[callback])
    assert [(keyword, shape, dim) for keyword, _, shape, dim in calls] == [
        ("gradient", (200, 1), 2)
    ]


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(gb.GlassboostError, match="Did you mean 'gradient'"):
        gb.Observer(print, ["gradients"])


@pytest.fixture
def work(monkeypatch):
    """Count the calls that only a payload needs."""
    calls = []

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: (calls.append(name), real(*a, **k))[1])

    count(events, "read_only")
    count(RecordPacker, "split_candidates")
    count(RecordPacker, "tree")
    count(CpuBackend, "positions")
    count(type(make_objective(Params())), "loss")
    return calls


def test_an_unwatched_run_builds_no_payload(work):
    gb.train({}, gb.DMatrix(*base_data()), 3)
    assert work == []
    watch({}, gb.DMatrix(*base_data()))
    assert len(set(work)) == 5


def test_a_filter_stops_the_work_behind_what_it_leaves_out(work):
    seen = []
    observer = gb.Observer(seen.append, ["split_candidates"], iterations=[1], depths=[1])
    gb.train({}, gb.DMatrix(*base_data()), 3, callbacks=[observer])
    assert [(event.iteration, event.node) for event in seen] == [(1, 1), (1, 2)]
    assert work == ["split_candidates", "read_only"] * 2


def leaves(params, X, y):
    nodes = watch(params, gb.DMatrix(X, y), rounds=1, keywords=["tree"])[1].array("tree")
    assert (nodes["stop_reason"][nodes["left"] >= 0] == "").all()
    return nodes, nodes[nodes["left"] < 0]


def path_to(nodes, node):
    parent = nodes[node]["parent"]
    return [] if parent < 0 else [*path_to(nodes, parent), node - nodes[parent]["left"]]


@pytest.mark.parametrize(
    ("reason", "value"),
    [("max_depth", 2), ("max_leaves", 6), ("gamma", 15), ("min_child_weight", 30)],
)
def test_the_named_value_admits_the_refused_split(reason, value):
    X, y = base_data()
    nodes, found = leaves({reason: value}, X, y)
    assert reason in found["stop_reason"]
    if reason == "min_child_weight":  # A lower bound may also change the splits above a leaf.
        with pytest.warns(gb.GlassboostWarning, match="min_child_weight=150 blocked"):
            nodes, found = leaves({reason: 150}, X, y)
    for leaf in found[found["stop_reason"] == reason]:
        grown, node = leaves({reason: leaf["admitted_at"]}, X, y)[0], 0
        for turn in path_to(nodes, leaf["node"]):
            node = grown[node]["left"] + turn
        assert grown[node]["left"] >= 0
        assert reason == "max_depth" or grown[node]["gain"] == leaf["gain"]


@pytest.mark.filterwarnings("ignore::glassboost.GlassboostWarning")
@pytest.mark.parametrize(
    ("reason", "params", "x", "y"),
    [
        ("no_candidate", {}, [1, 1, 1, 1], [0, 1, 2, 3]),
        ("no_gain", {}, [1, 1, 2, 2], [0, 1, 0, 1]),
        ("constraint", {"monotone_constraints": (-1,)}, [1, 1, 2, 2], [0, 0, 1, 1]),
    ],
)
def test_a_root_says_why_it_stayed_a_leaf(reason, params, x, y):
    _, found = leaves(params, np.array(x)[:, None], np.array(y))
    assert found["stop_reason"].tolist() == [reason]


def test_candidates_name_what_rejected_them():
    X, y = base_data()
    params = {"colsample_bytree": 0.7, "interaction_constraints": [[0], [1], [2]]}
    _, log = watch(params, gb.DMatrix(X, y + X[:, 2]), rounds=1)
    drawn, root = log.array("columns"), log.array("node", node=0)
    expected = ["" if f == root["feature"] else "constraint" for f in range(3)]
    expected = [word if f in drawn else "column_sample" for f, word in enumerate(expected)]
    candidates = log.array("split_candidates", node=1)
    assert candidates["rejected_by"].tolist() == expected
    assert (candidates["gain"] > 0).all()


def test_best_candidates_are_the_top_of_split_candidates():
    data = gb.DMatrix(*mixed_table())
    params = {"grow_policy": "lossguide", "max_leaves": 12, "min_child_weight": 0}
    ranked = watch(params, data, 1, ["best_candidates"])[1].array("best_candidates")
    every = watch(params, data, 1, ["split_candidates"])[1]
    assert set(ranked["node"]) == {event.node for event in every}
    for event in every:
        found = event.array[event.array["rejected_by"] != "no_candidate"]
        best = found[np.argsort(-found["gain"], kind="stable")[:3]]
        assert ranked[ranked["node"] == event.node]["feature"].tolist() == best["feature"].tolist()


def test_splits_name_their_categories():
    frame = pd.DataFrame({"fruit": pd.Categorical(["fig", "kiwi", "lime", "plum"] * 5)})
    data = gb.DMatrix(frame, frame["fruit"].isin(["kiwi", "plum"]), enable_categorical=True)
    _, log = watch({}, data, rounds=1)
    assert log.array("node", node=0)["categories"].item() == ("fig", "lime")


@pytest.mark.parametrize(
    ("params", "scale", "weight", "message"),
    [
        ({"objective": "binary:logistic"}, None, 1 / 200, r"min_child_weight=1 blocked"),
        ({"min_child_weight": 0, "lambda": 0}, 1, 1e-10, "gain floor of 1e-6 blocked"),
        ({"gamma": 1e9}, 1, 1, r"gamma=1e\+09 blocked"),
    ],
)
def test_training_warns_when_something_blocks_every_split(params, scale, weight, message):
    X, y = base_data()
    data = gb.DMatrix(X, y > 0 if scale is None else y * scale, weight=np.full(200, weight))
    with pytest.warns(gb.GlassboostWarning, match=message) as caught:
        gb.train(params, data, 2)
    assert len(caught) == 1
    remedy = [w for w in str(caught[0].message).split() if "=" in w][-1:]
    for name, value in (word.split("=") for word in remedy):
        assert gb.train({**params, name: value}, data, 1).get_score()
