"""The JSON that `dump_model` gives."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from glassboost.foundation.errors import GlassboostError, NotConvertibleError
from glassboost.replaying.sources.lightgbm.saved import (
    CATEGORICAL,
    DEFAULT_LEFT,
    LINEAR_TREES,
    MISSING_SHIFT,
    MISSING_TYPES,
    FeatureInfo,
    SavedModel,
    SavedTrees,
)
from glassboost.replaying.sources.lightgbm.text_file import checked_categories

_WHOLE = ("n_leaves", "split_feature", "decision_type", "left_child", "right_child")
_COUNTS = ("internal_count", "leaf_count")
_OF_A_SPLIT = ("split_feature", "split_gain", "internal_value", "internal_weight", "internal_count")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except GlassboostError:
        raise
    except KeyError as error:
        raise GlassboostError(f"its entry {error} is missing or unknown") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise GlassboostError(f"its JSON is cut off or damaged ({error})") from None


def read_dump(dump: str | Mapping[str, Any]) -> SavedModel:
    with _reading():
        document = json.loads(dump) if isinstance(dump, str) else dump
        names, infos = list(document["feature_names"]), document["feature_infos"]
        if {*map(type, names)} != {str} or len(names) != document["max_feature_idx"] + 1:
            raise GlassboostError("feature_names and max_feature_idx disagree")
        if not infos.keys() <= set(names):
            raise GlassboostError("feature_names and feature_infos disagree")
        if document["num_class"] != document["num_tree_per_iteration"]:
            raise GlassboostError("num_class and num_tree_per_iteration disagree")
        directions = ",".join(map(str, document.get("monotone_constraints", ())))
        return SavedModel(
            objective=str(document.get("objective", "")),
            n_outputs=int(document["num_tree_per_iteration"]),
            is_averaged=bool(document["average_output"]),
            feature_names=names,
            features=[_feature(infos[name]) if name in infos else None for name in names],
            parameters={"monotone_constraints": directions} if directions else {},
            pandas_categorical=checked_categories(document.get("pandas_categorical")),
            read_trees=partial(_read_trees, document["tree_info"]),
        )


def _feature(info: Mapping[str, Any]) -> FeatureInfo:
    codes = tuple(int(code) for code in info["values"] if code >= 0) if info["values"] else None
    return FeatureInfo(0.0 if codes else float(info["min_value"]), float(info["max_value"]), codes)


def _read_trees(trees: Any) -> SavedTrees:
    columns: dict[str, list[Any]] = defaultdict(list)
    categories = {}
    with _reading():
        for tree in trees:
            splits, leaves = _nodes(tree)
            columns["n_leaves"].append(len(leaves))
            columns["shrinkage"].append(tree["shrinkage"])
            for split in splits:
                if {"==": True, "<=": False}[split["decision_type"]]:
                    codes = sorted({*map(int, split["threshold"].split("||"))})
                    categories[len(columns["threshold"])] = np.array(codes, np.int32)
                for key, value in _split(split).items():
                    columns[key].append(value)
            for leaf in leaves:
                if "leaf_const" in leaf:
                    raise NotConvertibleError(LINEAR_TREES)
                columns["leaf_value"].append(leaf["leaf_value"])
                for key in ("leaf_weight", "leaf_count"):
                    columns[key].append(leaf[key] if splits else leaf.get(key, 0))
        arrays: Any = {
            key: np.fromiter(columns[key], np.int64 if key in _WHOLE + _COUNTS else np.float64)
            for key in SavedTrees._fields[:-1]
        }
    return SavedTrees(**arrays, categories=categories)


def _nodes(tree: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """Return a tree's splits and its leaves, each in the order of their numbers."""
    found = [tree["tree_structure"]]
    for node in found:
        if "split_index" in node:
            found += node["left_child"], node["right_child"]
    by_number, n_leaves = {_number(node): node for node in found}, tree["num_leaves"]
    if len(found) != 2 * n_leaves - 1 or by_number.keys() != {*range(-n_leaves, n_leaves - 1)}:
        raise GlassboostError(
            f"tree {tree['tree_index']} does not have the nodes of its num_leaves"
        )
    return [by_number[i] for i in range(n_leaves - 1)], [by_number[~i] for i in range(n_leaves)]


def _number(node: Mapping[str, Any]) -> Any:
    return node["split_index"] if "split_index" in node else ~node.get("leaf_index", 0)


def _split(node: Mapping[str, Any]) -> dict[str, Any]:
    is_categorical = node["decision_type"] == "=="
    kind = MISSING_TYPES.index(node["missing_type"]) << MISSING_SHIFT
    kind |= CATEGORICAL * is_categorical | {True: DEFAULT_LEFT, False: 0}[node["default_left"]]
    return {
        **{key: node[key] for key in _OF_A_SPLIT},
        **{key: _number(node[key]) for key in ("left_child", "right_child")},
        "threshold": 0 if is_categorical else node["threshold"],
        "decision_type": kind,
    }
