"""The order in which each release and tree method of XGBoost spends its random words.

The learner has one generator. `hist` takes a word from it to seed each tree's rows, and `exact`
flips a coin for each row. Before 3.3 the columns have a generator of their own, seeded with one of
its words. From 3.3 on each sample of columns takes a word.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats
from glassboost.foundation.kernel import kernel
from glassboost.model.tree import Tree
from glassboost.replaying.sources.xgboost.sampling.columns import (
    Limits,
    Source,
    draw_for_nodes,
    draw_for_tree,
)
from glassboost.replaying.sources.xgboost.sampling.rule import RowTickets, Rule, Start, TreeDraw
from glassboost.replaying.sources.xgboost.twister import Twister

_SEED_FACTOR = 127  # Of `seed_per_iteration`.
# These make their column sampler when they are configured, and not with their first tree.
_SEED_COLUMNS_EARLY = (("hist", "2.0"), ("approx", "2.0"), ("approx", "1.7"))


class XGBoostSampler:
    """Call `begin_round`, and then take all of `draws`, for each round in turn.

    main : the learner's generator
    """

    def __init__(
        self, rule: Rule, shape: tuple[int, int], weights: Floats, n_parallel: int
    ) -> None:
        self._rule, (self._n_rows, self._n_features) = rule, shape
        self._weights, self._n_parallel = weights, n_parallel
        self._starts = {start.iteration: start for start in rule.starts}
        self._scratch = np.empty((2, self._n_features), np.int64)
        self._iteration, self._is_exact = -1, rule.method == "exact"
        self.main: Twister
        self._own: Twister | None  # The column sampler's generator.

    def copy(self) -> "XGBoostSampler":
        """Call this between two rounds."""
        other = copy.copy(self)
        other.main, other._own = self.main.copy(), self._own and self._own.copy()
        return other

    def begin_round(self, start: Start | None = None) -> None:
        """start : one that the rule does not have"""
        rule, iteration = self._rule, self._iteration + 1
        self._iteration = iteration
        if start := start or self._starts.get(iteration):
            self._start, self._own = start, Twister(0) if rule.has_one_stream else None
            self._is_first_tree = True
            if start.is_seeded:
                self.main = Twister(start.seed)
            self.main.skip(start.skip)
            if (rule.method, rule.release) in _SEED_COLUMNS_EARLY:
                self._own = Twister(self.main.word())
        if rule.seed_per_iteration:
            counted = iteration if rule.has_one_stream else iteration - self._start.iteration
            self.main = Twister(self._start.seed * _SEED_FACTOR + counted)
        if iteration < len(rule.dart_words):
            self.main.skip(rule.dart_words[iteration])

    def draws(self, trees: Sequence[Tree]) -> Iterator[TreeDraw]:
        # The parallel trees of `approx` share their rows, their columns and their levels'.
        n_sharing = self._n_parallel if self._rule.method == "approx" else 1
        for at, tree in enumerate(trees):
            if at % n_sharing == 0:
                tickets, columns = self._begin_tree()
            if columns is None:
                yield TreeDraw(tickets, None, None, True)
            elif min(self._rule.shares[1:]) == 1:
                used = tree.feature[tree.left >= 0]
                yield TreeDraw(tickets, columns, None, bool(columns[used].all()))
            else:
                if at % n_sharing == 0:
                    n_levels = max(each.n_nodes for each in trees[at : at + n_sharing]) // 2 + 1
                    of_levels = np.zeros((n_levels, 1 + self._n_features), bool)
                yield TreeDraw(tickets, columns, *self._node_columns(tree, columns, of_levels))

    def _begin_tree(self) -> tuple[RowTickets | None, Bools | None]:
        rule = self._rule
        if self._is_exact and rule.release == "2.1":
            tickets = self._rows()
            self._own = Twister(self.main.word())
            return tickets, self._tree_columns()
        if self._own is None or (self._is_exact and not rule.has_one_stream):
            self._own = Twister(self.main.word())
        if self._is_first_tree and rule.method == "hist" and rule.release in ("2.0", "2.1"):
            self._tree_columns()  # It draws a sample as it sets itself up, and never uses it.
        self._is_first_tree = False
        if rule.method == "approx":
            columns = self._tree_columns()
            return self._rows(), columns
        return self._rows(), self._tree_columns()

    def _rows(self) -> RowTickets | None:
        if self._rule.subsample == 1:
            return None
        if self._rule.flips_coins:
            before = self.main.copy()
            self.main.skip(2 * self._n_rows)
            key = before.state.tobytes()
            return RowTickets(key, lambda: before.copy().uniform(self._n_rows))
        word = self.main.word()
        return RowTickets(word, partial(_tickets, word, self._n_rows))

    def _source(self) -> Source:
        assert self._own is not None
        states, rule = (self.main.state, self._own.state), self._rule
        return Source(*states, rule.has_one_stream, rule.divides, self._weights, self._scratch)

    def _tree_columns(self) -> Bools | None:
        if not self._rule.samples_columns:
            return None
        columns = np.empty(self._n_features, bool)
        draw_for_tree(self._source(), self._rule.shares[0], columns)
        return columns

    def _node_columns(self, tree: Tree, of_tree: Bools, of_levels: Bools) -> tuple[Bools, bool]:
        rule = self._rule
        skips_light_nodes = rule.release >= "3.5" and not self._is_exact
        min_cover = 2.0 * rule.min_child_weight * tree.n_outputs if skips_light_nodes else 0.0
        limits = Limits(
            rule.max_depth, rule.max_leaves, min_cover, rule.is_lossguide, self._is_exact
        )
        out = np.empty((tree.n_nodes, self._n_features), bool)
        depths, nodes = np.zeros(tree.n_nodes, np.int64), (tree.left, tree.feature, tree.cover)
        shares = rule.shares[1], rule.shares[2]
        n_missed = draw_for_nodes(
            self._source(), shares, limits, nodes, of_tree, of_levels, depths, out
        )
        return out, not n_missed


def _tickets(word: int, n_rows: int) -> Doubles:
    tickets = np.empty(n_rows)
    _fill_tickets(word, tickets)
    return tickets


@kernel
def _fill_tickets(word: int, out: Doubles) -> None:
    """Multiply by 16807 modulo 2^63. XGBoost's threads each skip to their rows in this sequence."""
    state = np.uint64(word)
    for row in range(len(out)):
        state *= np.uint64(16807)
        out[row] = np.int64(state & np.uint64(2**63 - 1)) * 2.0**-63
