import contextlib
import functools
import json
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest

from glassboost.foundation.errors import GlassboostError
from glassboost.model import files
from glassboost.model.dump import dump_trees
from glassboost.model.predict import leaf_indices
from glassboost.model.shap import contributions
from tests.model.oracle import all_trees, case, leaf_sum, sparse

TREE = ("learner", "gradient_booster", "model", "trees", 0)
SIZES = ("learner", "learner_model_param")
ODD_VALUES = [
    *(-1, 0, 1, 2, 5, 2**24, 2**31 - 1, 2**63, 10**30, 0.5, 1e39, float("nan"), True, None),
    *("", "-1", "2", "2147483647", "[1,2]", "é", [], [[1], 2], ["a"], {}, {"name": 1}),
]


@functools.cache
def valid(kind, raw_format):
    model = case(kind).model.select_rounds(range(1))
    if raw_format == "dump":
        model.schema = replace(model.schema, types=None)
        return f"[{','.join(dump_trees(model, '', True, 'json'))}]".encode()
    if model.schema.types:
        model.schema = replace(model.schema, categories={4: ("a", "b", "é"), 5: (1, 2)})
    return files.dumps(model, raw_format)


def changed(data, path, value):
    document = holder = json.loads(data)
    for key in path[:-1]:
        holder = holder[key]
    if value is ...:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("kind", "path", "value", "cause"),
    [
        ("plain", (*TREE, "left_children", 1), 0, "cycle"),
        ("plain", (*TREE, "right_children", 2), 3, "reached twice"),
        ("plain", (*TREE, "left_children", 1), 999, "child out of range"),
        ("plain", (*TREE, "right_children", 0), -1, "child out of range"),
        ("plain", (*TREE, "left_children", 0), -1, "only one child"),
        ("plain", (*TREE, "split_indices", 0), 6, "out of range for 6 features"),
        ("plain", (*TREE, "split_conditions", -1), float("inf"), "not finite"),
        ("plain", (*TREE, "split_conditions", -1), 1e39, "not finite"),
        ("plain", (*TREE, "split_conditions", 0), float("nan"), "no threshold"),
        ("plain", (*TREE, "sum_hessian", 0), ..., r"trees\[0\].sum_hessian has \d+ entries"),
        ("plain", (*TREE, "default_left", 0), [1], "list of whole numbers"),
        ("plain", (*TREE, "tree_param", "num_nodes"), "2000000000", "should have 2000000000"),
        ("plain", (*TREE[:3], "tree_info", 0), 1, "output that is out of range"),
        ("plain", (*TREE[:3], "iteration_indptr", 1), 9, "must ascend"),
        ("plain", (*SIZES, "num_class"), "2000000000", "num_class"),
        ("plain", (*SIZES, "num_class"), "1000000", "1,000,000 outputs, .* trees for 1"),
        ("plain", (*SIZES, "num_target"), "1000000", "num_target declares 1,000,000"),
        ("plain", (*SIZES, "num_feature"), "2000000000", "num_feature"),
        ("plain", (*TREE[:3], "gbtree_model_param", "num_parallel_tree"), "1000000", "1,000,000"),
        ("plain", (*SIZES, "base_score"), "[NaN]", "base_score"),
        ("plain", ("learner", "objective"), ..., "learner.objective is missing"),
        ("plain", ("learner", "feature_names"), ["a"], "should have 6"),
        ("categorical", (*TREE, "categories", 0), 2**30, "code out of range"),
        ("categorical", (*TREE, "categories_sizes", 0), 10**9, "out of range"),
        ("categorical", (*TREE, "categories_nodes", 0), 999, "split_type"),
        ("categorical", (*TREE[:3], "cats", "enc", 4, "offsets", 1), 99, "must ascend"),
        ("vector", (*TREE, "right_children", -1), 999, "leaf_weights"),
        ("vector", (*TREE, "leaf_weights", 0), float("nan"), "not finite"),
    ],
)
def test_a_fault_is_refused_by_name(kind, path, value, cause):
    with pytest.raises(GlassboostError, match=cause):
        files.loads(changed(valid(kind, "json"), path, value))


