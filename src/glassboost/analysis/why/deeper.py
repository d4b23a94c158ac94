"""A leaf at `max_depth`, evaluated by growing its round again."""

from typing import Any

from glassboost.analysis.why.splits import path_to
from glassboost.events import Event, Observer
from glassboost.foundation.arrays import Records
from glassboost.foundation.errors import GlassboostError
from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.regrow import Regrower
from glassboost.replaying.sources import OWN_FORMAT
from glassboost.trace.reader import Trace

# A node's best split depends on its rows and its path from the root, not on the order of growth.
_BY_LEVEL: dict[str, Any] = {"max_leaves": 0, "grow_policy": "depthwise"}
_NO_SAMPLING = dict.fromkeys(
    ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"), 1.0
)


def _reduced_gradient(trace: Trace, iteration: int) -> tuple[Any, ...]:
    """Return its gradient and hessian, or nothing if this round had none."""
    try:
        pairs = trace.get("split_gradient", iteration)
    except GlassboostError:
        return ()
    return pairs[:, :, 0], pairs[:, :, 1]


def _by_library_rules(
    trace: Trace, iteration: int, tree: int, leaf: int, depth: int
) -> tuple[Any, Records]:
    """Force the round's trees again with a higher limit, so that their last level is searched."""
    assert trace.data is not None
    seen: list[Event] = []
    observer = Observer(seen.append, ("split_candidates", "tree"), depths=depth)
    Regrower(trace, trace.data, iteration).grow([observer], max_depth=depth + 1)
    arrays = {(event.keyword, event.node): event.array for event in seen if event.tree == tree}
    nodes = arrays["tree", None].copy()
    if nodes["stop_reason"][leaf] in ("unknown", "max_leaves"):  # Its split is admissible.
        nodes["stop_reason"][leaf] = "max_depth"
    return nodes[leaf], arrays["split_candidates", leaf]


def evaluate_leaf(
    trace: Trace, iteration: int, tree: int, nodes: Records, leaf: int
) -> tuple[Any, Records]:
    """Return the record that `leaf` would have in a deeper tree, and its candidates (features,)."""
    assert trace.data is not None
    record = ReplayRecord.of(trace.manifest)
    if record and (record.library != OWN_FORMAT or (record.draws and not record.drops_trees)):
        return _by_library_rules(trace, iteration, tree, leaf, int(nodes["depth"][leaf]))
    gradients: tuple[Any, ...] = trace.get("gradient", iteration), trace.get("hessian", iteration)
    if trace.has_reduced_gradient:
        gradients += _reduced_gradient(trace, iteration)
    if trace.is_replayed:
        # glassboost might grow another tree, so the leaf's rows are made the root of a new one.
        inside = (trace.get("position", iteration, tree) == leaf)[:, None]
        if record and record.draws and record.draws.has_rows:
            inside &= trace.get("sample", iteration, tree)[:, None]
        gradients = gradients[0] * inside, gradients[1] * inside
        path, changes = [], _BY_LEVEL | _NO_SAMPLING
    else:
        path, changes = path_to(nodes, leaf), _BY_LEVEL
    data, depth = trace.data, len(path)

    def grow(node: int) -> tuple[Records, Any]:
        """Return the tree, evaluated down to `depth`, and the candidates of `node` there."""
        seen: dict[str, Records] = {}

        def keep(event: Event) -> None:
            if event.tree == tree and event.node in (node, None):
                seen[event.keyword] = event.array

        observer = Observer(keep, ("split_candidates", "tree"), depths=depth)
        regrower = Regrower(trace, data, iteration, trace.obj)
        regrower.grow([observer], gradients, max_depth=depth + 1, **changes)
        return seen["tree"], seen.get("split_candidates")

    # A tree that grew level by level keeps its node numbers. Any other has to be grown twice.
    guess = leaf if path else 0
    grown, candidates = grow(guess)
    node = 0
    for _, left in path:
        node = int(grown["left" if left else "right"][node])
    if path and (node < 0 or grown["n_rows"][node] != nodes["n_rows"][leaf]):
        raise GlassboostError(f"Round {iteration} does not grow again as the trace records it.")
    return grown[node], candidates if node == guess else grow(node)[1]
