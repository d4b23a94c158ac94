"""The comparison of runs that glassboost did not grow.

A replay's gradients and cuts are our own, so they cannot be compared as if recorded. What the
trainers really did shows in the numbers that their models store, and those decide the stage.
"""

from dataclasses import replace

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.inputs import compare_inputs
from glassboost.analysis.diff.parameters import REGULARISERS, Changes
from glassboost.analysis.diff.replayed.advice import with_advice
from glassboost.analysis.diff.replayed.candidates import clashing_cuts, other_candidates
from glassboost.analysis.diff.replayed.caveats import with_caveats
from glassboost.analysis.diff.replayed.partings import explain_partings
from glassboost.analysis.diff.replayed.sums import compare_sums
from glassboost.analysis.diff.replayed.witness import ROUNDING, Witness
from glassboost.analysis.diff.stages import compare_lengths
from glassboost.analysis.diff.start import compare_cuts
from glassboost.analysis.diff.trees import Walk, walk
from glassboost.analysis.diff.wording import in_each, number
from glassboost.foundation.errors import counted
from glassboost.trace.reader import Trace

# Releases estimate one intercept in other precisions, and 1.0 wrote only six decimals.
_INTERCEPT_TOLERANCE = 3e-6


def compare(first: Trace, second: Trace) -> list[Divergence] | None:
    """Return the first divergence and any hidden ones, or None for the ordinary comparison."""
    a, b = Witness("A", first), Witness("B", second)
    if not (a.has_begun and b.has_begun):
        return None
    found: list[Divergence | None] = [*compare_inputs(a, b)]
    if not found:
        found = _on_equal_input(a, b)
    elif _only_bins_may_differ(a, b, found):
        later = [each for each in _on_equal_input(a, b) if each]
        # Other values would show in the cuts, sums or splits, with no parameter to blame.
        if not later or later[0].parameters or later[0].stage in ("sampling", "leaf"):
            found = [*later]
    every = [each for each in (*found, compare_lengths(a, b)) if each]
    return [with_advice(with_caveats(each, a, b, each is every[0]), a, b) for each in every]


def _only_bins_may_differ(a: Witness, b: Witness, found: list[Divergence | None]) -> bool:
    is_alike = a.schema.n_columns == b.schema.n_columns
    return is_alike and (a.holds_bins or b.holds_bins) and all(d and d.feature for d in found)


def _on_equal_input(a: Witness, b: Witness) -> list[Divergence | None]:
    are_recorded = a.has_true_cuts and b.has_true_cuts
    cuts = compare_cuts(a, b) if are_recorded else other_candidates(a, b) or clashing_cuts(a, b)
    if intercept := _compare_intercepts(a, b):
        return [intercept, cuts, _compare_formulas(a, b)]
    n_rounds = min(side.trace.model.n_rounds for side in (a, b))
    n_rounds = min(n_rounds, a.trace.iterations.stop, b.trace.iterations.stop)
    start = max(a.trace.iterations.start, b.trace.iterations.start)
    found = next(filter(None, (_in_round(a, b, at) for at in range(start, n_rounds))), None)
    if found is None:  # Cuts that are only inferred are no divergence by themselves.
        return [cuts if are_recorded else None, _compare_tree_weights(a, b)]
    if found.stage == "cuts" and not are_recorded:
        return [found]
    return [cuts, found if found.stage != "cuts" else None]


def _compare_intercepts(a: Witness, b: Witness) -> Divergence | None:
    x, y = (np.array(side.trace.manifest["intercept"]) for side in (a, b))
    if x.shape == y.shape and (
        np.allclose(x, y, _INTERCEPT_TOLERANCE, _INTERCEPT_TOLERANCE) or a.meta_profiles("offset")
    ):
        return None
    parts = [f"The intercept, as a margin, is {in_each(x, y)}."]
    for side in (a, b):
        if side.trace.provenance("intercept") == "unknown":
            parts.append(f"{side.name}'s is assumed: its file holds none. Give `base_score`.")
        elif side.trace.model.boost_from_average and (side.trace.model.base_score != 0.5).any():
            parts.append(f"{side.name} estimated its own from the labels.")
    return Divergence("intercept", cause=" ".join(parts), parameters=("base_score",))


