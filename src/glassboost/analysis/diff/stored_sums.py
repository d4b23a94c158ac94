"""Stages `gradient` and `sampling` of the diff, when at least one run is a replay.

A replay has no record of its trainer's gradients or row samples. So compare what the two models
store for nodes that hold the same rows: cover (hessian sum), Newton step and gain.

A round is "confirmed" if its trees are known to be fitted to the trace's gradients, on known rows.
"""

from dataclasses import dataclass

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.matching import NodePair, TreeMatch
from glassboost.analysis.diff.parameters import GRADIENTS, REGULARISERS
from glassboost.analysis.diff.rounds import RoundPair
from glassboost.analysis.diff.wording import in_each, paragraph
from glassboost.analysis.view import Node, RunView, Tolerance

# Row sampling can explain a difference between hessian sums of up to this many standard deviations.
_SAMPLING_SPREAD = 6
# A trainer may compute a node's sum as parent minus sibling. The rounding error is then relative to
# the root's sum, not to the node's.
_SUBTRACTION_ERROR = 1e-6


@dataclass(frozen=True)
class _Evidence:
    """A pair of trees whose statistics differ, and a sentence that says how."""

    match: TreeMatch
    text: str
    covers_agree: bool


def compare_stored_sums(rounds: RoundPair) -> Divergence | None:
    """Return the round's first difference in the stored statistics, with its likely cause."""
    if not (rounds.has_stored_stats and rounds.has_same_layout):
        return None
    are_confirmed = _are_confirmed(rounds)
    if are_confirmed and (text := different_gradients(rounds)):
        return _explain(rounds, _Evidence(rounds.matches[0], text, covers_agree=True))
    for match in rounds.matches:
        if rounds.knows_rows and rounds.sampled_other_rows(match):
            break  # An earlier tree differs, and has shifted the draws.
        if are_confirmed:  # If only a few rows differ, the round is confirmed but steps differ.
            covers, text = (
                "",
                _different_step(rounds, match) if _has_comparable_steps(rounds) else "",
            )
        else:
            covers = _different_cover(rounds, match)
            text = covers or _different_step(rounds, match) or _unconfirmed_gain(rounds, match)
        if text:
            return _explain(rounds, _Evidence(match, text, covers_agree=not covers))
    return None


def gains_agree(x: Node, y: Node, rounds: RoundPair) -> bool:
    """Whether two gains are equal up to rounding.

    A gain is a difference of node scores, so its rounding error is relative to those scores.
    """
    scores = sum(np.sum(np.square(child.weight) * np.abs(child.hess)) for child in x.children)
    tolerance = rounds.tolerance("gain").widest(Tolerance(absolute=2 * _SUBTRACTION_ERROR * scores))
    return not tolerance.differ(x.gain, y.gain)


def _are_confirmed(rounds: RoundPair) -> bool:
    return all(run.is_confirmed(rounds.iteration) for run in rounds.runs)


def _both_store(rounds: RoundPair, field: str) -> bool:
    return rounds.a.stores(field) and rounds.b.stores(field)


def different_gradients(rounds: RoundPair) -> str:
    """Compare the recomputed gradients, which both models have confirmed."""
    titles = {"mean_abs": "mean magnitude", "mean": "mean"}
    if rounds.changes.among(GRADIENTS) or rounds.a.library != rounds.b.library:
        # In round 0, different formulas can give equal means.
        titles |= {"min": "least value", "max": "greatest value"}
    elif not any(run.is_dart or run.is_custom for run in rounds.runs):
        return ""  # The same formula is applied to the same margins.
    for quantity in ("gradient", "hessian"):
        x, y = (run.summary(quantity, rounds.iteration) for run in rounds.runs)
        for name, title in titles.items():
            scale = max(x["mean_abs"], abs(x[name]))
            if rounds.tolerance(quantity).differ(x[name], y[name], scale):
                return f"The {quantity}s' {title} is {in_each(x[name], y[name])}."
    return ""


