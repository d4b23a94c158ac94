"""A JSON dump, the only text that XGBoost 0.90 gives, as a model.

A dump is a list of nested trees and nothing else. It is rewritten as a model file's document, so
that it passes through the same reader and the same checks.
"""

import json
import re
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import parse
from glassboost.foundation.xgboost_releases import DUMP, POISSON_STEP
from glassboost.model.ensemble import Model
from glassboost.model.fields import Fields
from glassboost.model.reader import MAX_OUTPUTS, read_document
from glassboost.model.tree_reader import MAX_INDEX

_NEVER_HELD = {"base_score", "objective", "num_class", "tree_outputs", "schema", "weight"}
# Placeholders, so that a replay can start. A model that has them refuses to predict.
_DEFAULTS = {"objective": "reg:squarederror", "base_score": 0.5}
# The settings without which XGBoost refuses to load an objective, with their defaults.
_REQUIRED_SETTINGS: dict[str, tuple[str, dict[str, float]]] = {
    "count:poisson": ("poisson_regression_param", {"max_delta_step": POISSON_STEP}),
    "reg:tweedie": ("tweedie_regression_param", {"tweedie_variance_power": 1.5}),
    "multi:softmax": ("softmax_multiclass_param", {"num_class": 0}),
    "multi:softprob": ("softmax_multiclass_param", {"num_class": 0}),
}
# The objectives with one output for each level, and where they keep the levels.
_LEVELS = {
    "reg:quantileerror": ("quantile_loss_param", "quantile_alpha"),
    "reg:expectileerror": ("expectile_loss_param", "expectile_alpha"),
}
_LEAF = {
    "left_children": -1,
    "right_children": -1,
    "split_indices": 0,
    "split_conditions": 0.0,
    "default_left": 0,
    "split_type": 0,
}


