"""Each number that a model stores, beside the one that its data gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glassboost.foundation.arrays import Array, Bools, Doubles, Longs, Records
from glassboost.grow.builder import BuiltRound
from glassboost.replaying.source import joined, left_places

TABLE = "checks"
# `weight` is an inner node's Newton step. It helps to tell wrong gradients from wrong parameters.
QUANTITIES = ("cover", "gain", "leaf", "weight")
# Each quantity is its distance from the stored number, in tolerances; NaN where there is none.
CHECK = np.dtype(
    [*[(name, "i4") for name in ("iteration", "tree", "node")], *[(q, "f4") for q in QUANTITIES]]
)

# Stored numbers are float32, and some releases also added in float32.
RELATIVE_TOLERANCE = 2e-5
# Another `exp` may move every row's gradient by this share of the largest one.
_ROW_TOLERANCE = 1e-7


@dataclass(eq=False)
class Measures:
    """The nodes of some trees, tree after tree. Sums and values are (nodes, tree outputs).

    left : the left child's place in these arrays, or -1
    heaviest : (nodes,), about the largest hessian of any row of the node's tree
    """

    left: Longs
    n_rows: Longs
    grad: Doubles
    hess: Doubles
    own_value: Doubles
    cover: Doubles
    value: Doubles
    base_weight: Doubles
    heaviest: Doubles
    checks: Records

    @cached_property
    def is_leaf(self) -> Bools:
        return self.left < 0

    def agrees(self, *quantities: str) -> bool:
        """Whether no stored number of these kinds is off. Those that a file lacks are not."""
        return not any((self.checks[name] > 1).any() for name in quantities)

    @classmethod
    def join(cls, parts: list["Measures"]) -> "Measures":
        starts = np.cumsum([0, *(len(part.left) for part in parts[:-1])])
        lefts = [np.where(p.is_leaf, -1, p.left + s) for p, s in zip(parts, starts, strict=True)]
        others = [name for name in cls.__annotations__ if name != "left"]
        arrays = {name: np.concatenate([getattr(p, name) for p in parts]) for name in others}
        return cls(np.concatenate(lefts), **arrays)


def measure(
    built: BuiltRound, iteration: int, reg_lambda: float, lacks: frozenset[str]
) -> Measures:
    """Compare a round that has just been replayed with what its trees store."""
    trees, forests = built.trees, built.measured
    table, splits, sums, scales, weight, own_value = (
        np.concatenate([getattr(forest, name) for forest in forests])
        for name in ("table", "splits", "sums", "scales", "weights", "values")
    )
    left, n_rows, grad, hess = left_places(trees), table["n_rows"], sums[:, :, 0], sums[:, :, 1]
    cover, value, base_weight = (joined(trees, name) for name in ("cover", "value", "base_weight"))
    is_leaf = left < 0

    # A fixed-point scale is chosen by the largest magnitude, and so gives that back.
    largest = 2.0 ** (62 - int(n_rows[0]).bit_length()) / scales
    slack = RELATIVE_TOLERANCE * np.abs(sums) + _ROW_TOLERANCE * n_rows[:, None, None] * largest
    size, curvature = np.abs(weight), np.maximum(np.abs(hess) + reg_lambda, 1e-16)
    weight_slack = (slack[:, :, 0] + size * slack[:, :, 1]) / curvature
    score_slack = (size * curvature * weight_slack).sum(axis=1)
    gain_slack = score_slack + score_slack[left] + score_slack[np.where(is_leaf, -1, left + 1)]
    step = np.abs(own_value).max() / max(size.max(), 1e-30)

    checks, sizes = np.empty(len(left), CHECK), [tree.n_nodes for tree in trees]
    checks["iteration"], checks["tree"] = iteration, np.repeat(np.arange(len(trees)), sizes)
    checks["node"] = np.arange(len(left)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    checks["cover"] = _distance(cover, hess.sum(axis=1), slack[:, :, 1].sum(axis=1))
    checks["gain"] = _distance(joined(trees, "gain"), splits["gain"], gain_slack)
    leaf_slack = step * weight_slack + RELATIVE_TOLERANCE * np.abs(own_value)
    checks["leaf"] = _distance(value, own_value, leaf_slack).max(axis=1)
    checks["weight"] = _distance(base_weight, weight, weight_slack).max(axis=1)
    checks["gain"][is_leaf] = checks["weight"][is_leaf] = checks["leaf"][~is_leaf] = np.nan
    for name, stored in (("cover", "cover"), ("gain", "gain"), ("weight", "base_weight")):
        if stored in lacks:
            checks[name] = np.nan
    heaviest = np.broadcast_to(largest, sums.shape)[:, :, 1].sum(axis=1)
    return Measures(
        left, n_rows, grad, hess, own_value, cover, value, base_weight, heaviest, checks
    )


def gradients_agree(checks: Records) -> bool:
    """Whether these nodes were fitted to the replay's gradients, on all of their rows.

    Covers vouch for hessians. Gains, leaves and weights each vouch for gradients, but also rest on
    a rule that a release may have changed, so it is enough if most nodes have one that agrees.
    """
    vouched = (checks["gain"] <= 1) | (checks["leaf"] <= 1) | (checks["weight"] <= 1)
    is_split = np.isnan(checks["leaf"])
    share = max(vouched.mean(), vouched[is_split].mean() if is_split.any() else 0)
    return bool(share >= 0.5 and not (checks["cover"] > 1).any())


def some_rows_differ(checks: Records) -> bool:
    """Whether a root is off although nodes below it agree, which only other rows bring about.

    A wrong regulariser moves small nodes most, and a constraint does not bend the root's step.
    """
    is_root = checks["node"] == 0
    is_off = is_root & (checks["weight"] > 1) & (checks["gain"] > 1)
    trees = np.cumsum(is_root)
    return bool(
        np.isin(trees[is_off], trees[(checks["weight"] <= 1) | (checks["leaf"] <= 1)]).any()
    )


def _distance(stored: Array, own: Array, slack: Array) -> Doubles:
    distance = np.abs(stored.astype(np.float64) - own) / np.maximum(slack, 1e-30)
    return np.minimum(np.nan_to_num(distance, nan=np.inf), 1e30)
