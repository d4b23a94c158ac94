"""How a split that one run made breaks a limit or a constraint of the other run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from glassboost.analysis.diff.rounds import RoundPair
from glassboost.analysis.diff.wording import joined
from glassboost.analysis.text import apart
from glassboost.analysis.view import Node
from glassboost.foundation.errors import counted


def _too_deep(split: Node, limit: int) -> str:
    depth = len(split.ancestors)
    return f"the node is at depth {depth}" if 0 < limit <= depth else ""


def _child_too_light(split: Node, limit: float) -> str:
    hessians = [np.min(child.hess) for child in split.children]
    if np.isnan(hessians).any() or min(hessians) >= np.float32(limit):
        return ""
    child = ("left", "right")[int(np.argmin(hessians))]
    return f"the {child} child has {apart(min(hessians), limit)[0]}"


def _child_too_small(split: Node, limit: int) -> str:
    counts = [child.n_rows for child in split.children]
    if None in counts or min(counts) >= limit:
        return ""
    return (
        f"the {('left', 'right')[int(np.argmin(counts))]} child has {counted(min(counts), 'row')}"
    )


def _forbidden_interaction(split: Node, groups: list[list[int]]) -> str:
    above = {node.feature for node in split.ancestors}
    together = above | {split.feature}
    if not groups or not above or together == above or any(together <= {*g} for g in groups):
        return ""
    names = [split.tree.schema.name(feature) for feature in sorted(above)]
    return f"no group holds {split.feature_name} together with {joined(names)} above it"


def _wrong_direction(split: Node, directions: list[int]) -> str:
    left, right = (child.weight for child in split.children)
    if not directions or np.ndim(left) or left is None:
        return ""
    if not directions[split.feature] * (right - left) < 0:
        return ""
    start, end = apart(left, right)
    way = "falls" if right < left else "rises"
    return f"the weight {way} from {start} to {end} along {split.feature_name}"


def _gain_too_low(split: Node, gamma: float) -> str:
    return "the gain is below that" if split.gain < np.float32(gamma) else ""


# Each takes a split and the parameter's value. It returns the evidence, or "" if there is none.
VIOLATIONS: dict[str, Callable[[Node, Any], str]] = {
    "max_depth": _too_deep,
    "min_child_weight": _child_too_light,
    "min_data_in_leaf": _child_too_small,
    "interaction_constraints": _forbidden_interaction,
    "monotone_constraints": _wrong_direction,
    "gamma": _gain_too_low,
}


# The evidence for these is computed from the data, and not stored in a model.
FROM_RECOMPUTED_SUMS = ("monotone_constraints", "min_data_in_leaf")


def constrained_feature(node: Node, rounds: RoundPair) -> str | None:
    """Name the nearest feature, at or above `node`, whose monotone constraint has changed."""
    if "monotone_constraints" not in rounds.changes:
        return None
    in_a, in_b = (
        rounds.changes.value("monotone_constraints", run) or [0] * run.schema.n_columns
        for run in rounds.runs
    )
    for split in reversed([*node.ancestors, node]):
        if not split.is_leaf and in_a[split.feature] != in_b[split.feature]:
            return split.feature_name
    return None
