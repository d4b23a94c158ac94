"""Compare the node statistics that a model stores with those recomputed from its data."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Array, Bools, Doubles, Longs, Records
from glassboost.grow.builder import BuiltRound
from glassboost.replaying.trees import joined, joined_left

TABLE = "checks"
# `cover` is a node's hessian sum. `weight` is an inner node's Newton step, which helps to
# distinguish wrong gradients from wrong parameters.
QUANTITIES = ("cover", "gain", "leaf", "weight")
# One record for each node. A quantity holds |stored - replayed| / allowed error, so at most 1 means
# that the two agree. It is NaN if there is nothing to compare.
CHECK = np.dtype(
    [*[(name, "i4") for name in ("iteration", "tree", "node")], *[(q, "f4") for q in QUANTITIES]]
)


class Tolerance(NamedTuple):
    """How far a library's sum of gradients or hessians may be from the exact one.

    of_sum : as a share of the sum, for the library's rounding
    per_row : the error that each row may add, as a share of the largest value of any row. It
        allows for a different implementation of `exp`.
    of_margin : how far each round may move its margins from our float32 ones, as a share of the
        largest margin
    """

    of_sum: float
    per_row: float
    of_margin: float = 0.0


@dataclass(eq=False)
class NodeStats:
    """The replayed and the stored statistics of the nodes of several trees, concatenated.

    Sums, values and weights are (nodes, tree outputs). The other fields are (nodes,).

    left : the left child's index in these arrays, or -1
    n_rows, grad, hess, replayed_value : recomputed from the data
    cover, value, base_weight : what the model stores
    max_row_hess : about the largest hessian of any row in the node's tree
    checks : `CHECK` records
    """

    left: Longs
    n_rows: Longs
    grad: Doubles
    hess: Doubles
    replayed_value: Doubles
    cover: Doubles
    value: Doubles
    base_weight: Doubles
    max_row_hess: Doubles
    checks: Records

    @cached_property
    def is_leaf(self) -> Bools:
        return self.left < 0

    def agrees(self, *quantities: str) -> bool:
        """Whether these quantities agree in all nodes. Those that the file lacks are skipped."""
        return not any((self.checks[name] > 1).any() for name in quantities)

    @classmethod
    def join(cls, parts: list["NodeStats"]) -> "NodeStats":
        starts = np.cumsum([0, *(len(part.left) for part in parts[:-1])])
        lefts = [np.where(p.is_leaf, -1, p.left + s) for p, s in zip(parts, starts, strict=True)]
        others = [name for name in cls.__annotations__ if name != "left"]
        arrays = {name: np.concatenate([getattr(p, name) for p in parts]) for name in others}
        return cls(np.concatenate(lefts), **arrays)


def compare_round(
    built: BuiltRound,
    iteration: int,
    reg_lambda: float,
    lacks: frozenset[str],
    tolerance: Tolerance,
    largest_margin: float,
) -> NodeStats:
    """Compare a round that has just been replayed with what its trees store."""
    trees = built.trees
    table, splits, sums, scales, weight, replayed_value = (
        np.concatenate([getattr(grown, name) for grown in built.measured])
        for name in ("table", "splits", "sums", "scales", "weights", "values")
    )
    left, n_rows, grad, hess = joined_left(trees), table["n_rows"], sums[:, :, 0], sums[:, :, 1]
    cover, value, base_weight = (joined(trees, name) for name in ("cover", "value", "base_weight"))
    is_leaf = left < 0

    # The trainer chose each fixed-point scale from the largest gradient or hessian of any row.
    # Invert that choice to get the largest magnitude approximately.
    largest = 2.0 ** (62 - int(n_rows[0]).bit_length()) / scales
    slack = tolerance.of_sum * np.abs(sums) + tolerance.per_row * n_rows[:, None, None] * largest
    # A change of the margin changes a gradient by that many hessians.
    drift = tolerance.of_margin * largest_margin * (iteration + 1) ** 0.5
    slack[:, :, 0] += drift * np.abs(hess)
    # `slack` is the allowed error of the sums. Propagate it to the weights, scores and gains.
    size, curvature = np.abs(weight), np.maximum(np.abs(hess) + reg_lambda, 1e-16)
    weight_slack = (slack[:, :, 0] + size * slack[:, :, 1]) / curvature
    score_slack = (size * curvature * weight_slack).sum(axis=1)
    gain_slack = score_slack + score_slack[left] + score_slack[np.where(is_leaf, -1, left + 1)]
    step = np.abs(replayed_value).max() / max(size.max(), 1e-30)

    checks, sizes = np.empty(len(left), CHECK), [tree.n_nodes for tree in trees]
    checks["iteration"], checks["tree"] = iteration, np.repeat(np.arange(len(trees)), sizes)
    checks["node"] = np.arange(len(left)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    checks["cover"] = distance(cover, hess.sum(axis=1), slack[:, :, 1].sum(axis=1))
    checks["gain"] = distance(joined(trees, "gain"), splits["gain"], gain_slack)
    leaf_slack = step * weight_slack + tolerance.of_sum * np.abs(replayed_value)
    checks["leaf"] = distance(value, replayed_value, leaf_slack).max(axis=1)
    checks["weight"] = distance(base_weight, weight, weight_slack).max(axis=1)
    checks["gain"][is_leaf] = checks["weight"][is_leaf] = checks["leaf"][~is_leaf] = np.nan
    for name, stored in (("cover", "cover"), ("gain", "gain"), ("weight", "base_weight")):
        if stored in lacks:
            checks[name] = np.nan
    if "stump_cover" in lacks:
        checks["cover"][is_leaf & (checks["node"] == 0)] = np.nan
    max_row_hess = np.broadcast_to(largest, sums.shape)[:, :, 1].sum(axis=1)
    return NodeStats(
        left, n_rows, grad, hess, replayed_value, cover, value, base_weight, max_row_hess, checks
    )


def gradients_agree(checks: Records) -> bool:
    """Whether the model's nodes were trained on the gradients that the replay computed.

    All covers must agree, which confirms the hessians. A gain, leaf or weight that agrees confirms
    a node's gradients. But these three also depend on rules that differ between releases, so it is
    enough that half of the nodes, or half of the splits, are confirmed.
    """
    confirmed = (checks["gain"] <= 1) | (checks["leaf"] <= 1) | (checks["weight"] <= 1)
    is_split = np.isnan(checks["leaf"])
    share = max(confirmed.mean(), confirmed[is_split].mean() if is_split.any() else 0)
    return bool(share >= 0.5 and not (checks["cover"] > 1).any())


def some_rows_differ(checks: Records) -> bool:
    """Whether a root disagrees while nodes below it agree, which means that some rows differ.

    Wrong parameters cannot cause that: a regulariser changes small nodes most, and constraints do
    not apply to the root.
    """
    is_root = checks["node"] == 0
    trees = np.cumsum(is_root)
    # Where the file has no steps of splits, a wrong leaf shows that not only the gains differ.
    has_wrong_leaf = np.isnan(checks["weight"]) & np.isin(trees, trees[checks["leaf"] > 1])
    is_wrong_root = is_root & ((checks["weight"] > 1) | has_wrong_leaf) & (checks["gain"] > 1)
    return bool(
        np.isin(trees[is_wrong_root], trees[(checks["weight"] <= 1) | (checks["leaf"] <= 1)]).any()
    )


def distance(stored: Array, replayed: Array, slack: Array) -> Doubles:
    """Return the difference as a multiple of the allowed error `slack`. NaN counts as huge."""
    distance = np.abs(stored.astype(np.float64) - replayed) / np.maximum(slack, 1e-30)
    return np.fmin(distance, 1e30)
