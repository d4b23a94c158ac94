"""Feature importance, by XGBoost's five measures."""

from typing import Any

import numpy as np

from glassboost.foundation.errors import GlassboostError, did_you_mean
from glassboost.model.ensemble import Model
from glassboost.model.feature_map import FeatureMap, shown_schema

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


def importance(
    model: Model, importance_type: str = "weight", fmap: FeatureMap = ""
) -> dict[str, Any]:
    """Return the score of each feature that some split tests, in the order of the columns.

    "weight" counts the splits. "gain" and "cover" are means over them, and "total_" makes sums.
    A linear model has only "weight": each feature's weight, or a list with one for each output.
    """
    if importance_type not in IMPORTANCE_TYPES:
        raise GlassboostError(
            f"Unknown importance type {importance_type!r}: expected one of "
            f"{', '.join(IMPORTANCE_TYPES)}.{did_you_mean(importance_type, IMPORTANCE_TYPES)}"
        )
    statistic = importance_type.removeprefix("total_")
    if statistic != "weight" and statistic in model.lacks:
        raise GlassboostError(f"This model's file holds no {statistic}. Only 'weight' is known.")
    schema = shown_schema(model, fmap)
    if model.linear:
        if importance_type != "weight":
            raise GlassboostError(
                f"A linear model (gblinear) has only the importance type 'weight', not "
                f"{importance_type!r}."
            )
        weights = model.linear.of_features
        values = (weights if model.n_outputs > 1 else weights[:, 0]).tolist()
        return {schema.name(column): value for column, value in enumerate(values)}
    if not model.trees:
        return {}
    features = np.concatenate([tree.feature[tree.left >= 0] for tree in model.trees])
    columns, owners, counts = np.unique(features, return_inverse=True, return_counts=True)
    scores = counts.astype(np.float32)
    if statistic != "weight":
        amounts = [getattr(tree, statistic)[tree.left >= 0] for tree in model.trees]
        totals = np.bincount(owners, np.concatenate(amounts))
        scores = (totals / counts if statistic == importance_type else totals).astype(np.float32)
    return dict(zip(map(schema.name, columns.tolist()), scores.tolist(), strict=True))
