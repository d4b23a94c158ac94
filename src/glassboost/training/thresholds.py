"""How one feature's split thresholds are spread."""

import importlib.util
import json
from typing import Any

import numpy as np

from glassboost.data.cuts import NO_LIMIT
from glassboost.foundation.errors import GlassboostError


def threshold_histogram(trees: list[str], feature: str, bins: int | None, as_pandas: bool) -> Any:
    """Return (upper edge, count) for each non-empty bin. `trees` is a JSON dump."""
    thresholds = []

    def collect(node: dict[str, Any]) -> None:
        if node.get("split") == feature and "split_condition" in node:
            thresholds.append(node["split_condition"])

    for tree in trees:
        json.loads(tree, object_hook=collect)
    if any(isinstance(threshold, list) for threshold in thresholds):
        raise GlassboostError(f"{feature!r} is categorical, so it doesn't split at thresholds.")
    # A split of missing from present values has no place among the feature's values.
    thresholds = [threshold for threshold in thresholds if abs(np.float32(threshold)) < NO_LIMIT]
    n_distinct = len(set(thresholds))
    n_bins = n_distinct if bins is None else min(n_distinct, bins)
    counts, edges = np.histogram(thresholds, max(1, n_bins))
    table = np.column_stack([edges[1:], counts])[counts > 0]
    if as_pandas and importlib.util.find_spec("pandas"):
        return importlib.import_module("pandas").DataFrame(table, columns=["SplitValue", "Count"])
    return table
