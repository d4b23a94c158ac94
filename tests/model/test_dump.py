import json
from dataclasses import replace

import pandas as pd
import pytest

from glassboost.foundation.errors import GlassboostError
from glassboost.model import files
from glassboost.model.dump import dump_trees, to_dataframe
from glassboost.model.importance import IMPORTANCE_TYPES, importance
from tests.model.oracle import KINDS, SCALAR_KINDS, case, load_in_xgboost

FORMATS = ["text", "json", "dot"]
ODD_NAMES = ('say "hi"', "tab\there", "a,b [c]", "x<3\n", "日本語", "back\\slash")


def with_names(model, names):
    return replace(model, schema=replace(model.schema, names=names))


@pytest.mark.parametrize("with_stats", [False, True])
@pytest.mark.parametrize("dump_format", FORMATS)
@pytest.mark.parametrize("kind", SCALAR_KINDS)
def test_dumps_equal_xgboosts_to_the_character(kind, dump_format, with_stats):
    booster, model, _ = case(kind)
    expected = booster.get_dump(with_stats=with_stats, dump_format=dump_format)
    assert dump_trees(model, "", with_stats, dump_format) == expected


def test_vector_leaves_dump_as_in_xgboost_but_stay_whole_in_json():
    booster, model, _ = case("vector")
    for dump_format in ("text", "dot"):
        assert dump_trees(model, "", False, dump_format) == booster.get_dump("", False, dump_format)
    node = json.loads(dump_trees(model, "", True, "json")[0])
    while "children" in node:
        node = node["children"][0]
    assert node["leaf"] == pytest.approx(model.trees[0].value[node["nodeid"]])
    assert to_dataframe(model).Gain[node["nodeid"]] == node["leaf"]


@pytest.mark.parametrize("kind", ["plain", "pruned"])
def test_a_feature_map_gives_names_and_types_as_in_xgboost(kind, tmp_path):
    booster, model, _ = case(kind)
    fmap = tmp_path / "map.txt"
    fmap.write_text("0\ta\tint\n1\tb\ti\n2\tc\tint\n3\td\ti\n4 e float\n5\tf\tq\n")
    for dump_format in FORMATS:
        expected = booster.get_dump(fmap, True, dump_format)
        assert dump_trees(model, fmap, True, dump_format) == expected
    assert importance(model, "gain", fmap) == pytest.approx(booster.get_score(fmap, "gain"))


@pytest.mark.parametrize(
    ("text", "cause"), [("0 a q\n2 b q", "Line 2"), ("0 a real", "Line 1"), ("0 a q", "names 1")]
)
def test_a_bad_feature_map_is_refused(text, cause, tmp_path):
    (tmp_path / "map.txt").write_text(text)
    with pytest.raises(GlassboostError, match=cause):
        dump_trees(case("plain").model, tmp_path / "map.txt")


@pytest.mark.parametrize("kind", SCALAR_KINDS)
def test_the_table_equals_xgboosts(kind):
    model = case(kind).model
    if model.schema.types:  # XGBoost cannot make a table of a split on an indicator.
        types = tuple("q" if type_ == "i" else type_ for type_ in model.schema.types)
        model = replace(model, schema=replace(model.schema, types=types))
    expected = load_in_xgboost(files.dumps(model, "ubj")).trees_to_dataframe()
    pd.testing.assert_frame_equal(to_dataframe(model), expected, check_exact=True)


@pytest.mark.parametrize("importance_type", IMPORTANCE_TYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_importances_equal_xgboosts(kind, importance_type):
    booster, model, _ = case(kind)
    expected = booster.get_score(importance_type=importance_type)
    scores = importance(model, importance_type)
    assert list(scores) == list(expected)
    assert scores == pytest.approx(expected, rel=1e-6)  # XGBoost sums in float32.


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_odd_feature_names_survive_saving_dumps_tables_and_importances(raw_format):
    plain = case("deep_categorical").model
    data = files.dumps(with_names(plain, ODD_NAMES), raw_format)
    model, booster = files.loads(data), load_in_xgboost(data)
    assert model.schema.names == tuple(booster.feature_names) == tuple(importance(model))
    assert model.schema.names == ODD_NAMES
    assert set(to_dataframe(model).Feature) == {*ODD_NAMES, "Leaf"}
    seen = set()
    for tree in dump_trees(model, dump_format="json"):
        json.loads(tree, object_hook=lambda node: seen.add(node.get("split")))
    assert seen == {*ODD_NAMES, None}
    assert dump_trees(model)[0].count("\n") == model.trees[0].n_nodes
    assert dump_trees(model) == booster.get_dump()
    assert r'label="say \"hi\"<' in dump_trees(model, dump_format="dot")[0]


def test_unknown_formats_and_measures_are_refused_by_name():
    model = case("plain").model
    with pytest.raises(GlassboostError, match="'xml'"):
        dump_trees(model, dump_format="xml")
    with pytest.raises(GlassboostError, match="JSON object"):
        dump_trees(model, dump_format="dot:[1]")
    with pytest.raises(GlassboostError, match="Did you mean 'total_gain'"):
        importance(model, "totalgain")
