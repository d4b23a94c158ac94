"""Stage `split`: why two runs, given the same gradients, treat a node differently."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.gradients import unexplained
from glassboost.analysis.diff.parameters import REGULARISERS, Changes
from glassboost.analysis.diff.sides import Side
from glassboost.analysis.diff.trees import Node, Pair
from glassboost.analysis.diff.wording import apart, joined, number

# Gains within this share of each other are a near-tie.
NEAR_TIE = 0.01
_CATEGORY_RULES = ("max_cat_to_onehot", "max_cat_threshold")
_STOPS = {
    "gamma": "no split gains as much as gamma",
    "min_child_weight": "every split leaves a child below min_child_weight",
    "constraint": "the constraints forbid every split",
    "no_gain": "no split gains anything",
    "no_candidate": "no column parts its rows",
    "max_depth": "it lies at max_depth",
    "max_leaves": "other nodes used up max_leaves",
}


@dataclass(frozen=True)
class _Choice:
    """What one run did at the node."""

    side: Side
    node: Node
    iteration: int
    tree: int

    def __str__(self) -> str:
        gain = "" if np.isnan(self.node["gain"]) else f" (gain {number(self.node['gain'])})"
        return f"{self.side.name} splits on {self.node.condition()}{gain}"

    def gain_of(self, rival: Node) -> float | None:
        """Return the gain that this run saw in the other's split, if it was among the best."""
        for row in self.side.in_round("candidates", self.iteration).to_pylist():
            rule = row["feature"], row["categories"] or row["threshold"], row["default_left"]
            if (row["tree"], row["node"]) == (self.tree, self.node.id) and rule == rival.rule:
                return None if row["rejected_by"] or np.isnan(row["gain"]) else float(row["gain"])
        return None


def explain_split(
    a: Side, b: Side, iteration: int, trees: tuple[int, int], pair: Pair
) -> Divergence:
    changes = Changes(a, b, iteration)
    one, other = _Choice(a, pair[0], iteration, trees[0]), _Choice(b, pair[1], iteration, trees[1])
    orders = [(x, y) for x, y in ((one, other), (other, one)) if not x.node.is_leaf]
    for taker, refuser in orders:
        if refusal := _refusal(taker.node, refuser, changes):
            blamed, why = refusal
            cause = f"{taker}. {refuser.side.name} refused that split: {why}."
            if not refuser.node.is_leaf:
                cause += f" Instead {refuser}."
            break
    else:
        taker, refuser = orders[0]
        blamed, cause = _preference(taker, refuser, changes)
    tie = "" if len(orders) == 1 or a.is_redacted else _near_tie(one, other)
    place = iteration, trees[0], pair[0].id
    feature = constrained_above(taker.node, changes, a, b) if refusal is None else None
    return Divergence(
        "split",
        *place,
        feature=feature or taker.node.feature_name,
        cause=f"{cause} {tie}".strip(),
        path=pair[0].path,
        parameters=blamed,
        near_tie=bool(tie),
    )


def _refusal(split: Node, refuser: _Choice, changes: Changes) -> tuple[tuple[str, ...], str] | None:
    """Return the changed limit that forbids `split` in the other run, and how it does."""
    side, stop = refuser.side, refuser.node["stop_reason"]
    for name in changes.among(_LIMITS):
        if evidence := _LIMITS[name](split, changes.value(name, side)):
            return (name,), f"{changes.phrase([name], side)}, and {evidence}"
    if stop == "max_leaves" and (blamed := changes.among(("max_leaves", "grow_policy"))):
        return blamed, f"{changes.phrase(blamed, side)}, and other nodes took all the leaves first"
    return None


def _too_deep(split: Node, limit: int) -> str:
    depth = len(split.ancestors)
    return f"the node lies at depth {depth}" if 0 < limit <= depth else ""


def _too_light(split: Node, limit: float) -> str:
    hessians = [np.min(child["hess"]) for child in split.children]
    if np.isnan(hessians).any() or min(hessians) >= np.float32(limit):
        return ""
    child = ("left", "right")[int(np.argmin(hessians))]
    return f"the {child} child has {apart(min(hessians), limit)[0]}"


def _interacts(split: Node, groups: list[list[int]]) -> str:
    above = {node["feature"] for node in split.ancestors}
    together = above | {split["feature"]}
    if not groups or not above or together == above or any(together <= {*g} for g in groups):
        return ""
    names = [split.tree.schema.name(feature) for feature in sorted(above)]
    return f"no group holds {split.feature_name} together with {joined(names)} above it"