def _different_cover(rounds: RoundPair, match: TreeMatch) -> str:
    if not _both_store(rounds, "cover"):
        return ""
    from_root = Tolerance(absolute=_SUBTRACTION_ERROR * abs(match.roots[0].cover))
    tolerance = rounds.tolerance("cover").widest(from_root)
    for x, y in match.pairs:
        if tolerance.differ(x.cover, y.cover):
            return f"{_node_name(x)} has a stored hessian sum of {in_each(x.cover, y.cover)}."
    return ""


def _different_step(rounds: RoundPair, match: TreeMatch) -> str:
    """Describe the first split whose Newton step differs, or return "".

    If hessians and regularisation are equal, a different step means different gradients. Where the
    steps cannot be compared, the gains are compared instead.
    """
    splits = [(x, y) for x, y in match.pairs if not (x.is_leaf or y.is_leaf)]
    if not splits or rounds.changes.among(REGULARISERS):
        return ""
    tree = match.roots[0].tree
    # Releases differ in how they store a vector tree's steps, and a dump stores none.
    if tree.is_vector or not _both_store(rounds, "base_weight"):
        return _different_gain(rounds, match, splits)
    steps = [(x.base_weight[0], y.base_weight[0]) for x, y in splits]
    scale = max(np.abs(tree.column("weight")).max(), np.abs(steps).max())
    tolerance = rounds.tolerance("weight")
    for (node, _), (one, other) in zip(splits, steps, strict=True):
        if tolerance.differ(one, other, scale):
            return f"{_node_name(node)} has a Newton step of {in_each(one, other)}."
    return ""


def _clips_steps(run: RunView) -> bool:
    """Whether a step can be other than -G / (H + lambda). Releases differ in how they clip."""
    params = run.params()
    return any(params[name] for name in ("reg_alpha", "max_delta_step", "monotone_constraints"))


def _has_comparable_steps(rounds: RoundPair) -> bool:
    is_vector = rounds.trees[0][0].is_vector
    is_clipped = any(map(_clips_steps, rounds.runs))
    return _both_store(rounds, "base_weight") and not (is_vector or is_clipped)


def _different_gain(rounds: RoundPair, match: TreeMatch, splits: list[NodePair]) -> str:
    if not _both_store(rounds, "gain"):
        return ""
    for x, y in splits:
        if (x, y) not in match.mismatches and not gains_agree(x, y, rounds):
            return f"{_node_name(x)} has the same split, with a gain of {in_each(x.gain, y.gain)}."
    return ""


def _unconfirmed_gain(rounds: RoundPair, match: TreeMatch) -> str:
    """Report different root splits and gains, if exactly one run is not confirmed.

    Equal sums at the roots do not prove equal gradients: ranking gradients always add up to 0.
    """
    x, y = match.roots
    unconfirmed = [run for run in rounds.runs if not run.is_confirmed(rounds.iteration)]
    if len(unconfirmed) != 1 or match.roots not in match.mismatches or x.is_leaf or y.is_leaf:
        return ""
    # Some releases counted rows on one side of a categorical split, and sent them to the other.
    if x.categories or y.categories or gains_agree(x, y, rounds):
        return ""
    (run,) = unconfirmed
    if run.is_dart and rounds.iteration:
        return ""
    return f"The roots agree, but below them {run.name} stores sums that its rows do not give."


