"""Files that other XGBoost releases wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from glassboost.foundation.params import resolve
from glassboost.model import files
from glassboost.model.importance import importance
from glassboost.objectives import make_objective, params_of_block
from tests.datasets import shared_path
from tests.model.oracle import case, leaf_sum, load_in_xgboost

# These releases predict something other than their own trees: the cases say why.
BLAMED = {("control_dart_predict_only", "old"), ("split_max_cat_threshold", "old")}


def margins_here_and_in_xgboost(model, X):
    objective = make_objective(resolve(params_of_block(model.objective), None))
    yield leaf_sum(model, X) + objective.link(model.base_score)
    for raw_format in ("json", "ubj"):
        booster = load_in_xgboost(files.dumps(model, raw_format))
        yield booster.inplace_predict(X, predict_type="margin", strict_shape=True)


def test_every_release_predicts_its_own_margins_here_and_once_saved_again():
    root, releases = shared_path("upgrades"), set()
    for path in [*root.glob("*/*.model.[ju]*"), *root.glob("*/*.dump.json")]:
        side, about = path.name[:3], json.loads(path.with_name("case.json").read_text())
        supplied = {"objective": "reg:linear", "base_score": 0.5, "num_feature": 6}
        if about["params"].get("booster") == "dart":  # Its dump is among the blamed.
            supplied["weight_drop"] = np.ones(about["rounds"])
        model = files.load(path, supplied | about["params"])
        release = ".".join(map(str, model.writer_version))
        assert release.startswith(about["versions"][side])
        assert model.n_rounds == about["rounds"]
        releases.add(release)
        X = pd.read_csv(path.with_name("data.csv")).iloc[:, :6].to_numpy(np.float32)
        ours, *others = margins_here_and_in_xgboost(model, X)
        if (about["name"], side) not in BLAMED:
            others.append(pd.read_csv(path.with_name(f"{side}.margins.csv")).to_numpy())
        for margin in others:  # The sums are float32, in another order.
            assert_allclose(ours, margin, atol=1e-6 * np.abs(margin).max(), err_msg=str(path))
    assert {"0.90.0", "1.0.2", "3.4.1"} < releases


def test_old_vector_leaves_predict_and_are_known_to_lack_covers():
    model = files.load(Path(__file__).parent / "fixtures" / "xgboost-3.1.3-vector.json")
    X = np.float32(json.loads(model.attributes["rows"]))
    for margin in margins_here_and_in_xgboost(model, X):
        assert_allclose(margin, json.loads(model.attributes["margins"]), atol=1e-6)
    assert (model.writer_version, model.lacks) == ((3, 1, 3), {"cover", "gain"})
    assert files.loads(files.dumps(model, "json")).lacks == {"cover", "gain"}
    with pytest.raises(GlassboostError, match="holds no gain"):
        importance(model, "gain")


@pytest.mark.parametrize("place", ["beside", "inside"])
def test_darts_weights_are_found_where_later_releases_keep_them(place):
    booster, model, X = case("dart")
    document = json.loads(booster.save_raw("json"))
    dart = document["learner"]["gradient_booster"]
    gbtree = document["learner"]["gradient_booster"] = dart["gbtree"]
    (gbtree if place == "beside" else gbtree["model"])["weight_drop"] = dart["weight_drop"]
    assert min(dart["weight_drop"]) < 1
    assert_array_equal(leaf_sum(files.loads(json.dumps(document).encode()), X), leaf_sum(model, X))


def test_rounds_are_worked_out_for_a_forest_that_does_not_list_them():
    document = json.loads(case("forest").booster.save_raw("json"))
    contents = document["learner"]["gradient_booster"]["model"]
    del contents["iteration_indptr"], contents["gbtree_model_param"]["num_parallel_tree"]
    model = files.loads(json.dumps(document).encode())
    assert (model.num_parallel_tree, model.iteration_indptr) == (2, [0, 6, 12, 18, 24])
    assert model.lacks == {"num_parallel_tree"}


def test_stored_statistics_are_kept_as_they_were_even_at_pruned_nodes():
    booster, model, _ = case("pruned")
    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    assert any(tree.pruned for tree in model.trees)
    for tree, entry in zip(model.trees, stored, strict=True):
        assert len(tree.pruned) == int(entry["tree_param"]["num_deleted"])
        assert_array_equal(tree.cover, np.float32(entry["sum_hessian"]))
        assert_array_equal(tree.gain, np.float32(entry["loss_changes"]))
        assert_array_equal(tree.base_weight[:, 0], np.float32(entry["base_weights"]))


def as_dump(booster, with_stats=True):
    return f"[{','.join(booster.get_dump('', with_stats, 'json'))}]".encode()


@pytest.mark.parametrize("kind", ["plain", "pruned", "forest", "categorical"])
def test_a_dump_and_the_parameters_give_the_model_back(kind):
    booster, source, X = case(kind)
    booster = booster.copy()
    booster.feature_types = ["q"] * 4 + ["c"] * 2 if source.schema.types else None
    supplied = {
        "objective": source.objective["name"],
        "base_score": 0,
        "num_class": source.num_class,
        "num_parallel_tree": source.num_parallel_tree,
    }
    model = files.loads(as_dump(booster), supplied)
    for margin in margins_here_and_in_xgboost(model, X):
        assert_array_equal(margin, leaf_sum(source, X))
    assert model.iteration_indptr == source.iteration_indptr
    assert importance(model, "cover") == importance(source, "cover")
    assert {"objective", "base_score", "base_weight"} < model.lacks
    assert "cover" in files.loads(as_dump(booster, False), supplied).lacks - model.lacks


def test_a_dump_asks_for_what_it_cannot_be_read_without():
    booster = case("plain").booster.copy()
    with pytest.raises(GlassboostError, match="num_class"):
        files.loads(as_dump(booster), {"objective": "multi:softprob"})
    booster.feature_names = names = ["f5", "b", "c", "d", "e", "f0"]
    with pytest.raises(GlassboostError, match="supply feature_names"):
        files.loads(as_dump(booster))
    supplied = {"feature_names": names, "objective": "reg:squarederror", "base_score": 0}
    assert importance(files.loads(as_dump(booster), supplied)) == booster.get_score()


def test_a_release_newer_than_any_known_gets_a_warning():
    data = files.dumps(case("plain").model, "json").replace(b"[3,2,0]}", b"[4,0,0]}")
    with pytest.warns(GlassboostWarning, match=r"4\.0\.0"):
        files.loads(data)