def read_dump(dump: list[Any], supplied: Mapping[str, Any]) -> Model:
    given = Fields(dict(supplied))
    if not dump:
        raise GlassboostError("it is an empty list")
    names = tuple(given.values.get("feature_names", ()))
    columns = {name: column for column, name in enumerate(names)}
    trees = [_tree(root, f"tree {index}", columns) for index, root in enumerate(dump)]
    n_used = 1 + max(max(tree["split_indices"]) for tree in trees)
    num_class = given.count("num_class", MAX_OUTPUTS, default=0)
    n_parallel = max(given.count("num_parallel_tree", MAX_INDEX, default=1), 1)
    objective = _objective(given)
    if objective["name"].startswith("multi:") and num_class < 2:
        raise GlassboostError(f"a dump of {objective['name']} needs num_class to be supplied")
    n_targets = given.count("num_target", MAX_OUTPUTS, default=1)
    if objective["name"] in _LEVELS:
        n_targets = len(_levels(given, objective["name"]))
    elif objective["name"] == "reg:normal":
        n_targets = 2
    n_outputs = max(num_class, n_targets, 1)
    if len(trees) % (n_parallel * n_outputs):
        raise GlassboostError(f"its {len(trees)} trees do not make whole rounds of these outputs")
    contents: dict[str, Any] = {
        "gbtree_model_param": {"num_trees": len(trees)},
        "tree_info": [index // n_parallel % n_outputs for index in range(len(trees))],
        "trees": trees,
    }
    if "weight_drop" in given:
        contents["weight_drop"] = _tree_weights(given, len(trees))
    base_score = np.ravel(given.get("base_score", default=_DEFAULTS["base_score"]))
    learner = {
        "feature_names": list(names),
        "feature_types": list(given.values.get("feature_types", ())),
        "gradient_booster": {"model": contents, "name": "gbtree"},
        "learner_model_param": {
            "base_score": ",".join(map(str, base_score)),
            "num_class": num_class,
            "num_target": n_targets,
            "num_feature": given.get("num_feature", default=len(names) or n_used),
        },
        "objective": objective,
    }
    model = read_document({"learner": learner, "version": list(DUMP)}, given.values)
    model.lacks |= _NEVER_HELD - ({"weight"} if "weight_drop" in given else set())
    needed = [*_DEFAULTS, "weight_drop"] if _may_drop_trees(given) else [*_DEFAULTS]
    model.unknown = tuple(name for name in needed if name not in given)
    return model


def _may_drop_trees(given: Fields) -> bool:
    """A dump does not show dart. Later releases of XGBoost drop trees under any `booster`."""
    rates = (str(given.get(name, default=0)).lower() for name in ("rate_drop", "one_drop"))
    return given.get("booster", default="") == "dart" or bool({*rates} - {"0", "0.0", "false"})


def _tree_weights(given: Fields, n_trees: int) -> Floats:
    return Fields({"weight_drop": np.ravel(given.get("weight_drop"))}).floats(
        "weight_drop", n_trees
    )


def _levels(given: Fields, objective: str) -> tuple[float, ...]:
    _, parameter = _LEVELS[objective]
    if parameter not in given:
        raise GlassboostError(f"a dump of {objective} needs {parameter} to be supplied")
    return tuple(parse({parameter: given.get(parameter)})[parameter])


def _objective(given: Fields) -> dict[str, Any]:
    name = given.get("objective", str, _DEFAULTS["objective"])
    if name in _LEVELS:
        section, parameter = _LEVELS[name]
        return {"name": name, section: {parameter: str(list(_levels(given, name)))}}
    if name not in _REQUIRED_SETTINGS:
        return {"name": name}
    block, defaults = _REQUIRED_SETTINGS[name]
    return {"name": name, block: {k: str(given.get(k, default=v)) for k, v in defaults.items()}}


def _nodes(root: Any, path: str) -> dict[int, Fields]:
    """Return a tree's nodes by id. `get_dump` gives each tree as JSON inside a string."""
    try:
        queue = [Fields(json.loads(root) if isinstance(root, str) else root, path)]
    except (ValueError, RecursionError):
        raise GlassboostError(f"{path} is not a tree of a JSON dump") from None
    nodes: dict[int, Fields] = {}
    for node in queue:
        id_ = node.count("nodeid", MAX_INDEX if nodes else 0)
        if id_ in nodes:
            raise GlassboostError(f"{path} has two nodes with id {id_}")
        nodes[id_] = Fields(node.values, f"{path}, node {id_}")
        queue += nodes[id_].children("children", [])
    return nodes


def _tree(root: Any, path: str, columns: Mapping[str, int]) -> dict[str, Any]:
    nodes = _nodes(root, path)
    ids = sorted(nodes)
    # Pruning leaves gaps among the ids. They stay, unless they would dwarf the tree.
    keep_ids = ids[-1] < 64 * len(ids)
    place = {id_: id_ if keep_ids else rank for rank, id_ in enumerate(ids)}
    n_nodes = place[ids[-1]] + 1
    tree: dict[str, Any] = {key: [blank] * n_nodes for key, blank in _LEAF.items()}
    if "cover" in nodes[0]:
        tree |= {"sum_hessian": [0.0] * n_nodes, "loss_changes": [0.0] * n_nodes}
    sets = {}
    for id_ in ids:
        node = nodes[id_]
        entries = {"split_conditions": node.get("leaf")} if "leaf" in node else {}
        entries = entries or _split(node, place, columns)
        if "sum_hessian" in tree:
            entries["sum_hessian"] = node.get("cover")
            entries["loss_changes"] = node.get("gain", default=0.0)
        if entries.get("split_type"):
            sets[place[id_]] = node.get("split_condition")
        for key, value in entries.items():
            tree[key][place[id_]] = value
    sizes = np.array([len(codes) for codes in sets.values()], np.int64)
    return tree | {
        "categories": [code for codes in sets.values() for code in codes],
        "categories_nodes": list(sets),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
        "tree_param": {"num_nodes": n_nodes},
    }


def _split(node: Fields, place: Mapping[int, int], columns: Mapping[str, int]) -> dict[str, Any]:
    if "split" in node and "split_condition" not in node:
        raise node.error("split_condition", "is missing, as dumps omit it for indicator features")
    condition = node.get("split_condition")
    yes, no, missing = (node.count(key, MAX_INDEX) for key in ("yes", "no", "missing"))
    if yes not in place or no not in place or missing not in (yes, no):
        raise node.error("children", "does not hold the nodes that yes, no and missing name")
    is_categorical = isinstance(condition, list)
    left, right = (no, yes) if is_categorical else (yes, no)
    return {
        "left_children": place[left],
        "right_children": place[right],
        "split_indices": _column(node, columns),
        "split_conditions": 0.0 if is_categorical else condition,
        "default_left": int(missing == left),
        "split_type": int(is_categorical),
    }


def _column(node: Fields, columns: Mapping[str, int]) -> int:
    name = node.get("split")
    if isinstance(name, str) and name in columns:
        return columns[name]
    if isinstance(name, str | int) and (match := re.fullmatch(r"f?([0-9]{1,9})", str(name))):
        return int(match[1])
    raise node.error("split", f"is {reprlib.repr(name)}: supply feature_names that include it")
