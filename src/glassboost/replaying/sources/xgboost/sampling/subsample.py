"""Fit `subsample` to the covers, once each tree's tickets are known."""

import math
from collections.abc import Iterable

import numpy as np

from glassboost.foundation.arrays import Doubles
from glassboost.replaying.sources.xgboost.sampling.covers import Covers, TreeCovers
from glassboost.replaying.sources.xgboost.sampling.rule import TreeDraw

# In standard errors, how far the first tree's share of the hessian may be from `subsample`.
MAX_SPREADS = 6


def fit_subsample(draws: Iterable[tuple[int, int, TreeDraw]], covers: Covers) -> float | None:
    """Return the roundest share that gives every tree its covers, or None if no share does.

    A tuned value such as 0.73482 must be right to the last ticket of the last tree. But a tree is
    looked at only if it has a ticket among the values that are still possible, and few have.
    """
    first = covers.of(0, 0)
    margin = MAX_SPREADS * first.spread + 5 / len(first.hess)
    low, high = max(first.share - margin, 0.0), min(first.share + margin, 1.0)
    for iteration, index, draw in draws:
        assert draw.tickets
        tickets = draw.tickets.draw()
        if ((low < tickets) & (tickets < high)).any():
            narrowed = _narrowed(low, high, tickets, covers.of(iteration, index))
            if narrowed is None:
                return None
            low, high = narrowed
    for digits in range(1, 17):
        share = round((low + high) / 2, digits)
        # XGBoost rounds the share to float32, and glassboost does not.
        if low < float(np.float32(share)) <= high and (low < share <= high or digits > 7):
            return share
    return (low + high) / 2


def _narrowed(
    low: float, high: float, tickets: Doubles, tree: TreeCovers
) -> tuple[float, float] | None:
    """The share is above `low` and at most `high`. Return the limits that this tree leaves."""
    doubtful = np.flatnonzero((low < tickets) & (tickets < high))
    doubtful = doubtful[np.argsort(tickets[doubtful])]
    leaves = np.unique(tree.leaves[doubtful])
    lacking = tree.errors(tickets, math.nextafter(low, 1))[leaves].sum()
    added = np.append(0, np.cumsum(tree.hess[doubtful]))
    errors, rounding = np.abs(added - lacking), 2e-7 * tree.stored[leaves].sum()
    if errors.min() > 100 * rounding:
        return None
    counts = np.flatnonzero(errors <= errors.min() + rounding)
    edges = np.concatenate([[low], tickets[doubtful], [high]])
    return float(edges[counts[0]]), float(edges[counts[-1] + 1])
