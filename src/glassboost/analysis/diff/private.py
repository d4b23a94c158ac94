"""What a comparison of private traces does in its own way, and what it cannot tell."""

from collections.abc import Iterator
from dataclasses import replace

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.inputs import compare_inputs
from glassboost.analysis.diff.leaves import compare_leaves
from glassboost.analysis.diff.replayed.caveats import with_caveats
from glassboost.analysis.diff.replayed.witness import Witness
from glassboost.analysis.diff.sides import Side
from glassboost.analysis.diff.splits import explain_split
from glassboost.analysis.diff.stages import compare_lengths
from glassboost.analysis.diff.trees import Walk, walk
from glassboost.foundation.errors import counted
from glassboost.trace.privacy import READING_NOTE
from glassboost.trace.reader import Trace


def compare_replays(first: Trace, second: Trace) -> list[Divergence] | None:
    """Compare the trees alone. The numbers that would tell the stage are in the models."""
    a, b = Witness("A", first), Witness("B", second)
    if not (a.has_begun and b.has_begun):
        return None
    shared = [at for at in first.iterations if at in second.iterations]
    in_trees = next(filter(None, (_in_round(a, b, at) for at in shared)), None)
    found: list[Divergence | None] = [*compare_inputs(a, b)] or [in_trees]
    every = [each for each in (*found, compare_lengths(a, b)) if each]
    return [with_caveats(each, a, b, each is every[0]) for each in every]


def _in_round(a: Witness, b: Witness, iteration: int) -> Divergence | None:
    x, y = Side.trees(a, iteration), Side.trees(b, iteration)
    if len(x) != len(y):
        cause = f"A grows {counted(len(x), 'tree')} in this round, and B {len(y):,}."
        return Divergence("split", iteration, 0, 0, cause=cause, verified=("input",))
    walks = [walk(*pair) for pair in zip(x, y, strict=True)]
    found = None
    for tree, each in enumerate(walks):
        if found is None and (pair := each.first_parting()):
            found = explain_split(a, b, iteration, (tree, tree), pair)
    for tree, each in enumerate(walks):
        if found is None and _leaves_differ(a, b, each):
            found = compare_leaves(a, b, iteration, tree, each)
    return found and replace(found, verified=("input",))


def _leaves_differ(a: Witness, b: Witness, found: Walk) -> bool:
    """Two trainers round differently, so most leaves must differ in their first three digits."""
    trainers = [(side.trace.manifest["origin"] == "training", side.version) for side in (a, b)]
    n_changed = sum(x["rough_leaf_digest"] != y["rough_leaf_digest"] for x, y in found.leaves)
    return trainers[0] == trainers[1] or 2 * n_changed > max(len(found.leaves), 2)


def notes(a: Side, b: Side, found: list[Divergence]) -> Iterator[str]:
    if found and found[0].stage != "length":
        yield READING_NOTE
    if any(side.trace.manifest["origin"] != "training" for side in (a, b)):
        yield (
            "A private replay is compared by its trees alone. Other cuts, gradients or samples "
            "show as another split or leaf, and small changes of the leaves may not show."
        )
