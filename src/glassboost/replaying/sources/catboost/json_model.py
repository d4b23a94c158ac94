"""Read what CatBoost's `save_model(format="json")` writes."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Longs
from glassboost.replaying.sources.catboost import stored
from glassboost.replaying.sources.catboost.stored import Condition, Feature, StoredModel, StoredTree

_SECTIONS = {
    "float_features": stored.NUMERIC,
    "categorical_features": stored.CATEGORICAL,
    "text_features": stored.TEXT,
    "embedding_features": stored.EMBEDDING,
}
_NAN_TREATMENTS = {"AsIs": False, "AsFalse": False, "AsTrue": True}
_HASH = 2**32 - 1


def read(content: bytes) -> StoredModel:
    document = json.loads(content)
    features = document["features_info"]
    scale, bias = document.get("scale_and_bias", (1, []))
    biases = np.array(bias, np.float64, ndmin=1)
    n_outputs = _output_count(document) or len(biases)
    if not biases.any():
        biases = np.zeros(n_outputs)
    model = StoredModel(
        list(_features(features)),
        dict(document.get("model_info") or {}),
        float(scale),
        biases,
        has_target_statistics=bool(features.get("ctrs")),
    )
    if not model.obstacle:
        conditions = _Conditions(features)
        read_tree = _symmetric_tree if "oblivious_trees" in document else _nested_tree
        trees = document["oblivious_trees" if "oblivious_trees" in document else "trees"]
        model.trees = [read_tree(tree, conditions, len(biases)) for tree in trees]
        model.conditions = list(conditions.places)
    return model


def _output_count(document: dict[str, Any]) -> int:
    for tree in document.get("oblivious_trees", ()):
        return len(tree["leaf_values"]) >> len(tree["splits"] or ())
    for node in document.get("trees", ()):
        while "left" in node:
            node = node["left"]
        return int(np.size(node["value"]))
    return 0


def _features(sections: dict[str, Any]) -> Iterator[Feature]:
    for section, kind in _SECTIONS.items():
        for entry in sections.get(section, ()):
            is_high = kind == stored.NUMERIC and _NAN_TREATMENTS[entry["nan_value_treatment"]]
            name, column = entry.get("feature_id", ""), entry["flat_feature_index"]
            yield Feature(range(2**31)[column], name, kind, is_high and bool(entry["has_nans"]))


class _Conditions:
    """Numbers the distinct conditions of the splits."""

    def __init__(self, sections: dict[str, Any]) -> None:
        self.places: dict[Condition, int] = {}
        self._numeric, self._categorical = (
            {entry["feature_index"]: entry["flat_feature_index"] for entry in sections.get(key, ())}
            for key in ("float_features", "categorical_features")
        )

    def of(self, splits: list[dict[str, Any]]) -> Longs:
        places = self.places
        found = [places.setdefault(self._condition(split), len(places)) for split in splits]
        return np.array(found, np.int64)

    def _condition(self, split: dict[str, Any]) -> Condition:
        if split["split_type"] == "FloatFeature":
            return Condition(self._numeric[split["float_feature_index"]], float(split["border"]))
        if split["split_type"] == "OneHotFeature":  # Its hash is written as a signed number.
            return Condition(self._categorical[split["cat_feature_index"]], split["value"] & _HASH)
        raise ValueError(f"a split has the type {split['split_type']!r}")


def _symmetric_tree(tree: dict[str, Any], conditions: _Conditions, n_outputs: int) -> StoredTree:
    values = np.array(tree["leaf_values"], np.float64).reshape(-1, n_outputs)
    weights = np.array(tree["leaf_weights"], np.float64) if tree.get("leaf_weights") else None
    return stored.symmetric_tree(conditions.of(tree["splits"] or []), values, weights)


def _nested_tree(root: dict[str, Any], conditions: _Conditions, n_outputs: int) -> StoredTree:
    left, splits, leaves = stored.walk(
        root, lambda node: [] if "value" in node else [node["left"], node["right"]]
    )
    values = np.array([leaf["value"] for leaf in leaves], np.float64)
    has_weights = all("weight" in leaf for leaf in leaves)
    return StoredTree(
        left,
        conditions.of([node["split"] for node in splits]),
        values.reshape(len(leaves), n_outputs),
        np.array([float(leaf["weight"]) for leaf in leaves]) if has_weights else None,
    )
