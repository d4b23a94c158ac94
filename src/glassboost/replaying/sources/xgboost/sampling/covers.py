"""Test a draw of rows against the covers (hessian sums) of a tree's leaves, without a replay."""

import math
from collections.abc import Hashable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles, Longs
from glassboost.foundation.kernel import kernel
from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.sources.xgboost.sampling.rule import RowTickets

# Some hundred rules are tried, so a guess must be this unlikely to fit by chance.
DECISIVE = math.log(1e-7)
_TOLERANCE = 2e-5
_ROWS_KEPT = 4_000_000


class Misfit(NamedTuple):
    """How far the covers of a draw are from the stored ones, whatever share of the rows it has.

    total : the squared errors of independent covers. Each is 1 on average for a wrong draw,
        and near 0 for the right one, even if a few rows had other hessians.
    """

    total: float = 0.0
    n_covers: int = 0

    def plus(self, other: "Misfit") -> "Misfit":
        return Misfit(self.total + other.total, self.n_covers + other.n_covers)

    @property
    def mean(self) -> float:
        return self.total / self.n_covers if self.n_covers else 0.0

    @property
    def is_close(self) -> bool:
        return self.mean < 0.5

    @property
    def log_chance(self) -> float:
        """Chernoff's bound on the log of the chance that a wrong draw comes this close."""
        mean = self.mean
        return self.n_covers / 2 * (1 - mean + math.log(mean)) if 0 < mean < 1 else 0.0


class TreeCovers:
    """One tree's stored covers, with each row's leaf and hessian.

    share, spread : the share of the hessian that the tree holds, and its standard error
    """

    def __init__(self, evidence: DrawEvidence, iteration: int, index: int) -> None:
        model, pairs = evidence.model, evidence.pairs(iteration)
        tree, output = model.trees[index], model.tree_outputs[index]
        self.hess = pairs[output : output + tree.n_outputs, :, 1].sum(axis=0, dtype=np.float64)
        self.leaves = evidence.leaves(index).astype(np.int64)
        self.stored = np.where(tree.left < 0, tree.cover, 0).astype(np.float64)
        self._whole, self._squares = self._by_leaf(self.hess), self._by_leaf(self.hess**2)
        self._n_rows = np.bincount(self.leaves, minlength=tree.n_nodes)
        total = self._whole.sum()
        self.share = float(self.stored.sum() / total) if total > 0 else math.nan
        variance = max(self.share * (1 - self.share), 0) * self._squares.sum()
        self.spread = math.sqrt(variance) / total if total > 0 else math.nan
        self._misfits: dict[tuple[Hashable, float], Misfit] = {}

    @property
    def looks_sampled(self) -> bool:
        return 0 < self.share < 1 - _TOLERANCE

    def errors(self, tickets: Doubles, threshold: float) -> Doubles:
        """Return by node how far a leaf's stored cover is above that of the sampled rows."""
        errors = self.stored.copy()
        _subtract_sampled(tickets, threshold, self.leaves, self.hess, errors)
        return errors

    def is_exact(self, tickets: RowTickets, threshold: float) -> bool:
        allowed = _TOLERANCE * self.stored + 1e-7 * self._n_rows * self.hess.max()
        return bool((np.abs(self.errors(tickets.draw(), threshold)) <= allowed).all())

    def misfit(self, tickets: RowTickets, threshold: float) -> Misfit:
        if (key := (tickets.key, threshold)) not in self._misfits:
            self._misfits[key] = self._misfit(self.errors(tickets.draw(), threshold), threshold)
        return self._misfits[key]

    def _misfit(self, errors: Doubles, share: float) -> Misfit:
        # A leaf of few rows often agrees by chance, so those count as one leaf.
        is_large = self._n_rows * share * (1 - share) >= 1
        errors, whole, squares, n_rows = (
            np.append(values[is_large], values[~is_large].sum())
            for values in (errors, self._whole, self._squares, self._n_rows)
        )
        used = (n_rows * share * (1 - share) >= 1) & (squares > 0)
        if used.sum() < 2:
            return Misfit()
        errors, whole, squares, n_rows = errors[used], whole[used], squares[used], n_rows[used]
        # Take out what a slightly different share would explain.
        errors -= whole * (errors * whole / squares).sum() / (whole**2 / squares).sum()
        # Counts of rows are whole numbers, so equal counts prove no more than close ones.
        squared = errors**2 + squares / n_rows / 12
        return Misfit((squared / (2 * share * (1 - share) * squares)).sum(), len(errors) - 1)

    def _by_leaf(self, values: Doubles) -> Doubles:
        return np.asarray(np.bincount(self.leaves, values, len(self.stored)), np.float64)


class Covers:
    """The `TreeCovers` of a model, of which the latest few are kept."""

    def __init__(self, evidence: DrawEvidence) -> None:
        n_kept = min(max(_ROWS_KEPT // evidence.data.meta.n_rows, 3), 24)
        self.of = lru_cache(n_kept)(partial(TreeCovers, evidence))


@kernel
def _subtract_sampled(
    tickets: Doubles, threshold: float, leaves: Longs, hess: Doubles, out: Doubles
) -> None:
    for row in range(len(tickets)):
        out[leaves[row]] -= hess[row] * (tickets[row] < threshold)