def _explain(rounds: RoundPair, evidence: _Evidence) -> Divergence:
    """Choose the cause: different gradients, different sampled rows, or dart's dropped trees."""
    changes, iteration, match = rounds.changes, rounds.iteration, evidence.match
    shares = [run.params(iteration)["subsample"] for run in rounds.runs]
    stage, tree, blamed, is_guess = "gradient", None, changes.among(GRADIENTS), False
    if iteration and any(run.is_dart for run in rounds.runs):
        stage, blamed, why = "sampling", changes.among(["seed"]), _dart_cause(rounds)
        is_guess = any(run.dropped_trees(iteration) is None for run in rounds.runs)
    elif blamed:
        why = changes.in_b(blamed)
    elif rounds.a.library != rounds.b.library and _are_confirmed(rounds):
        why = "The two libraries compute this loss's gradients or hessians differently."
    elif min(shares) == 1:
        why = _gradient_cause(rounds)
        is_guess = not _are_confirmed(rounds)
    elif evidence.covers_agree and len(match.pairs) > 1:
        is_guess = True
        why = (
            "The hessian sums agree, so the same rows were sampled. Their gradients likely differ, "
            "but an undeclared change of the regularisation would look the same."
        )
    elif _exceeds_sampling_noise(rounds, match.roots, shares):
        why = "Sampling different rows cannot explain that much, so the hessians themselves differ."
    else:
        stage, tree, is_guess = "sampling", match.indices[0], True
        blamed = changes.among(("subsample", "sampling_method", "seed"))
        why = paragraph(
            f"The trees were fitted to different rows: {_describe_shares(rounds, shares)}.",
            changes.in_b(changes.among(("sampling_method", "seed"))),
            "A model file does not hold its sample, so a small change of the gradients would look "
            "the same, but is less likely.",
        )
    cause = f"{evidence.text} {why}"
    return Divergence(stage, iteration, tree, cause=cause, parameters=blamed, is_guess=is_guess)


def _describe_shares(rounds: RoundPair, shares: list[float]) -> str:
    if any(run.was_inferred("subsample") for run in rounds.runs):
        return (
            f"their hessian sums cover about {shares[0]:.0%} of the data in A and {shares[1]:.0%} "
            "in B, by subsample or because only a part of it was used"
        )
    if shares[0] == shares[1]:
        return f"subsample is {shares[0]:g} in both, but the samples differ"
    return f"subsample is {in_each(*shares)}"


def _exceeds_sampling_noise(rounds: RoundPair, roots: NodePair, shares: list[float]) -> bool:
    if any(run.params()["sampling_method"] != "uniform" for run in rounds.runs):
        return False
    x, y = (root.cover / share for root, share in zip(roots, shares, strict=True))
    variance = sum((1 - share) / share for share in shares) / rounds.a.n_rows
    return bool(abs(x - y) > _SAMPLING_SPREAD * np.sqrt(variance) * max(x, y))


def _dart_cause(rounds: RoundPair) -> str:
    x, y = (run.dropped_trees(rounds.iteration) for run in rounds.runs)
    if x is None or y is None:
        return (
            "All earlier trees are equal, so dart likely dropped different ones before this round. "
            "The drops could not be rebuilt, so it may instead have weighted them differently."
        )
    if x == y:
        return "Dart dropped the same trees, but had weighted the others differently."
    in_a, in_b = (", ".join(map(str, trees)) or "none" for trees in (x, y))
    return f"Dart dropped different trees before this round: {in_a} in A, and {in_b} in B."


def _gradient_cause(rounds: RoundPair) -> str:
    objective = rounds.a.objective
    confirmed = [run for run in rounds.runs if run.is_confirmed(rounds.iteration)]
    if len(confirmed) == 2:
        return f"Most nodes of both follow from {objective}, so only a few rows' gradients differ."
    if not confirmed:
        return (
            f"Neither follows from this data under {objective} as glassboost computes it. "
            "Different gradients are likeliest, but undeclared row sampling would look the same."
        )
    other = rounds.b if confirmed[0] is rounds.a else rounds.a
    return (
        f"{confirmed[0].name}'s numbers follow from this data under {objective} as glassboost "
        f"computes it, and {other.name}'s do not: {other.name} had different gradients, or was "
        "not trained on this data."
    )


def _node_name(node: Node) -> str:
    return f"Node {node.id} ({', '.join(node.path)})" if node.id else "The root"
