"""Stage `leaf`: the same rows end in a leaf, and get a different value."""

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.limits import constrained_feature
from glassboost.analysis.diff.matching import NodePair, TreeMatch
from glassboost.analysis.diff.parameters import REGULARISERS, UPDATING, Changes
from glassboost.analysis.diff.rounds import RoundPair, has_replay, tolerance_of
from glassboost.analysis.diff.wording import in_each, paragraph
from glassboost.analysis.text import number
from glassboost.analysis.view import Node, RunView
from glassboost.foundation.arrays import Doubles
from glassboost.foundation.errors import counted


def compare_leaves(rounds: RoundPair) -> Divergence | None:
    for match in rounds.matches:
        if changed := _changed_leaves(rounds, match):
            return _explain(rounds, match, changed)
    return None


def compare_tree_weights(a: RunView, b: RunView) -> Divergence | None:
    """Dart may rescale trees in its last round, which no later gradient shows."""
    if a.is_redacted or not (a.is_dart or b.is_dart):
        return None
    x, y = (np.array([tree.weight for tree in run.trace.model.trees]) for run in (a, b))
    if len(x) != len(y) or not (a.stores("weight") and b.stores("weight")):
        return None
    if not tolerance_of(a, b, "tree_weight").differ(x, y).any():
        return None
    tree = int(np.abs(x - y).argmax())
    cause = f"The trees are equal, but dart's weight of tree {tree} is {in_each(x[tree], y[tree])}."
    return Divergence("leaf", a.trace.model.n_rounds - 1, cause=cause, verified=("input", "trees"))


def _values(match: TreeMatch) -> tuple[Doubles, Doubles]:
    """Return A's leaf values and B's, each (leaves, outputs)."""
    x, y = np.array(
        [[np.ravel(node.leaf_value) for node in pair] for pair in match.leaves]
    ).swapaxes(0, 1)
    return x, y


def _changed_leaves(rounds: RoundPair, match: TreeMatch) -> list[NodePair]:
    if rounds.a.is_redacted:
        return _changed_private_leaves(rounds, match.leaves)
    x, y = _values(match)
    scale = np.abs(x[np.isfinite(x)]).max(initial=0)
    is_changed = rounds.tolerance("leaf_value").differ(x, y, scale).any(axis=1)
    return [match.leaves[at] for at in np.flatnonzero(is_changed)]


def _changed_private_leaves(rounds: RoundPair, leaves: list[NodePair]) -> list[NodePair]:
    trainers = {
        run.replay and (run.replay.library, run.replay.writer_version) for run in rounds.runs
    }
    # Two trainers round differently, so most leaves must differ in their first three digits.
    n_clear = sum(x.rough_leaf_digest != y.rough_leaf_digest for x, y in leaves)
    if len(trainers) > 1 and 2 * n_clear <= max(len(leaves), 2):
        return []
    return [(x, y) for x, y in leaves if x.leaf_digest != y.leaf_digest]


def _explain(rounds: RoundPair, match: TreeMatch, changed: list[NodePair]) -> Divergence:
    (a, b), iteration = rounds.runs, rounds.iteration
    x, y = min(changed, key=lambda pair: pair[0].id)
    blamed = rounds.changes.among(["eta", *_suspects_before_eta(x, y), *UPDATING])
    value = "differs" if a.is_redacted else f"is {in_each(x.leaf_value, y.leaf_value)}"
    parts = [
        f"The leaf's value {value}; "
        f"{len(changed):,} of the tree's {counted(len(match.leaves), 'leaf value')} changed."
    ]
    if rounds.has_stored_stats:
        parts.append(_common_factor(rounds, match))
    elif rounds.is_exact and not a.is_redacted and x.weight != y.weight:
        parts.append(
            f"Before eta it is {in_each(x.weight, y.weight)}, from a gradient sum of "
            f"{number(x.grad)} and a hessian sum of {number(x.hess)}."
        )
    parts.append(rounds.changes.explain(blamed))
    if iteration and set(blamed) - set(Changes(a, b, iteration - 1).names):
        parts.append("A schedule or a callback made that change in this round.")
    return Divergence(
        "leaf",
        iteration,
        match.indices[0],
        x.id,
        feature=constrained_feature(x, rounds) if "monotone_constraints" in blamed else None,
        cause=paragraph(*parts),
        path=x.path,
        parameters=blamed,
        is_guess=has_replay(a, b) and not rounds.has_stored_stats,
    )


def _common_factor(rounds: RoundPair, match: TreeMatch) -> str:
    x, y = _values(match)
    factor = float((x * y).sum() / max((x * x).sum(), 1e-300))
    scale = np.abs(x).max() * max(factor, 1)
    if len(x) == 1 or rounds.tolerance("leaf_value").differ(x * factor, y, scale).any():
        return ""
    return f"Each of B's is {number(factor)} times A's, as with a different learning rate."


def _suspects_before_eta(x: Node, y: Node) -> list[str]:
    """Return the parameters, other than eta, that can have changed the leaf."""
    refits = ["objective", "quantile_alpha"]  # Some objectives replace the Newton step.
    if x.weight == y.weight and not x.tree.is_redacted:  # A private trace's numbers are rounded.
        return refits
    if x.grad != y.grad or x.tree.is_redacted:
        return ["subsample", "sampling_method", *REGULARISERS, *refits]
    is_zeroed = not (np.all(x.weight) and np.all(y.weight))
    return [*REGULARISERS, *(["min_child_weight"] if is_zeroed else []), *refits]
