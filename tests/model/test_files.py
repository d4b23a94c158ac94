import json
import stat
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import treelite
import ubjson as other_ubjson
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from glassboost.model import files, ubjson
from tests.model.oracle import KINDS, case, leaf_sum, load_in_xgboost

FIXTURES = Path(__file__).parent / "fixtures"
each_format = pytest.mark.parametrize("raw_format", ["json", "ubj"])


@each_format
@pytest.mark.parametrize("kind", KINDS)
def test_xgboost_predicts_the_same_from_our_file(kind, raw_format):
    trained = case(kind)
    reloaded = load_in_xgboost(files.dumps(trained.model, raw_format))
    expected = trained.predict(output_margin=True)
    assert_array_equal(trained.predict(reloaded, output_margin=True), expected)
    assert_array_equal(trained.predict(reloaded, pred_leaf=True), trained.predict(pred_leaf=True))


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"pruned"}))  # Dead nodes are blanked.
def test_our_ubjson_is_xgboosts_to_the_byte(kind):
    booster, model, _ = case(kind)
    assert files.dumps(model, "ubj") == booster.save_raw("ubj")


@each_format
@pytest.mark.parametrize("kind", KINDS)
def test_treelite_predicts_the_same_from_our_file(kind, raw_format, tmp_path):
    trained, path = case(kind), tmp_path / f"model.{raw_format}"
    files.save(trained.model, path)
    loaded = treelite.frontend.load_xgboost_model(path)
    margin = treelite.gtil.predict(loaded, trained.X[6:], pred_margin=True, nthread=1)
    expected = trained.predict(output_margin=True)[6:]
    assert_allclose(margin.reshape(expected.shape), expected, atol=1e-6)  # Its order of sums.


@each_format
@pytest.mark.parametrize("kind", KINDS)
def test_equal_models_give_equal_bytes_whichever_format_they_came_through(kind, raw_format):
    booster, model, _ = case(kind)
    data = files.dumps(model, raw_format)
    for source in (files.dumps(model, "json"), files.dumps(model, "ubj"), booster.save_raw("json")):
        assert files.dumps(files.loads(source), raw_format) == data


@each_format
def test_floats_keep_their_bits_here_and_in_xgboost(raw_format):
    model, rng = case("deep").model.select_rounds(range(1)), np.random.default_rng(0)
    tree, model.trees = model.trees[0], []
    for _ in range(20):
        numbers = rng.integers(0, 2**32, (2, tree.n_nodes), np.uint32).view(np.float32)
        numbers[np.isnan(numbers)] = 7
        numbers[0, :8] = [np.inf, -np.inf, -0.0, 1e-45, 3.4028235e38, 1e10, 123456792, 0.00012]
        model.trees.append(replace(tree, gain=numbers[0], cover=numbers[1]))
    model.tree_outputs, model.iteration_indptr = [0] * 20, list(range(21))
    data = files.dumps(model, raw_format)
    for source in (data, load_in_xgboost(data).save_raw("ubj")):
        for saved, loaded in zip(model.trees, files.loads(source).trees, strict=True):
            assert loaded.gain.tobytes() == saved.gain.tobytes()
            assert loaded.cover.tobytes() == saved.cover.tobytes()


def test_a_second_library_reads_our_ubjson_and_we_read_its_other_forms():
    model = case("categorical").model
    document = json.loads(files.dumps(model, "json"))
    read = other_ubjson.loadb(files.dumps(model, "ubj"))
    assert read["learner"]["learner_model_param"] == document["learner"]["learner_model_param"]
    for counted in (False, True):
        data = other_ubjson.dumpb(document, container_count=counted)
        assert ubjson.decode(data) == document
        assert files.dumps(files.loads(data), "ubj") == files.dumps(model, "ubj")


@each_format
@pytest.mark.parametrize("names", [("a", "é", "日本語", "", '"\\\b'), (-5, 3, 2**62)], ids=str)
def test_category_names_survive_saving_here_and_in_xgboost(names, raw_format):
    model = case("categorical").model
    model = replace(model, schema=replace(model.schema, categories={4: names, 5: ("x",)}))
    data = files.dumps(model, raw_format)
    assert files.loads(data).schema == model.schema
    assert files.loads(load_in_xgboost(data).save_raw("ubj")).schema == model.schema


@each_format
def test_unsigned_category_names_too_large_for_xgboost_survive_here(raw_format):
    model = case("categorical").model
    model = replace(model, schema=replace(model.schema, categories={4: (1, 2**64 - 1)}))
    assert files.loads(files.dumps(model, raw_format)).schema == model.schema


