"""The parameters that a CatBoost model was trained with, which its file holds."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array
from glassboost.foundation.params import ALWAYS_ONE_HOT, parse
from glassboost.replaying.sources.catboost.losses import loss_of
from glassboost.replaying.sources.catboost.names import VOCABULARY
from glassboost.replaying.sources.catboost.stored import StoredModel
from glassboost.replaying.sources.protocol import GivenParams

# The sections of "params" that are read, and the names that users know for some of their entries.
_SECTIONS = (
    ("boosting_options",),
    ("data_processing_options",),
    ("data_processing_options", "float_features_binarization"),
    ("tree_learner_options",),
    ("tree_learner_options", "bootstrap"),
    ("tree_learner_options", "penalties"),
)
_USERS_NAMES = {"type": "bootstrap_type", "border_type": "feature_border_type"}
_RULES_OF_LEAVES = ("task_type", "iterations", "posterior_sampling")


def held_by(stored: StoredModel) -> dict[str, Any]:
    """Return the parameters under the names of CatBoost's estimators. A sum of models has none."""
    params = stored.info.get("params", {})
    held = dict(_entries(params))
    held |= {name: params[name] for name in ("random_seed", "task_type") if name in params}
    return held


def _entries(params: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for path in _SECTIONS:
        section = params
        for key in path:
            section = section.get(key, {})
        for name, value in section.items():
            # The shortest decimal of the same float32: 0.03, where the file says 0.0299999993.
            plain = float(str(np.float32(value))) if isinstance(value, float) else value
            yield _USERS_NAMES.get(name, name), plain


def given_by(stored: StoredModel) -> GivenParams:
    held = held_by(stored)
    is_leaf_wise = held.get("grow_policy") == "Lossguide"
    directions = {int(at): way for at, way in held.get("monotone_constraints", {}).items() if way}
    settings = {
        "eta": held.get("learning_rate"),
        "reg_lambda": held.get("l2_leaf_reg"),
        "max_depth": held.get("depth"),
        "max_bin": max(held["border_count"], 2) if "border_count" in held else None,
        "grow_policy": "lossguide" if is_leaf_wise else None,
        "max_leaves": held.get("max_leaves") if is_leaf_wise else None,
        "monotone_constraints": directions or None,
    }
    if "depth" in held:
        settings |= {"min_child_weight": 0.0, "max_cat_to_onehot": ALWAYS_ONE_HOT}
    stored_names = {name: VOCABULARY.name(name) for name in VOCABULARY.acts_like}
    own = {name: held.get(key) for name, key in stored_names.items() if key in held}
    own |= {name: held[name] for name in _RULES_OF_LEAVES if name in held}
    own = {name: _scalar(value) for name, value in own.items()}
    own["loss_function"], own["scale"] = str(loss_of(stored)), _scalar(stored.scale)
    if held:
        own.setdefault("langevin", False)
    return GivenParams(parse(settings), own, asked_rounds=max(int(held.get("iterations", 0)), 0))


def _scalar(value: Any) -> Any:
    """A trace stores these as JSON."""
    is_plain = isinstance(value, int | str) or (isinstance(value, float) and np.isfinite(value))
    return value if is_plain else str(value or "unset")


def class_weights(stored: StoredModel) -> Array | None:
    """`auto_class_weights` and `scale_pos_weight` end up here too."""
    weights = held_by(stored).get("class_weights")
    return np.array(weights, np.float64).reshape(len(weights)) if weights else None
