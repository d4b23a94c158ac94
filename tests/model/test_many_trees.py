"""All trees of a file are read and written at once. Each must come out as it would alone."""

import json
from dataclasses import fields, replace

import numpy as np
import pytest
import ubjson as other_ubjson
from numpy.testing import assert_array_equal

from glassboost.foundation.errors import GlassboostError
from glassboost.model import files, json_text, ubjson
from glassboost.model.table import Table
from glassboost.model.writer import write_document
from tests.model.oracle import KINDS, case


def contents(document):
    return document["learner"]["gradient_booster"]["model"]


def assert_same_trees(found, expected):
    for tree, twin in zip(found, expected, strict=True):
        for field in fields(tree)[:9]:
            assert_array_equal(getattr(tree, field.name), getattr(twin, field.name), strict=True)
        assert (tree.weight, tree.pruned) == (twin.weight, twin.pruned)
        sets, twin_sets = ({n: c.tolist() for n, c in t.categories.items()} for t in (tree, twin))
        assert sets == twin_sets


def test_every_float_is_written_with_nine_digits():
    rng = np.random.default_rng(0)
    powers = np.float32(10.0 ** np.arange(-8, 12))
    values = np.concatenate(
        [
            rng.integers(0, 2**32, 20_000, np.uint32).view(np.float32),
            np.float32(10 ** rng.uniform(-5, 9, 50_000)),
            np.float32(rng.integers(-(2**24), 2**24, 50_000) / 2.0 ** rng.integers(0, 20, 50_000)),
            *(np.nextafter(powers, np.float32(side)) for side in (0, np.inf)),
            powers,
            np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-45]),
        ]
    )
    expected = [f"{v:.9}".replace("inf", "Infinity").replace("nan", "NaN") for v in values.tolist()]
    assert json_text.encode(values).decode()[1:-1].split(",") == expected


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_tree_is_the_same_alone_as_among_others(kind, raw_format):
    model = case(kind).model
    alone = [model.select_rounds(range(i, i + 1)) for i in range(model.n_rounds)]
    expected = [tree for each in alone for tree in files.loads(files.dumps(each, raw_format)).trees]
    assert_same_trees(files.loads(files.dumps(model, raw_format)).trees, expected)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_trees_with_one_output_and_with_several_share_a_file(raw_format):
    model, narrow = case("vector").model.copy(), case("plain").model.trees
    model.trees[1:3] = narrow[:2]
    assert_same_trees(files.loads(files.dumps(model, raw_format)).trees, model.trees)


def test_trees_may_come_in_any_order_and_lack_other_statistics():
    model = case("categorical").model
    document = json.loads(files.dumps(model, "json"))
    trees = contents(document)["trees"]
    del trees[1]["loss_changes"]
    trees.append(trees.pop(0))
    expected = list(model.trees)
    expected[1] = replace(expected[1], gain=np.zeros_like(expected[1].gain))
    loaded = files.loads(json.dumps(document).encode())
    assert_same_trees(loaded.trees, expected)
    assert loaded.lacks == {"gain"}


def test_a_set_of_codes_may_come_in_any_order_and_with_repeats():
    model = case("categorical").model
    document = json.loads(files.dumps(model, "json"))
    tree = contents(document)["trees"][2]
    runs = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    sets = [2 * tree["categories"][start : start + size][::-1] for start, size in runs]
    tree["categories"] = [code for codes in sets for code in codes]
    for key in ("categories_segments", "categories_sizes"):
        tree[key] = [2 * number for number in tree[key]]
    assert_same_trees(files.loads(json.dumps(document).encode()).trees, model.trees)


def test_ubjson_trees_are_read_in_step_and_as_a_second_library_reads_them():
    model = case("categorical").model.copy()
    model.trees *= 40  # From 128 on, an id takes two bytes.
    data = ubjson.encode(write_document(model))
    (table,) = contents(ubjson.decode(data))["trees"]
    assert isinstance(table, Table)
    for row, expected in enumerate(contents(other_ubjson.loadb(data))["trees"]):
        for key, value in table[row].items():
            if isinstance(value, np.ndarray):
                assert value.tolist() == list(expected[key])
            else:
                assert value == expected[key]


def test_a_name_that_looks_like_the_start_of_a_tree_is_only_a_name():
    model = case("plain").model.copy()
    model.objective |= {"note": "{L\0\0\0\0\0\0\0\x0cbase_weights"}
    loaded = files.loads(files.dumps(model, "ubj"))
    assert_same_trees(loaded.trees, model.trees)
    assert loaded.objective == model.objective


@pytest.mark.parametrize("encode", [json_text.encode, ubjson.encode])
@pytest.mark.parametrize(
    ("key", "place", "value", "fault"),
    [
        ("left_children", 1, 999, r"is wrong: node 1 has a child out of range for \d+ nodes"),
        ("split_indices", 2, 6, "is wrong: node 2 is out of range for 6 features"),
        ("categories", 0, -1, "has a code out of range"),
        ("categories_nodes", 0, -1, "must list the nodes whose split_type is 1"),
        ("categories_sizes", 0, 2**63 - 1, "gives a set that is empty or out of range"),
        ("categories_segments", 0, 2**63 - 1, "gives a set that is empty or out of range"),
    ],
)
def test_a_fault_names_its_own_tree_and_node(encode, key, place, value, fault):
    document = write_document(case("categorical").model)
    contents(document)["trees"][0][2][key][place] = value
    with pytest.raises(GlassboostError, match=rf"trees\[2\]\.\w+ {fault}"):
        files.loads(encode(document))
