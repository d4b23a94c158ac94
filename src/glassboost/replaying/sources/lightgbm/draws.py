"""LightGBM's bagging and feature fractions, drawn again from their seeds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Bools, Longs
from glassboost.foundation.params import Params
from glassboost.grow.builder import KnownDraws
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.draws import Recipe
from glassboost.replaying.sources.lightgbm.facts import Facts
from glassboost.replaying.sources.lightgbm.generator import N_LEVELS, Generator, jumps, seeds_from
from glassboost.replaying.sources.lightgbm.parameters import DEFAULTS

Rule = Mapping[str, Any]

# Each block of so many rows has a generator of its own.
_BLOCK = 1024
_OF_BAGGING = (
    *("pos_bagging_fraction", "neg_bagging_fraction"),
    *("bagging_freq", "bagging_seed", "bagging_by_query"),
)
_COMMON_SEEDS = (0, 1, 7, 42, 123, 1234)
# What follows a split: no draw, or one for each child, starting with our left or our right one.
_NO_DRAW, _LEFT_FIRST, _RIGHT_FIRST = "-", "L", "R"


class Bags:
    """The rows of one round after another."""

    def __init__(self, rule: Rule, data: DMatrix) -> None:
        meta, self._frequency, self._round = data.meta, int(rule["bagging_freq"]), 0
        queries = meta.group_ptr if rule["bagging_by_query"] else None
        self._query_sizes = None if queries is None else np.diff(queries)
        self._n_units = meta.n_rows if self._query_sizes is None else len(self._query_sizes)
        blocks = np.arange(-(-self._n_units // _BLOCK))
        self._states = (blocks + int(rule["bagging_seed"])).astype(np.uint32)
        shares = [rule[f"{kind}bagging_fraction"] for kind in ("", "pos_", "neg_")]
        every, positive, negative = (np.uint32(math.ceil(share * N_LEVELS)) for share in shares)
        self._limit: Any = every
        if min(positive, negative) < N_LEVELS and queries is None and meta.label is not None:
            self._limit = np.where(meta.label[:, 0] > 0, positive, negative)

    def levels(self) -> Array:
        """Draw each row's or query's number below `N_LEVELS`."""
        multipliers, increments = jumps(_BLOCK)
        states = self._states[:, None] * multipliers
        states += increments
        drawn = states.ravel()[: self._n_units]
        self._states = np.append(states[:-1, -1], drawn[-1])
        drawn >>= 16
        drawn &= N_LEVELS - 1
        return drawn

    def next(self) -> Bools:
        # Once a bag happens to hold every row, LightGBM draws no more.
        if self._round == 0 or (self._round % self._frequency == 0 and not self._bag.all()):
            self._bag: Bools = self.levels() < self._limit
            if self._query_sizes is not None:
                self._bag = np.repeat(self._bag, self._query_sizes)
        self._round += 1
        return self._bag


def bagging_rule(params: Params, library_params: Rule) -> dict[str, Any] | None:
    if not library_params.get("bagging_freq"):
        return None
    known = {name: library_params.get(name, DEFAULTS[name]) for name in _OF_BAGGING}
    return known | {"bagging_fraction": params.subsample}


def order_of_draws(child_rows: Longs, is_swapped: Bools, is_searched: Bools) -> str:
    """Return `Facts.draw_order`. The child with fewer rows draws first, or else LightGBM's right.

    child_rows : (splits, 2), LightGBM's left and right
    is_swapped : whether those are our right and left
    """
    is_left_first = (child_rows[:, 0] < child_rows[:, 1]) != is_swapped
    return "".join(
        np.where(is_searched, np.where(is_left_first, _LEFT_FIRST, _RIGHT_FIRST), _NO_DRAW).tolist()
    )


class ColumnSamples:
    """The columns of one tree after another, and of their nodes. They share one generator."""

    def __init__(self, rule: Rule, model: Model, data: DMatrix) -> None:
        facts, self._n_columns = Facts.of(model), model.schema.n_columns
        self._usable = np.setdiff1d(np.arange(self._n_columns), facts.unused)
        self._generator, self._order = Generator(int(rule["column_seed"])), iter(facts.draw_order)
        self._tree_share, self._node_share = float(rule["tree_share"]), float(rule["node_share"])
        self._max_depth, self._max_leaves = int(rule["max_depth"]), int(rule["max_leaves"])
        self._rounds_to_reset = int(rule["resets_from"])
        # No tree is grown for a class that no row has.
        self._is_grown = np.ones(model.n_outputs, bool)
        if model.num_class > 1 and data.meta.label is not None:
            self._is_grown = np.isin(np.arange(model.num_class), data.meta.label)
        self._sample(self._usable, self._tree_share)  # The learner draws once as it is set up.

    def next(self, trees: Sequence[Tree]) -> tuple[Bools, list[Bools] | None]:
        of_trees, of_nodes = np.zeros((len(trees), self._n_columns), bool), []
        if self._rounds_to_reset == 0:  # It also draws whenever its parameters are set again.
            self._sample(self._usable, self._tree_share)
        self._rounds_to_reset -= self._rounds_to_reset > 0
        for output, tree in enumerate(trees):
            is_grown = self._is_grown[output]
            drawn = self._sample(self._usable, self._tree_share if is_grown else 1)
            of_trees[output, drawn] = True
            if self._node_share < 1:
                of_nodes.append(np.tile(of_trees[output], (tree.n_nodes, 1)))
                for node in self._searched(tree) if is_grown else ():
                    of_nodes[-1][node] = False
                    of_nodes[-1][node, self._sample(drawn, self._node_share)] = True
        return of_trees, of_nodes or None

    def _sample(self, columns: Longs, share: float) -> Longs:
        count = max(int(len(columns) * share + 0.5), 1)
        return columns[self._generator.sample(len(columns), count)]

    def _searched(self, tree: Tree) -> Iterator[int]:
        """Yield the nodes in the order in which they drew."""
        yield 0
        depths, parents = [0], tree.parent.tolist()
        for split in range(tree.n_nodes // 2):
            left, order = 2 * split + 1, next(self._order, _NO_DRAW)
            depths += [depths[parents[left]] + 1] * 2
            may_grow = split + 2 < self._max_leaves and depths[left] != self._max_depth
            if order != _NO_DRAW and may_grow:
                yield from (left, left + 1) if order == _LEFT_FIRST else (left + 1, left)


class Stream:
    """A `DrawStream`."""

    def __init__(self, recipe: Recipe, model: Model, data: DMatrix) -> None:
        self._bags = Bags(recipe.rule, data) if recipe.has_rows else None
        self._columns = ColumnSamples(recipe.rule, model, data) if recipe.has_columns else None

    def __call__(self, trees: Sequence[Tree]) -> KnownDraws:
        bag = self._bags.next() if self._bags else None
        rows = None if bag is None else np.broadcast_to(bag, (len(trees), len(bag)))
        return KnownDraws(rows, *(self._columns.next(trees) if self._columns else ()))


def candidates(evidence: DrawEvidence) -> Iterator[Recipe]:
    """The model stores the size of each bag, which confirms it whatever the labels are."""
    params, known, data = evidence.params, evidence.library_params, evidence.data
    sizes, columns = Facts.of(evidence.model).root_rows, {}
    if "feature_fraction_seed" in known:
        columns = {
            "column_seed": known["feature_fraction_seed"],
            "tree_share": params.colsample_bytree,
            "node_share": params.colsample_bynode,
            "max_depth": params.max_depth,
            "max_leaves": params.max_leaves,
        }
    rule, implied = bagging_rule(params, known), {}
    if rule is None and "subsample" not in evidence.given and (rule := _guessed_rule(sizes, data)):
        implied = {name: rule[name] for name in ("bagging_freq", "bagging_seed")}
        implied["subsample"] = rule["bagging_fraction"]
    if rule is None or not _gives_sizes(rule, sizes, data):
        rule, implied = {}, {}
    # Parameters are never set again, or else in each round of a schedule from its start on.
    for start in (-1, 0, 1) if columns else ():
        whole = rule | columns | {"resets_from": start}
        yield Recipe(whole, bool(rule), True, implied, has_checked_rows=True)
    if rule:
        yield Recipe(rule, True, False, implied, has_checked_rows=True)


def _gives_sizes(rule: Rule, sizes: list[int], data: DMatrix) -> bool:
    bags = Bags(rule, data)
    return all(np.count_nonzero(bags.next()) == size for size in sizes)


def _guessed_rule(sizes: list[int], data: DMatrix) -> dict[str, Any] | None:
    """For a dump, try the usual seeds with the round fractions that the bags' sizes suggest."""
    if len(set(sizes)) < 2:  # One size alone could match by chance.
        return None
    frequency = len(list(takewhile(sizes[0].__eq__, sizes)))
    seeds = [DEFAULTS["bagging_seed"], *(seeds_from(s)["bagging_seed"] for s in _COMMON_SEEDS)]
    share = float(np.mean(sizes)) / data.meta.n_rows
    for fraction in dict.fromkeys((round(share * 20) / 20, round(share, 2))):
        for seed in seeds if 0 < fraction < 1 else ():
            rule = {name: DEFAULTS[name] for name in _OF_BAGGING}
            rule |= {"bagging_fraction": fraction, "bagging_freq": frequency, "bagging_seed": seed}
            if _gives_sizes(rule, sizes, data):
                return rule
    return None
