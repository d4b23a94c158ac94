"""A quick score of how well some rows fit a model's leaves, which works for sampled trees too.

It only ranks the candidates. A replay then tests the best few.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Doubles, Ints
from glassboost.model.tree import Tree
from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.slip import Slip

# Trees are scored until they have this many leaves, or are this many.
_ENOUGH_LEAVES, _MOST_TREES = 250, 10


class Candidate(NamedTuple):
    """A slip, the score of the data without it, and a function that builds that data.

    partly : the guess to make if that data fits far better, but does not verify
    """

    slip: Slip
    misfit: float
    corrected: Callable[[], DMatrix]
    partly: Slip | None = None


class TreeRows(NamedTuple):
    """Each row's leaf in one tree, and the gradient and hessian that the tree was fitted to."""

    tree: Tree
    leaves: Ints
    grad: Doubles
    hess: Doubles

    def taken(self, rows: Array) -> "TreeRows":
        return TreeRows(self.tree, self.leaves[rows], self.grad[rows], self.hess[rows])

    def weighted(self, weight: Array) -> "TreeRows":
        return self._replace(grad=self.grad * weight, hess=self.hess * weight)

    def leaf_sums(self, values: Array) -> Doubles:
        sums: Array = np.bincount(self.leaves, values, self.tree.n_nodes)
        return sums[self.tree.left < 0]

    @property
    def covers(self) -> Doubles:
        return self.tree.cover[self.tree.left < 0].astype(np.float64)


def evidence_of(plan: ReplayPlan, data: DMatrix) -> DrawEvidence:
    return DrawEvidence(plan.model, data, plan.params, plan.library_params, frozenset())


def pairs_of_tree(plan: ReplayPlan, pairs: Array, index: int) -> tuple[Doubles, Doubles]:
    """A vector tree gets its first output's gradient, and like its covers, all outputs' hessian."""
    first = plan.model.tree_outputs[index]
    own = pairs[first : first + plan.model.trees[index].n_outputs].astype(np.float64)
    return own[0, :, 0], own[:, :, 1].sum(axis=0)


class Screen:
    """Scores data against the trees from round `iteration` on."""

    def __init__(self, plan: ReplayPlan, iteration: int) -> None:
        self.plan, self.iteration = plan, iteration
        self.has_covers = "cover" not in plan.model.lacks
        self.n_leaves, self._trees = 0, list[tuple[int, int]]()
        for at in range(iteration, iteration + 1 if plan.drops_trees else plan.model.n_rounds):
            for index in plan.model.tree_range(at, at + 1):
                if self.n_leaves < _ENOUGH_LEAVES and len(self._trees) < _MOST_TREES:
                    self._trees.append((at, index))
                    self.n_leaves += plan.model.trees[index].n_nodes // 2 + 1

    def read(self, data: DMatrix) -> list[TreeRows]:
        evidence, model = evidence_of(self.plan, data), self.plan.model
        pairs = {at: evidence.pairs(at) for at in sorted({at for at, _ in self._trees})}
        return [
            TreeRows(
                model.trees[index],
                evidence.leaves(index),
                *pairs_of_tree(self.plan, pairs[at], index),
            )
            for at, index in self._trees
        ]

    def misfit(self, trees: list[TreeRows]) -> float:
        """Return 0 for the training rows, or about 1 / `subsample` - 1 if trees sampled them."""
        score = _of_covers(trees) if self.has_covers else _of_values(trees, self.plan)
        return score if np.isfinite(score) else np.inf

    def could_be_sample(self, trees: list[TreeRows]) -> bool:
        """Whether the covers stray no further than those of a random part of the rows would."""
        share = covered_share(trees) if self.has_covers else 1.0
        return self.misfit(trees) * share < 2 * (1 - share)

    def of_data(self, slip: Slip, corrected: Callable[[], DMatrix]) -> Candidate:
        return Candidate(slip, self.misfit(self.read(corrected())), corrected)


def covered_share(trees: list[TreeRows]) -> float:
    """Return the stored hessian sums as a share of those of the rows."""
    return float(sum(t.covers.sum() for t in trees) / sum(t.hess.sum() for t in trees))


def _of_covers(trees: list[TreeRows]) -> float:
    """Return the mean squared error of the covers, in units of a sample's variance."""
    share = covered_share(trees)
    errors = [
        (t.covers / share - t.leaf_sums(t.hess)) ** 2
        / (t.leaf_sums(t.hess**2) + np.mean(t.hess**2))
        for t in trees
    ]
    return float(np.concatenate(errors).mean())


def _of_values(trees: list[TreeRows], plan: ReplayPlan) -> float:
    """Return the share of the stored leaves' squares that the rows' Newton steps leave over."""
    shares, reg_lambda = [], plan.params.reg_lambda
    for t in trees:
        hess = t.leaf_sums(t.hess) + reg_lambda + 1e-6 * t.hess.mean()
        steps, values = -t.leaf_sums(t.grad) / hess, t.tree.value[t.tree.left < 0, 0]
        scale = (hess * steps**2).sum() * (hess * values**2).sum()
        shares.append(1 - (hess * steps * values).sum() ** 2 / scale if scale > 0 else 1.0)
    return float(np.mean(shares))
