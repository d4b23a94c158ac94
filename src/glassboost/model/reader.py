"""The document that any XGBoost from 1.0 to 3.5 saves, as a model.

These changes of layout show in the file itself, so the reader goes by what it finds:

    base_score        one number in text; from 3.1 a bracketed list with one for each output
    default_left      booleans; from 1.6 integers
    dart's weights    beside `gbtree`; in 3.3 beside `model`; from 3.4 inside `model`
    vector leaves     in `base_weights`, with no covers or gains; from 3.2 in `leaf_weights`
    rounds            implied by `tree_info`; from 2.0 listed in `iteration_indptr`
    category names    signed bytes in `values`; from 3.5 unsigned ones in `utf8_bytes`

Changes of meaning show only in the version number. They are in `foundation/xgboost_releases.py`.
"""

import math
import re
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.limits import MAX_COLUMNS
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Floats, Longs
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.xgboost_releases import (
    NEWEST_KNOWN,
    Version,
    stores_logitraw_intercept_as_probability,
)
from glassboost.model.category_names import read_category_names
from glassboost.model.ensemble import Model
from glassboost.model.fields import Fields, TableFields
from glassboost.model.training_facts import read_facts
from glassboost.model.tree_reader import MAX_INDEX, read_trees
from glassboost.model.weights import read_weights

MAX_OUTPUTS = 2**20
# A count beyond this must be confirmed by the file's trees.
_MAX_DECLARED = 2**17
_TREE_STATISTICS = {"cover": "sum_hessian", "gain": "loss_changes", "base_weight": "base_weights"}


def read_document(document: Any, supplied: Mapping[str, Any]) -> Model:
    """`supplied` may give `num_parallel_tree`, which files from before 1.6 do not hold."""
    root = Fields(document)
    if "Model" in root:  # A snapshot of a Booster holds the model beside its configuration.
        root = root.child("Model")
    version = tuple(root.integers("version", 3).tolist()) if "version" in root else None
    learner = root.child("learner")
    contents, weights = _booster(learner.child("gradient_booster"))
    sizes = learner.child("learner_model_param")
    num_class = sizes.count("num_class", MAX_OUTPUTS)
    n_outputs = max(num_class, sizes.count("num_target", MAX_OUTPUTS, default=1), 1)
    objective = _objective(learner.child("objective"))
    attributes = learner.child("attributes", {})
    schema, unnamed = _schema(learner, contents, version)
    model = Model(
        schema=schema,
        objective=objective,
        base_score=_base_score(sizes, n_outputs, objective["name"], version),
        num_class=num_class,
        boost_from_average=bool(sizes.count("boost_from_average", 1, default=0)),
        attributes={key: attributes.get(key, str) for key in attributes.values},
        writer_version=version,
        is_dart=weights is not None,
    )
    if facts := read_facts(model.attributes, schema.n_columns):
        model.schema = replace(schema, missing=facts.rules)
    if learner.child("gradient_booster").get("name") == "gblinear":
        model.linear = read_weights(contents, schema.n_columns, n_outputs)
    else:
        tables = contents.tables("trees")
        _read_trees(model, contents, tables, weights)
        _read_rounds(model, contents, Fields(dict(supplied)))
        _check_declared_sizes(model, sizes)
        model.lacks = _lacks(model, contents, tables) | ({"categories"} if unnamed else set())
    if unnamed:
        warn(
            "category-names-lost",
            f"XGBoost cut short the non-ASCII category names of {', '.join(unnamed)} when it saved "
            "this model. Without them categories are matched by code, so give the same "
            "categories as in training, in the same order.",
        )
    if version and version[:2] > NEWEST_KNOWN:
        warn(
            "newer-model",
            f"XGBoost {'.'.join(map(str, version))} wrote this model. That is newer than any "
            "release that glassboost knows, so check its predictions.",
        )
    return model


def _booster(booster: Fields) -> tuple[Fields, Fields | None]:
    """Return the object that holds the trees, and the one that holds dart's weights, if any."""
    name = booster.get("name", str)
    if name not in ("gbtree", "dart", "gblinear"):
        raise booster.error("name", f"must be gbtree, dart or gblinear, not {reprlib.repr(name)}")
    contents = (booster.child("gbtree") if "gbtree" in booster else booster).child("model")
    holders = [fields for fields in (booster, contents) if "weight_drop" in fields]
    if name == "dart" and not holders:
        raise booster.error("weight_drop", "is missing")
    return contents, holders[0] if holders else None


def _objective(block: Fields) -> dict[str, Any]:
    name = block.get("name", str)
    objective: dict[str, Any] = {"name": "reg:squarederror" if name == "reg:linear" else name}
    for key, value in block.values.items():
        if isinstance(value, dict):
            objective[key] = {setting: block.child(key).get(setting, str) for setting in value}
        elif isinstance(value, list | np.ndarray):  # The position biases of unbiased ranking.
            objective[key] = block.floats(key).tolist()
        elif key != "name":
            objective[key] = block.get(key, str)
    return objective


