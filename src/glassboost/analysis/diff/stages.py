"""The search for the first divergence: round by round and, within a round, stage by stage."""

from dataclasses import replace

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.gradients import compare_gradients
from glassboost.analysis.diff.inputs import compare_inputs
from glassboost.analysis.diff.leaves import compare_leaves
from glassboost.analysis.diff.parameters import Changes
from glassboost.analysis.diff.sampling import compare_draws
from glassboost.analysis.diff.sides import Side
from glassboost.analysis.diff.splits import explain_split
from glassboost.analysis.diff.start import compare_cuts, compare_intercepts
from glassboost.analysis.diff.trees import TreeView, Walk, walk
from glassboost.foundation.errors import counted

# If these columns of a round are equal, so is the round, and its trees need no walk.
_TREE_COLUMNS = ("tree", "n_sampled_rows", "sample_digest", "columns_digest", "position_digest")
_NODE_COLUMNS = ("left", "feature", "threshold", "default_left", "undrawn_digest", "leaf_value")
_PRIVATE_NODE_COLUMNS = (*_NODE_COLUMNS[:-1], "leaf_digest")
_ENDINGS = {
    "running": "has not finished: it is still running, or was killed",
    "interrupted": "was interrupted",
    "failed": "failed",
}


class Search:
    """`n_restated` counts the splits met so far that part the same rows by another rule."""

    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b = a, b
        self.n_restated = 0

    def divergences(self) -> list[Divergence]:
        """Return the first divergence, then those that are known not to follow from it."""
        a, b = self.a, self.b
        length = compare_lengths(a, b)
        if not (a.has_begun and b.has_begun):
            return [replace(length, verified=())] if length else []
        found: list[Divergence | None] = [*compare_inputs(a, b)]
        if not found:
            found = [compare_intercepts(a, b), compare_cuts(a, b)]
        if not any(found):
            found = [self._first_in_rounds()]
        return [divergence for divergence in (*found, length) if divergence]

    def _first_in_rounds(self) -> Divergence | None:
        rounds = self.a.trace.iterations, self.b.trace.iterations
        start, stop = max(r.start for r in rounds), min(r.stop for r in rounds)
        for iteration in range(
            0 if self.a.is_redacted else min(start, stop)
        ):  # It needs the models.
            if found := self._in_trees(iteration, is_recorded=False):
                return _from_models(found, self.a if iteration < rounds[0].start else self.b)
        for iteration in range(start, stop):
            if found := compare_gradients(self.a, self.b, iteration):
                return found
            if not self._is_identical(iteration) and (found := self._in_trees(iteration)):
                return found
        # A round that broke off may have left its gradients, and they may be why it did.
        return compare_gradients(self.a, self.b, stop)

    def _is_identical(self, iteration: int) -> bool:
        of_nodes = _PRIVATE_NODE_COLUMNS if self.a.is_redacted else _NODE_COLUMNS
        for name, columns in (("trees", _TREE_COLUMNS), ("nodes", of_nodes)):
            x, y = self.a.in_round(name, iteration), self.b.in_round(name, iteration)
            shared = [c for c in columns if c in x.schema.names and c in y.schema.names]
            if not x.select(shared).equals(y.select(shared)):
                return False
        return True

    def _in_trees(self, iteration: int, is_recorded: bool = True) -> Divergence | None:
        """A round's trees do not depend on each other, so an earlier stage of any comes first."""
        a, b = self.a, self.b
        x, y = a.trees(iteration), b.trees(iteration)
        walks = {(i, j): walk(x[i], y[j]) for i, j in _paired_trees(a, b, x, y)}
        for trees, found in walks.items() if is_recorded else ():
            if divergence := compare_draws(a, b, iteration, trees, found):
                return divergence
        if _is_vector(x) != _is_vector(y):
            return _other_trees(a, b, iteration, walks, len(x), len(y))
        for trees, found in walks.items():
            if pair := found.first_parting():
                return explain_split(a, b, iteration, trees, pair)
        if len(x) != len(y):
            return _other_trees(a, b, iteration, walks, len(x), len(y))
        for trees, found in walks.items():
            if divergence := compare_leaves(a, b, iteration, trees[0], found):
                return divergence
        self.n_restated += sum(found.n_restated for found in walks.values())
        return None


def compare_lengths(a: Side, b: Side) -> Divergence | None:
    short, long = sorted((a, b), key=lambda side: side.trace.iterations.stop)
    stop = short.trace.iterations.stop
    if stop == long.trace.iterations.stop:
        return None
    cause = (
        f"{short.name} ends after {counted(stop, 'round')}, and {long.name} goes on to "
        f"{long.trace.iterations.stop:,}."
    )
    if not short.trace.complete:
        cause += f" {ending(short)}"
    elif (best := short.trace.attributes.get("best_iteration")) not in (None, str(stop - 1)):
        cause += f" Early stopping ended {short.name}, whose best round was {best}."
    else:
        cause += f" {short.name} was asked for fewer rounds, or a callback stopped it."
    return Divergence("length", stop, cause=cause)


def ending(side: Side) -> str:
    """Say what became of a run that is not complete."""
    manifest = side.trace.manifest
    error = f" ({manifest['error']})" if manifest["error"] else ""
    return f"{side.name} {_ENDINGS.get(manifest['state'], 'is incomplete')}{error}."


def _is_vector(trees: list[TreeView]) -> bool:
    return bool(trees) and isinstance(trees[0].root["leaf_value"], list)


def _paired_trees(a: Side, b: Side, x: list[TreeView], y: list[TreeView]) -> list[tuple[int, int]]:
    """Pair the trees that serve the same output and have the same place in its forest."""
    places = []
    for side, trees in ((a, x), (b, y)):
        n_outputs = 1 if _is_vector(trees) else len(side.trace.manifest["intercept"])
        width = max(len(trees) // n_outputs, 1)
        places.append({divmod(tree, width): tree for tree in range(len(trees))})
    return [(tree, places[1][place]) for place, tree in places[0].items() if place in places[1]]


def _other_trees(
    a: Side, b: Side, iteration: int, walks: dict[tuple[int, int], Walk], n_a: int, n_b: int
) -> Divergence:
    changes = Changes(a, b, iteration)
    blamed = changes.among(("multi_strategy", "num_parallel_tree"))
    cause = f"A grows {counted(n_a, 'tree')} in this round, and B {n_b:,}. {changes.in_b(blamed)}"
    divergence = Divergence("split", iteration, 0, 0, cause=cause.strip(), parameters=blamed)
    if pair := next(filter(None, (found.first_parting() for found in walks.values())), None):
        feature = next(node.feature_name for node in pair if not node.is_leaf)
        return replace(divergence, node=pair[0].id, path=pair[0].path, feature=feature)
    paired = {trees[n_b > n_a] for trees in walks}
    return replace(divergence, tree=min(set(range(max(n_a, n_b))) - paired, default=0))


def _from_models(found: Divergence, resumed: Side) -> Divergence:
    cause = found.cause.removesuffix(" No recorded parameter accounts for it.")
    return replace(
        found,
        cause=f"{cause} {resumed.name} resumed at round {resumed.trace.iterations.start}, so this "
        "tree comes from the model that it was given, whose training is not in the trace.",
        verified=("input", "intercept", "cuts", "trees"),
    )