def frame_model(names):
    frame = pd.DataFrame({"x": 0.0, "kind": pd.Categorical(names * 20, categories=names)})
    matrix = xgb.DMatrix(frame, list(range(len(names))) * 20, enable_categorical=True, nthread=1)
    return xgb.train({"nthread": 1}, matrix, 2), frame


@pytest.mark.parametrize("names", [["pear", "fig", "apple"], [30, -1, 7]])
def test_xgboost_recodes_a_frame_by_the_names_in_our_file(names):
    booster, frame = frame_model(names)
    model = files.loads(booster.save_raw("json"))
    assert model.schema == Schema(2, ("x", "kind"), ("float", "c"), {1: tuple(names)})
    third = pd.DataFrame({"x": 0.0, "kind": pd.Categorical(names[2:])})
    reloaded = load_in_xgboost(files.dumps(model, "json"))
    assert reloaded.inplace_predict(third)[0] == booster.inplace_predict(frame)[2]


def test_names_that_xgboost_cut_short_are_dropped_with_a_warning():
    booster, _ = frame_model(["a", "é", "日本"])
    with pytest.warns(GlassboostWarning, match="non-ASCII category names of 'kind'"):
        model = files.loads(booster.save_raw("ubj"))
    assert (model.schema.categories, model.lacks) == ({}, {"categories"})


def test_children_that_are_not_neighbours_are_renumbered_for_xgboost():
    trained = case("categorical")
    model, tree = trained.model.copy(), trained.model.trees[0]
    order = np.r_[0, 1 + np.random.default_rng(0).permutation(tree.n_nodes - 1)]
    new_id = np.r_[np.argsort(order), -1].astype(np.int32)
    arrays = {f.name: getattr(tree, f.name)[order] for f in fields(tree)[:9]}
    arrays |= {"left": new_id[arrays["left"]], "right": new_id[arrays["right"]]}
    sets = {int(new_id[node]): codes for node, codes in tree.categories.items()}
    model.trees[0] = replace(tree, **arrays, categories=sets)
    assert_array_equal(leaf_sum(model, trained.X), leaf_sum(trained.model, trained.X))
    assert files.dumps(model, "ubj") == files.dumps(trained.model, "ubj")


def test_xgboost_predicts_vector_leaves_with_categories_and_dart_weights():
    trained = case("categorical")
    model = replace(trained.model, base_score=np.zeros(2, np.float32))
    wide = [np.c_[tree.value, -tree.value] for tree in model.trees]
    model.trees = [
        replace(tree, value=value, base_weight=value, weight=0.7)
        for tree, value in zip(model.trees, wide, strict=True)
    ]
    reloaded = load_in_xgboost(files.dumps(model, "json"))
    assert_array_equal(trained.predict(reloaded, output_margin=True), leaf_sum(model, trained.X))


def test_a_byte_order_mark_and_indentation_are_fine():
    data = files.dumps(case("plain").model, "json")
    pretty = ("\r\n" + json.dumps(json.loads(data), indent=2)).encode("utf-8-sig")
    assert files.dumps(files.loads(pretty), "json") == data


@each_format
def test_the_committed_files_still_open_and_are_written_alike(raw_format):
    path = FIXTURES / f"model.{raw_format}"
    model = files.load(path)
    assert model.schema.categories == {1: ("fig", "kiwi", "été"), 2: (3, 10)}
    rows = np.float32([[0.5, 0, 1], [np.nan, 2, 0], [-1, 1, np.nan]])
    expected = load_in_xgboost(path.read_bytes()).inplace_predict(rows, validate_features=False)
    assert_allclose(leaf_sum(model, rows)[:, 0] + model.base_score, expected, atol=1e-6)
    assert files.dumps(model, raw_format) == path.read_bytes()


def test_the_name_picks_the_format_and_the_content_reveals_it(tmp_path):
    model = case("plain").model
    for name, raw_format in {"a.JSON": "json", "a.ubj": "ubj", "a.model": "ubj"}.items():
        files.save(model, tmp_path / name)
        assert (tmp_path / name).read_bytes() == files.dumps(model, raw_format)
    assert files.load((tmp_path / "a.ubj").rename(tmp_path / "b.json")).n_rounds == 4


def test_saving_replaces_a_file_whole_or_not_at_all(tmp_path):
    model, path = case("plain").model, tmp_path / "model.json"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(GlassboostError, match="not valid text"):
        files.save(replace(model, attributes={"note": "\ud800"}), path)
    with path.open() as earlier_reader:
        files.save(model, path)
        assert earlier_reader.read() == "old"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    (tmp_path / "folder").mkdir()
    for target in (tmp_path / "folder", tmp_path / "absent" / "model.json"):
        with pytest.raises(GlassboostError, match="Cannot save"):
            files.save(model, target)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["folder", "model.json"]