def _goes_against(split: Node, directions: list[int]) -> str:
    left, right = (child["weight"] for child in split.children)
    if not directions or np.ndim(left) or left is None:
        return ""
    if not directions[split["feature"]] * (right - left) < 0:
        return ""
    way = "falls" if right < left else "rises"
    return "the weight {} from {} to {} along {}".format(
        way, *apart(left, right), split.feature_name
    )


def _gains_too_little(split: Node, gamma: float) -> str:
    return "the gain is below that" if split["gain"] < np.float32(gamma) else ""


_LIMITS: dict[str, Callable[[Node, Any], str]] = {
    "max_depth": _too_deep,
    "min_child_weight": _too_light,
    "interaction_constraints": _interacts,
    "monotone_constraints": _goes_against,
    "gamma": _gains_too_little,
}


def _preference(taker: _Choice, other: _Choice, changes: Changes) -> tuple[tuple[str, ...], str]:
    """Explain a split that no changed limit forbids: the runs score the splits otherwise."""
    suspects = list(REGULARISERS)
    if any(choice.node["categories"] for choice in (taker, other)):
        suspects += [*_CATEGORY_RULES, "min_child_weight"]
    if not other.node.is_leaf:
        parts = [f"{taker}, and {other}.", *_moved_categories(taker, other)]
        for choice, rival in ((taker, other), (other, taker)):
            if (gain := choice.gain_of(rival.node)) not in (None, rival.node["gain"]):
                whose = f"In {choice.side.name}, the split of {rival.side.name}"
                parts.append(f"{whose} gains {number(gain)}.")
    else:
        stop = other.node["stop_reason"]
        why = f": {_STOPS[stop]}" if stop in _STOPS else ""
        if stop == "gamma" and other.side.is_redacted:
            suspects.append("gamma")
        elif stop == "gamma":
            gains = apart(other.node["gain"], changes.value("gamma", other.side))
            why = ": its best split gains {}, and gamma is {}".format(*gains)
            suspects.append("gamma")
        parts = [f"{taker}. {other.side.name} leaves the node a leaf{why}."]
    blamed = changes.among(suspects)
    if not blamed and taker.node["grad"] != other.node["grad"]:
        blamed = changes.among(("subsample", "sampling_method"))  # They also reweight rows.
    a, b = sorted((taker.side, other.side), key=lambda side: side.name)
    if "min_child_weight" in blamed:
        parts.append("A category below min_child_weight is sorted as if its weight were 0.")
    blamed = blamed or changes.among([*_LIMITS, *_CATEGORY_RULES])
    return blamed, " ".join([*parts, changes.in_b(blamed) or unexplained(a, b)])


def _moved_categories(one: _Choice, other: _Choice) -> Iterator[str]:
    """Long sets are shown cut short, so two splits of one column can look alike."""
    if one.node["feature"] == other.node["feature"]:
        for choice, rival in ((one, other), (other, one)):
            theirs = set(rival.node["categories"])
            if only := [name for name in choice.node["categories"] if name not in theirs]:
                yield f"Only the set of {choice.side.name} has {joined(only)}."


def _near_tie(one: _Choice, other: _Choice) -> str:
    contests = [
        (choice.node["gain"], gain)
        for choice, rival in ((one, other), (other, one))
        if (gain := choice.gain_of(rival.node)) is not None
    ] or [(one.node["gain"], other.node["gain"])]
    gaps = [abs(x - y) / max(abs(x), abs(y), 1e-30) for x, y in contests]
    if min(gaps) > NEAR_TIE:
        return ""
    gains = apart(*contests[int(np.argmin(gaps))])
    return (
        f"This is a near-tie: gains of {gains[0]} and {gains[1]} are {min(gaps):.2%} apart, "
        "so either split is about as good."
    )


def constrained_above(node: Node, changes: Changes, a: Side, b: Side) -> str | None:
    """Name the feature above `node` whose changed monotone constraint bounds its weights."""
    if "monotone_constraints" not in changes:
        return None
    ways = [
        changes.value("monotone_constraints", side) or [0] * a.schema.n_columns for side in (a, b)
    ]
    for above in reversed([*node.ancestors, *[node] * (not node.is_leaf)]):
        if ways[0][above["feature"]] != ways[1][above["feature"]]:
            return above.feature_name
    return None
