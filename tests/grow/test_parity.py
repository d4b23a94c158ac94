"""Given XGBoost 3.2.0's cuts, we grow its trees, and each library reads the other's model."""

import dataclasses

import numpy as np
import pytest
import treelite
import xgboost as xgb

import glassboost as gb
from tests.datasets import real_set
from tests.parity import assert_grows_xgboosts_trees, trees_of

VECTOR = {"multi_strategy": "multi_output_tree"}
LOSSGUIDE = {"grow_policy": "lossguide", "max_depth": 0}


def as_is(X, y, extra):
    return X, y, extra


def numeric(X, y, extra):
    return X.select_dtypes("number"), y, extra


def rescaled(X, y, extra):
    return X, y / 1e5, extra


def weighted(X, y, extra):
    return X, y, {**extra, "weight": np.random.default_rng(0).integers(0, 5, len(y)) / 2}


def claim_costs(X, y, extra):
    return X, y * np.random.default_rng(0).gamma(2.0, size=len(y)), {"enable_categorical": True}


def two_grades(X, y, extra):
    return X, y > 2, extra


def first_rows(X, y, extra):
    return X[:30_000], y[:30_000], extra


CASES = {
    "higgs": ("higgs", as_is, {}),
    "california": ("california_housing", numeric, {}),
    "letter": ("letter", as_is, {}),
    "adult": ("adult", as_is, {}),
    "agaricus": ("agaricus", as_is, {}),
    "flights": ("flights", first_rows, {"max_depth": 8}),
    "weights": ("adult", weighted, {}),
    "regularised": ("higgs", as_is, {"lambda": 5, "alpha": 2, "gamma": 3, "min_child_weight": 9}),
    "max_delta_step": ("higgs", as_is, {"max_delta_step": 0.4, "eta": 0.7}),
    "few bins": ("california_housing", as_is, {"max_bin": 7}),
    "many bins": ("california_housing", as_is, {"max_bin": 1000}),
    "no depth limit": ("tecator", as_is, {"max_depth": 0}),
    "one-hot": ("adult", as_is, {"max_cat_to_onehot": 100}),
    "max_cat_threshold": ("adult", as_is, {"max_cat_threshold": 3}),
    "depthwise max_leaves": ("higgs", as_is, {"max_leaves": 21}),
    "lossguide": ("higgs", as_is, {**LOSSGUIDE, "max_leaves": 60}),
    "lossguide with depth": ("adult", as_is, {**LOSSGUIDE, "max_depth": 4, "max_leaves": 12}),
    "lossguide with gamma": ("higgs", as_is, {**LOSSGUIDE, "gamma": 8}),
    "lossguide classes": ("letter", as_is, {**LOSSGUIDE, "max_leaves": 15}),
    "monotone": ("california_housing", as_is, {"monotone_constraints": "(0,-1,1,0,0,-1,0,1)"}),
    "monotone by name": ("adult", as_is, {"monotone_constraints": {"age": 1}}),
    "interactions": ("higgs", as_is, {"interaction_constraints": "[[25,27,0],[25,26,5],[3,9]]"}),
    "forest": ("higgs", as_is, {"num_parallel_tree": 3}),
    "scale_pos_weight": ("adult", as_is, {"scale_pos_weight": 3}),
    "multi-label": ("yeast", as_is, {"max_depth": 3}),
    "multi-target": ("tecator", as_is, {}),
    "vector multi-label": ("yeast", as_is, {**VECTOR, "max_depth": 3}),
    "vector multi-target": ("tecator", as_is, VECTOR),
    "vector classes": ("letter", as_is, VECTOR),
    "softmax": ("letter", as_is, {"objective": "multi:softmax", "max_depth": 3}),
    "reg:logistic": ("higgs", as_is, {"objective": "reg:logistic"}),
    "logitraw": ("higgs", as_is, {"objective": "binary:logitraw"}),
    "hinge": ("higgs", as_is, {"objective": "binary:hinge"}),
    "squared log": ("california_housing", rescaled, {"objective": "reg:squaredlogerror"}),
    "pseudo-Huber": (
        "california_housing",
        rescaled,
        {"objective": "reg:pseudohubererror", "base_score": 2, "huber_slope": 1.5},
    ),
    "absolute": ("california_housing", as_is, {"objective": "reg:absoluteerror"}),
    "weighted absolute": ("california_housing", weighted, {"objective": "reg:absoluteerror"}),
    "quantiles": (
        "california_housing",
        as_is,
        {"objective": "reg:quantileerror", "quantile_alpha": np.array([0.1, 0.8])},
    ),
    "poisson": ("car_insurance", as_is, {}),
    "tweedie": ("car_insurance", claim_costs, {"objective": "reg:tweedie"}),
    "gamma": ("california_housing", as_is, {"objective": "reg:gamma"}),
    "cox": ("flchain", as_is, {}),
    "aft normal": ("veterans", as_is, {}),
    "aft logistic": ("veterans", as_is, {"aft_loss_distribution": "logistic"}),
    "aft extreme": ("veterans", as_is, {"aft_loss_distribution": "extreme"}),
    "ndcg": ("insteval_rank", as_is, {}),
    "pairwise": ("insteval_rank", as_is, {"objective": "rank:pairwise"}),
    "map": ("insteval_rank", two_grades, {"objective": "rank:map"}),
}


@pytest.mark.parametrize("case", CASES)
def test_we_grow_xgboosts_trees_and_models_cross_load(case, tmp_path):
    name, prepare, changes = CASES[case]
    X, y, params, extra = real_set(name)
    X, y, extra = prepare(X, y, extra)
    rounds = 3 if name in ("letter", "yeast") else 10

    ours, theirs = assert_grows_xgboosts_trees({**params, **changes}, X, y, rounds, **extra)

    for writer, reader in ((ours, xgb), (theirs, gb)):
        expected = writer.predict((gb if writer is ours else xgb).DMatrix(X, **extra))
        for raw_format in ("json", "ubj"):
            loaded = reader.Booster(model_file=writer.save_raw(raw_format))
            found = loaded.predict(reader.DMatrix(X, **extra))
            if case == "quantiles":  # XGBoost sorts them only from 3.4.
                (found if reader is xgb else expected).sort()
            # Margins are equal; the output transforms may round their last bits apart.
            np.testing.assert_allclose(found, expected, 1e-6)
    if ours.model.schema.categories:  # treelite has no place for names, whoever wrote them.
        with pytest.raises(treelite.TreeliteError, match="category_container"):
            treelite.frontend.from_xgboost(theirs)
        ours.model.schema = dataclasses.replace(ours.model.schema, categories={})
    ours.save_model(tmp_path / "model.json")
    read = treelite.frontend.load_xgboost_model(tmp_path / "model.json")
    assert (read.num_feature, read.num_tree) == (X.shape[1], len(trees_of(theirs)))