def _base_score(sizes: Fields, n_outputs: int, objective: str, version: Version | None) -> Floats:
    text = sizes.get("base_score", str)
    try:
        scores = [float(part) for part in re.sub(r"^\s*\[|\]\s*$", "", text).split(",")]
    except ValueError:
        scores = []
    if len(scores) not in (1, n_outputs) or not all(abs(s) < 3.4028235e38 for s in scores):
        fault = f"must hold 1 or {n_outputs} finite numbers, not {reprlib.repr(text)}"
        raise sizes.error("base_score", fault)
    if objective == "binary:logitraw" and stores_logitraw_intercept_as_probability(version):
        if not all(0 < score < 1 for score in scores):
            raise sizes.error("base_score", "must be a probability in a file of this release")
        scores = [math.log(score / (1 - score)) for score in scores]
    return np.tile(np.array(scores, np.float32), n_outputs // len(scores))


def _schema(learner: Fields, contents: Fields, version: Version | None) -> tuple[Schema, list[str]]:
    """Return the schema, and the columns whose category names could not be read."""
    n_columns = learner.child("learner_model_param").count("num_feature", MAX_COLUMNS)
    names, types = learner.texts("feature_names"), learner.texts("feature_types")
    for key, entries in (("feature_names", names), ("feature_types", types)):
        if entries and len(entries) != n_columns:
            raise learner.error(key, f"has {len(entries)} entries, but should have {n_columns}")
    schema, lost = read_category_names(contents.child("cats", {}), n_columns, version)
    schema = replace(schema, names=names or None, types=types or None)
    return schema, [repr(schema.name(column)) for column in lost]


def _read_trees(
    model: Model, contents: Fields, tables: list[TableFields], dart: Fields | None
) -> None:
    n_entries = sum(map(len, tables))
    n_trees = contents.child("gbtree_model_param").count("num_trees", MAX_INDEX)
    if n_entries != n_trees:
        raise contents.error("trees", f"has {n_entries} entries, but num_trees is {n_trees}")
    ids: list[int] = []
    for table in tables:
        places = range(len(ids), len(ids) + len(table))
        ids += table.counts("id", n_trees - 1) if "id" in table else places
    if len(set(ids)) < n_trees:
        raise contents.error("trees", "has two trees with one id")
    weights = np.ones(n_trees, np.float32)
    if dart is not None and len(dart.floats("weight_drop")):
        weights = dart.floats("weight_drop", n_trees)
        if not np.isfinite(weights).all():
            raise dart.error("weight_drop", "has a weight that is not finite")
    trees = read_trees(tables, model.schema.n_columns, model.n_outputs, weights[ids])
    model.trees = [trees[place] for place in np.argsort(ids).tolist()]
    outputs = contents.integers("tree_info", n_trees)
    widths = np.array([tree.n_outputs for tree in model.trees], np.int64)
    if (stray := (outputs < 0) | (outputs > model.n_outputs - widths)).any():
        fault = f"gives tree {stray.argmax()} an output that is out of range"
        raise contents.error("tree_info", fault)
    model.tree_outputs = outputs.tolist()


def _read_rounds(model: Model, contents: Fields, supplied: Fields) -> None:
    n_trees, outputs = len(model.trees), np.array(model.tree_outputs, np.int64)
    sizes = contents.child("gbtree_model_param")
    source = sizes if "num_parallel_tree" in sizes else supplied
    n_parallel = source.count("num_parallel_tree", MAX_INDEX, default=_leading_run(outputs))
    model.num_parallel_tree = max(n_parallel, 1)
    if "iteration_indptr" in contents:
        starts = contents.integers("iteration_indptr").tolist()
        if starts[:1] != [0] or starts[-1] != n_trees or starts != sorted(starts):
            raise contents.error("iteration_indptr", f"must ascend from 0 to {n_trees}")
        model.iteration_indptr = starts
    else:
        trees_a_round = model.num_parallel_tree * (int(outputs.max(initial=0)) + 1)
        model.iteration_indptr = [*range(0, n_trees, trees_a_round), n_trees]


def _check_declared_sizes(model: Model, sizes: Fields) -> None:
    """Prediction and training allocate by these, however small the file is."""
    widest = max((tree.n_outputs for tree in model.trees), default=0)
    n_served = max(widest, len(set(model.tree_outputs)))
    if model.n_outputs > (n_served or _MAX_DECLARED):
        raise sizes.error(
            "num_class" if model.num_class == model.n_outputs else "num_target",
            f"declares {model.n_outputs:,} outputs, but the model has trees for {n_served:,}",
        )
    if model.num_parallel_tree > max(len(model.trees), _MAX_DECLARED):
        raise GlassboostError(
            f"num_parallel_tree is {model.num_parallel_tree:,}, but the model has "
            f"{len(model.trees):,} trees"
        )


def _leading_run(outputs: Longs) -> int:
    """With several outputs, the trees before output 1's first are one round's parallel trees."""
    return int(np.argmax(outputs != 0)) if outputs.any() else 1


def _lacks(model: Model, contents: Fields, tables: list[TableFields]) -> frozenset[str]:
    lacks = {name for name, key in _TREE_STATISTICS.items() if any(key not in t for t in tables)}
    # Saving a model that lacks its statistics writes zeros in their place.
    if split_trees := [tree for tree in model.trees if tree.left[0] >= 0]:
        for name in ("cover", "gain"):
            if not any(getattr(tree, name).any() for tree in split_trees):
                lacks.add(name)
    if "num_parallel_tree" not in contents.child("gbtree_model_param"):
        lacks.add("num_parallel_tree")
    return frozenset(lacks)
