"""Slips about the order of the columns. The order is worked out from the trees, root first."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Doubles, Floats, Longs
from glassboost.foundation.errors import listing
from glassboost.model.tree import Tree
from glassboost.replaying.slip import Slip
from glassboost.replaying.slips.missing import with_values
from glassboost.replaying.slips.screen import Candidate, Screen, evidence_of, pairs_of_tree
from glassboost.replaying.trees import joined, trees_of

_MOST_COLUMNS = 500
# A column is moved only if another fits its splits better by this much, in squared deviations.
_COST_OF_MOVING = 6.0


def candidates(screen: Screen, data: DMatrix, values: Floats) -> Iterator[Candidate]:
    """Yield the order that the splits suggest, the reverse order and the alphabetical one."""
    schema, numeric = data.schema, np.flatnonzero(~data.schema.is_categorical)
    if len(numeric) > _MOST_COLUMNS:
        return
    used = _used_features(screen.plan.model.trees)
    usual = [numeric[::-1], np.array(sorted(numeric.tolist(), key=schema.name), np.int64)]
    orders = [_OrderSearch(screen, data, values).order()]
    for moved in usual:
        orders.append(np.arange(schema.n_columns))
        orders[-1][numeric] = moved
    for order in {tuple(order[used]): order for order in orders}.values():
        if moves := [f"{at} is {schema.name(order[at])!r}" for at in used if order[at] != at]:
            trained = (
                "on the columns in another order, in which column "
                f"{listing(moves, quote=str, last=' and ')}"
            )
            slip = Slip("columns", trained, _remedy(data, order, used))
            yield screen.of_data(slip, partial(_reordered, data, values, order))


def _remedy(data: DMatrix, order: Longs, used: list[int]) -> str:
    """The trees do not show where a column without splits was, but it needs a place too."""
    unused = np.setdiff1d(np.flatnonzero(order != np.arange(len(order))), used)
    places = [f"{data.schema.name(order[at])!r} as column {at}" for at in unused]
    rest = f", and with {listing(places, quote=str, last=' and ')}, on which it never splits"
    return f"Replay it with the columns in that order{rest if places else ''}."


def _reordered(data: DMatrix, values: Floats, order: Longs) -> DMatrix:
    return with_values(data, values.take(order, axis=1))


def _used_features(trees: list[Tree]) -> list[int]:
    return sorted(set(joined(trees, "feature")[joined(trees, "left") >= 0].tolist()))


@dataclass(eq=False)
class _Split:
    """A split whose rows are known. `pairs` are the gradient and hessian of every row."""

    tree: Tree
    node: int
    rows: Longs
    pairs: Doubles

    def goes_left(self, values: Floats) -> Array:
        tree, node = self.tree, self.node
        if node in tree.categories:
            left = ~np.isin(values, tree.categories[node])
        else:
            left = values < tree.threshold[node]
        return np.where(np.isnan(values), tree.default_left[node], left)


class _OrderSearch:
    """Gives each feature the free column that best gives the covers and gains of its splits."""

    def __init__(self, screen: Screen, data: DMatrix, values: Floats) -> None:
        self._screen, self._data, self._values = screen, data, values
        model = screen.plan.model
        # The rounds before the first disagreement have confirmed their columns.
        earlier = model.trees[: model.tree_range(screen.iteration, screen.iteration + 1).start]
        fixed = [*np.flatnonzero(data.schema.is_categorical).tolist()]
        self._column_of = {at: at for at in fixed + (_used_features(earlier) if earlier else [])}

    def order(self) -> Longs:
        """Return the data's column for each of the model's features."""
        model = self._screen.plan.model
        for iteration in range(self._screen.iteration, model.n_rounds):
            if {*_used_features(trees_of(model, iteration))} - self._column_of.keys():
                self._follow_round(iteration)
            if all(feature == column for feature, column in self._column_of.items()):
                break  # The round that disagrees has its columns in place.
        return self._order_so_far()

    def _order_so_far(self) -> Longs:
        taken, n_columns = self._column_of, self._values.shape[1]
        unmoved = {*range(n_columns)} - taken.keys() - {*taken.values()}
        spare = iter(sorted(taken.keys() - {*taken.values()}))
        return np.array(
            [
                taken[at] if at in taken else at if at in unmoved else next(spare)
                for at in range(n_columns)
            ]
        )

    def _follow_round(self, iteration: int) -> None:
        plan, rows = self._screen.plan, np.arange(len(self._values))
        data = _reordered(self._data, self._values, self._order_so_far())
        pairs = evidence_of(plan, data).pairs(iteration)
        reached = [
            _Split(plan.model.trees[at], 0, rows, np.stack(pairs_of_tree(plan, pairs, at)))
            for at in plan.model.tree_range(iteration, iteration + 1)
        ]
        waiting: dict[int, list[_Split]] = defaultdict(list)
        costs: dict[int, Doubles] = {}
        while reached or waiting:
            if not reached:
                feature, column = self._clearest(costs)
                self._column_of[feature], reached = column, waiting.pop(feature)
                del costs[feature]
            split = reached.pop()
            left, feature = int(split.tree.left[split.node]), int(split.tree.feature[split.node])
            if left >= 0 and feature in self._column_of:
                goes_left = split.goes_left(self._values[split.rows, self._column_of[feature]])
                for child, side in ((left, goes_left), (left + 1, ~goes_left)):
                    reached.append(_Split(split.tree, child, split.rows[side], split.pairs))
            elif left >= 0:
                waiting[feature].append(split)
                costs[feature] = costs.get(feature, 0) + self._costs(split)

    def _clearest(self, costs: dict[int, Doubles]) -> tuple[int, int]:
        """Return the feature whose best free column is furthest ahead, and that column."""
        free = np.setdiff1d(np.arange(self._values.shape[1]), list(self._column_of.values()))
        choices = []
        for feature, of_columns in costs.items():
            own = of_columns[free] + _COST_OF_MOVING * (free != feature)
            lead = np.diff(np.sort(own)[:2]).sum()
            choices.append((lead, feature, int(free[own.argmin()])))
        return max(choices)[1:]

    def _costs(self, split: _Split) -> Doubles:
        """Return, for each column, the squared deviations of its split from the stored numbers."""
        plan, tree, node, n_rows = self._screen.plan, split.tree, split.node, len(split.rows)
        if not n_rows:
            return np.zeros(self._values.shape[1])
        pairs, reg_lambda = split.pairs[:, split.rows], plan.params.reg_lambda + 1e-12
        total, left = pairs.sum(axis=1)[:, None], pairs @ split.goes_left(self._values[split.rows])
        kept, costs = 1.0, np.zeros(left.shape[1])
        if self._screen.has_covers:
            kept = min(tree.cover[node] / total[1, 0], 1.0)
            share = tree.cover[tree.left[node]] / tree.cover[node]
            variance = (share * (1 - share) * (1 - kept) / kept + 0.01 / n_rows) / n_rows
            costs += (left[1] / total[1] - share) ** 2 / variance
        if "gain" not in plan.model.lacks and tree.n_outputs == 1:
            scores = [
                (g * kept) ** 2 / (h * kept + reg_lambda) for g, h in (left, total - left, total)
            ]
            gains = np.maximum(scores[0] + scores[1] - scores[2], 0)
            # The root of a gain has about the same noise as one row's standardised gradient.
            noise = pairs[0].var() / pairs[1].mean() * (1.01 - kept)
            costs += (np.sqrt(gains) - np.sqrt(max(tree.gain[node], 0))) ** 2 / noise
        return np.nan_to_num(costs, nan=0, posinf=1e30)
