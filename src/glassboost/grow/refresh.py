"""The updater `refresh`: a finished tree's statistics, taken again from other rows' gradients."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Ints, Longs
from glassboost.foundation.intrinsics import signed, unsigned
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.grow.rules import UNBOUNDED, Rules, free_weight, shrunk
from glassboost.model.pruning import top_down
from glassboost.model.tree import Tree

# The columns of a tree's sums. The first two are fixed point.
GRAD, HESS, COUNT = range(3)
_ROWS_WORTH_A_THREAD = 20_000


class Refreshed(NamedTuple):
    """bounds : (nodes, 2), the lowest and highest weight that monotone constraints allow"""

    tree: Tree
    bounds: Floats


def node_sums(tree: Tree, leaves: Ints, pairs: Floats, scales: Doubles, team: Team) -> Longs:
    """Return (nodes, 3), the sums over each node's rows. A row whose leaf is -1 is left out.

    leaves : (rows,)
    pairs : (rows, 2), gradients and hessians
    """
    n_tasks = team.n_tasks(len(leaves), _ROWS_WORTH_A_THREAD, 1)
    parts = np.zeros((n_tasks, tree.n_nodes + 1, 3), np.int64)
    _sum_by_leaf(team, n_tasks, leaves, pairs, scales, parts)
    sums = parts[0, 1:] if n_tasks == 1 else parts[:, 1:].sum(axis=0)
    _add_up_children(top_down(tree), tree.left, tree.right, sums)
    return sums


def refresh(
    tree: Tree, sums: Longs, scales: Doubles, rules: Rules, directions: Ints, eta: np.float32 | None
) -> Refreshed:
    """Return the tree with new weights, covers and gains, and with new leaves if `eta` is given.

    directions : (features,), the monotone constraints
    """
    weight, cover, gain = tree.base_weight.copy(), tree.cover.copy(), tree.gain.copy()
    bounds, value = np.empty((tree.n_nodes, 2), np.float32), tree.value.copy()
    _measure(
        top_down(tree), tree.left, tree.right, directions.take(tree.feature), sums, scales, rules,
        np.nan if eta is None else float(eta), weight, value, cover, gain, bounds,
    )  # fmt: skip
    return Refreshed(replace(tree, value=value, base_weight=weight, cover=cover, gain=gain), bounds)


def add_leaves(values: Floats, leaves: Ints, output: int, margin: Floats, team: Team) -> None:
    """Add `values[leaves]` to one column of `margin` (rows, outputs)."""
    n_tasks = team.n_tasks(len(leaves), _ROWS_WORTH_A_THREAD, 1)
    _add_leaves(team, n_tasks, n_tasks, values, leaves, output, margin)


@team_kernel
def _sum_by_leaf(
    task: int, _seat: int, leaves: Ints, pairs: Floats, scales: Doubles, parts: Longs
) -> None:
    start, stop = task_range(task, len(parts), len(leaves))
    sums, grad_scale, hess_scale = parts[task], scales[0], scales[1]
    for row in range(unsigned(start), unsigned(stop)):
        place = unsigned(leaves[row] + 1)
        sums[place, GRAD] += signed(pairs[row, 0] * grad_scale)
        sums[place, HESS] += signed(pairs[row, 1] * hess_scale)
        sums[place, COUNT] += 1


@kernel
def _add_up_children(order: Ints, left: Ints, right: Ints, sums: Longs) -> None:
    for at in range(len(order) - 1, -1, -1):
        node = order[at]
        for column in range(3 if left[node] >= 0 else 0):
            sums[node, column] = sums[left[node], column] + sums[right[node], column]


@team_kernel
def _add_leaves(
    task: int, _seat: int, n_tasks: int, values: Floats, leaves: Ints, output: int, margin: Floats
) -> None:
    start, stop = task_range(task, n_tasks, len(leaves))
    for row in range(unsigned(start), unsigned(stop)):
        margin[row, unsigned(output)] += values[unsigned(leaves[row])]


@inline
def _score(sums: Longs, scales: Doubles, rules: Rules) -> float:
    """XGBoost's refresher scores in float64, unlike its tree builders."""
    grad, hess = sums[GRAD] / scales[GRAD], sums[HESS] / scales[HESS]
    if hess < rules.min_child_weight or hess <= 0:
        return 0.0
    if rules.max_delta_step == 0:
        return shrunk(grad, rules) * shrunk(grad, rules) / (hess + rules.reg_lambda)
    weight = free_weight(grad, hess, rules.min_child_weight, rules)
    score = -(2 * grad * weight + (hess + rules.reg_lambda) * (weight * weight))
    return score + rules.reg_alpha * abs(weight)


@inline
def _weight(sums: Longs, scales: Doubles, bounds: Floats, rules: Rules) -> np.float32:
    grad, hess = sums[GRAD] / scales[GRAD], sums[HESS] / scales[HESS]
    weight = np.float32(free_weight(grad, hess, rules.min_child_weight, rules))
    return min(max(weight, bounds[0]), bounds[1])


@kernel
def _measure(
    order: Ints,
    left: Ints,
    right: Ints,
    directions: Ints,
    sums: Longs,
    scales: Doubles,
    rules: Rules,
    eta: float,
    weight: Floats,
    value: Floats,
    cover: Floats,
    gain: Floats,
    bounds: Floats,
) -> None:
    """Write the last five arrays, but no `value` if `eta` is NaN. `directions` is by node."""
    for node in range(len(bounds)):
        bounds[node, 0], bounds[node, 1] = -UNBOUNDED, UNBOUNDED
    for node in order:
        first, second, own = left[node], right[node], bounds[node]
        weight[node, 0] = _weight(sums[node], scales, own, rules)
        cover[node] = sums[node, HESS] / scales[HESS]
        if first < 0:
            if eta == eta:
                value[node, 0] = weight[node, 0] * np.float32(eta)
            continue
        after = _score(sums[first], scales, rules) + _score(sums[second], scales, rules)
        gain[node] = after - _score(sums[node], scales, rules)
        for side in range(2):
            bounds[first, side] = bounds[second, side] = own[side]
        if directions[node]:
            middle = _weight(sums[first], scales, own, rules) / np.float32(2)
            middle += _weight(sums[second], scales, own, rules) / np.float32(2)
            low, high = (first, second) if directions[node] > 0 else (second, first)
            bounds[low, 1] = bounds[high, 0] = middle