def _compare_formulas(a: Witness, b: Witness) -> Divergence | None:
    """Behind other intercepts no gradients compare, but each model has borne out its formulas."""
    changes = Changes(a, b)
    if "formulas" not in changes or "objective" in changes:
        return None
    return Divergence("gradient", cause=changes.in_b(["formulas"]), parameters=("formulas",))


def _in_round(a: Witness, b: Witness, iteration: int) -> Divergence | None:
    x, y = a.trees(iteration), b.trees(iteration)
    if len(x) != len(y):
        changes = Changes(a, b, iteration)
        blamed = changes.among(("multi_strategy", "num_parallel_tree"))
        cause = f"A grows {counted(len(x), 'tree')} in this round, and B {len(y):,}."
        cause = f"{cause} {changes.in_b(blamed)}".strip()
        return Divergence("split", iteration, 0, 0, cause=cause, parameters=blamed, verified=())
    walks = [walk(*pair) for pair in zip(x, y, strict=True)]
    found = compare_sums(a, b, iteration, walks) or explain_partings(a, b, iteration, walks)
    for tree, each in enumerate(walks):
        found = found or _compare_leaves(a, b, iteration, tree, each)
    return found and replace(found, verified=_known_equal(found.stage, iteration))


def _known_equal(stage: str, iteration: int) -> tuple[str, ...]:
    """A file does not hold its cuts, so they are never said to be equal."""
    known = ["input", "intercept", *["earlier trees"] * (iteration > 0)]
    if stage in ("split", "leaf"):
        known.append("gradient sums")
    return (*known, "splits") if stage == "leaf" else tuple(known)


def _compare_leaves(
    a: Witness, b: Witness, iteration: int, tree: int, found: Walk
) -> Divergence | None:
    x, y = (np.array([pair[at]["leaf_value"] for pair in found.leaves]) for at in range(2))
    noise = ROUNDING * np.abs(x).max() + a.margin_noise(iteration)
    changed = np.flatnonzero((np.abs(x - y) > noise).reshape(len(x), -1).any(axis=1))
    if not len(changed):
        return None
    one, other = min((found.leaves[at] for at in changed), key=lambda pair: pair[0].id)
    parts = [
        f"The leaf's value is {in_each(one['leaf_value'], other['leaf_value'])}; "
        f"{len(changed):,} of the tree's {counted(len(x), 'leaf value')} changed."
    ]
    ratio = float((x * y).sum() / max((x * x).sum(), 1e-300))
    if len(x) > 1 and np.allclose(x * ratio, y, 0, noise * max(ratio, 1)):
        parts.append(f"Each of B's is {number(ratio)} times A's, as under another learning rate.")
    changes = Changes(a, b, iteration)
    blamed = changes.among(("eta", *REGULARISERS, "min_child_weight"))
    parts.append(changes.in_b(blamed) or "No known parameter accounts for it.")
    return Divergence("leaf", iteration, tree, one.id, None, " ".join(parts), one.path, blamed)


def _compare_tree_weights(a: Witness, b: Witness) -> Divergence | None:
    """Dart may rescale trees in its last round, which leaves no mark on any gradient."""
    models = a.trace.model, b.trace.model
    if "weight" in a.lacks | b.lacks or len(models[0].trees) != len(models[1].trees):
        return None
    x, y = (np.array([tree.weight for tree in model.trees]) for model in models)
    if np.allclose(x, y, ROUNDING, 0):
        return None
    tree = int(np.abs(x - y).argmax())
    cause = f"The trees are equal, but dart's weight of tree {tree} is {in_each(x[tree], y[tree])}."
    return Divergence("leaf", models[0].n_rounds - 1, cause=cause, verified=("input", "trees"))
