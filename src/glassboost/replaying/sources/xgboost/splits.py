"""Infer training parameters from a model's splits."""

from collections import Counter
from typing import Any

import numpy as np

from glassboost.data.blocks import DenseBlock
from glassboost.data.cuts import NO_LIMIT, Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.params import ALWAYS_ONE_HOT
from glassboost.grow.builder import RULES_VERSION
from glassboost.grow.rules import MIN_GAIN
from glassboost.model.ensemble import Model
from glassboost.model.training_facts import facts_version
from glassboost.replaying.sources.protocol import GivenParams
from glassboost.replaying.sources.xgboost import releases
from glassboost.replaying.thresholds import used_thresholds
from glassboost.replaying.trees import joined

_N_THRESHOLDS_TESTED = 16
# Before 1.6, `approx` put each cut this far below a value.
_APPROX_OFFSET = 2e-6
# If this many categories of one column each split off alone, that is not chance.
_MIN_SINGLE_CATEGORIES = 5


def rules_version(model: Model) -> int:
    """XGBoost's rules are version 1. A model in its format may also come from our later rules."""
    if facts_version(model.attributes) > 1:  # These attributes came with version 2.
        return RULES_VERSION
    # A dump has no attributes, but may have a gain or a threshold that XGBoost never gives.
    is_split = joined(model.trees, "left") >= 0
    gains, thresholds = (joined(model.trees, name)[is_split] for name in ("gain", "threshold"))
    is_ours = ((gains > 0) & (gains < MIN_GAIN / 2)) | (np.abs(thresholds) == NO_LIMIT)
    return RULES_VERSION if is_ours.any() else 1


def infer_from_splits(
    model: Model, given: GivenParams, data: DMatrix, cuts: Cuts
) -> dict[str, Any]:
    inferred: dict[str, Any] = {}
    if "max_cat_to_onehot" not in given.settings and _is_one_hot(model):
        inferred["max_cat_to_onehot"] = ALWAYS_ONE_HOT
    if "tree_method" not in given.library_params and _splits_at_midpoints(model, data, cuts):
        inferred["tree_method"] = "exact"
    return inferred


def _is_one_hot(model: Model) -> bool:
    """Whether every categorical split takes one category, apparently by rule and not by chance."""
    splits = [(t.feature[n], codes) for t in model.trees for n, codes in t.categories.items()]
    if any(len(codes) > 1 for _, codes in splits):
        return False
    if releases.is_one_hot_by_default(model.writer_version):
        return bool(model.schema.is_categorical.any())
    seen = Counter(feature for feature, _ in {(feature, *codes) for feature, codes in splits})
    return max(seen.values(), default=0) >= _MIN_SINGLE_CATEGORIES


def _splits_at_midpoints(model: Model, data: DMatrix, cuts: Cuts) -> bool:
    """`exact` puts a threshold midway between two values. The other methods put it on a value."""
    features, thresholds = (
        array[:_N_THRESHOLDS_TESTED] for array in used_thresholds(model.trees, cuts)
    )
    is_value = np.zeros(len(features), bool)
    for block in data.blocks():
        for at in np.flatnonzero(~is_value):
            if isinstance(block, DenseBlock):
                column = block.values[:, features[at]]
            else:
                column = block.values[block.indices == features[at]]
            # In parts, because a match usually comes early and a long column is slow to read.
            is_value[at] = any(
                (np.abs(part - thresholds[at]) <= _APPROX_OFFSET).any()
                for part in np.array_split(column, 1 + len(column) // 100_000)
            )
    return bool(len(features) and is_value.mean() < 0.7)