def test_a_model_without_trees_may_not_declare_a_million_outputs_either():
    data = files.dumps(case("plain").model.select_rounds(range(0)), "json")
    assert files.loads(changed(data, (*SIZES, "num_class"), "5000")).n_outputs == 5000
    with pytest.raises(GlassboostError, match="1,000,000 outputs"):
        files.loads(changed(data, (*SIZES, "num_class"), "1000000"))


def test_a_cycle_away_from_the_root_is_refused():
    data = changed(valid("plain", "json"), (*TREE, "left_children", 0), 3)
    with pytest.raises(GlassboostError, match="under a cycle"):
        files.loads(changed(data, (*TREE, "left_children", 1), 1))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"[" * 10**5, "nested too deeply"),
        (b"{i\x01a" + b"[" * 10**5, "nested too deeply"),
        (b"{i\x01a[$d#L\x40\0\0\0\0\0\0\0", "does not fit"),
        (b"{i\x01a[$Z#i\x01}", "type that holds data"),
        (b"{L\xff\xff\xff\xff\xff\xff\xff\xff", "does not fit"),
        (b"binf\0\0\0?", "old binary format"),
        (pickle.dumps({}), "pickle"),
        (b'{"a": 1}', "learner is missing"),
    ],
    ids=range(9),
)
def test_what_is_no_model_is_refused_by_name(data, cause):
    with pytest.raises(GlassboostError, match=cause):
        files.loads(data)


@pytest.mark.parametrize("raw_format", ["json", "ubj", "dump"])
def test_a_file_cut_off_anywhere_is_refused(raw_format):
    data = valid("categorical", raw_format)
    for length in range(1, len(data), 7):
        with pytest.raises(GlassboostError, match="cut off"):
            files.loads(data[:length])


def with_other_bytes(data, rng):
    start = rng.randrange(len(data))
    patch = rng.choice([rng.randbytes(1), bytes([rng.choice(b"\0\1\2\xff-019[{")]), b""])
    return data[:start] + patch + data[start + rng.choice([0, 1, 1, 1, 4]) :]


def with_another_value(data, rng):
    path, holder = [], json.loads(data)
    while holder and isinstance(holder, dict | list) and (not path or rng.random() < 0.95):
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        path += rng.choices(keys, [len(str(holder[key])) for key in keys])
        holder = holder[path[-1]]
    return changed(data, path, rng.choice([..., *ODD_VALUES]))


def check_that_it_works(model, X):
    block = sparse(X[:, : model.schema.n_columns])
    assert np.isfinite(leaf_sum(model, block)).all()
    leaves = leaf_indices(model, block, all_trees(model), 1)
    assert all(
        (tree.left[ids] == -1).all() for tree, ids in zip(model.trees, leaves.T, strict=True)
    )
    dump_trees(model, "", True, "json")
    if model.schema.n_columns < 100 and "cover" not in model.lacks:
        contributions(model, block, all_trees(model), 1)
    saved = files.dumps(replace(model, unknown=()), "json")
    assert files.dumps(files.loads(saved), "json") == saved


@pytest.mark.filterwarnings("ignore::glassboost.foundation.errors.GlassboostWarning")
@pytest.mark.parametrize("kind", ["categorical", "vector", "pruned", "dart"])
@pytest.mark.parametrize(
    ("raw_format", "mutate"),
    [
        ("json", with_other_bytes),
        ("ubj", with_other_bytes),
        ("json", with_another_value),
        ("dump", with_another_value),
    ],
)
def test_a_mutated_file_is_refused_or_else_works(kind, raw_format, mutate):
    rng, n_refused, n_tries = random.Random(0), 0, 150
    for _ in range(n_tries):
        model = None
        with contextlib.suppress(GlassboostError):
            model = files.loads(mutate(valid(kind, raw_format), rng))
        if model is None:
            n_refused += 1
        else:
            check_that_it_works(model, case(kind).X[:20])
    assert n_refused > 0
    assert n_refused < n_tries or (kind, raw_format) == ("vector", "dump")  # Never readable.
