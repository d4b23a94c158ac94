"""A leaf at `max_depth`, evaluated by growing its round again."""

import warnings
from functools import partial
from typing import Any

from glassboost.analysis.why.evidence import Evidence
from glassboost.analysis.why.splits import turns_to
from glassboost.events import Event, Observer
from glassboost.foundation.arrays import Floats, Records
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from glassboost.trace.reader import Trace
from glassboost.training.trainer import Trainer

# A node's best split depends on its rows and its way from the root, but not on the order of growth.
_BY_LEVEL = {"max_leaves": 0, "grow_policy": "depthwise"}
_NO_DRAWS = dict.fromkeys(
    ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"), 1.0
)


def evaluate_leaf(
    evidence: Evidence, iteration: int, tree: int, nodes: Records, leaf: int
) -> tuple[Any, Records]:
    """Return the record that `leaf` would have in a deeper tree, and its candidates (features,)."""
    trace = evidence.with_data
    assert trace is not None
    pairs = trace.get("gradient", iteration), trace.get("hessian", iteration)
    if trace.manifest["origin"] == "training":
        turns, changes = turns_to(nodes, leaf), _BY_LEVEL
    else:
        # We would grow another tree, so the leaf's rows are made the root of one.
        inside = (trace.get("position", iteration, tree) == leaf)[:, None]
        pairs = pairs[0] * inside, pairs[1] * inside
        turns, changes = [], _BY_LEVEL | _NO_DRAWS

    grow = partial(_grow, evidence, trace, iteration, tree, pairs, len(turns), changes)
    # A tree that grew level by level keeps its node numbers. Another has to be grown twice.
    guess = leaf if turns else 0
    grown, candidates = grow(guess)
    twin = 0
    for _, left in turns:
        twin = int(grown["left" if left else "right"][twin])
    if turns and (twin < 0 or grown["n_rows"][twin] != nodes["n_rows"][leaf]):
        raise GlassboostError(f"Round {iteration} does not grow again as the trace records it.")
    return grown[twin], candidates if twin == guess else grow(twin)[1]


def _grow(
    evidence: Evidence,
    trace: Trace,
    iteration: int,
    tree: int,
    pairs: tuple[Floats, Floats],
    depth: int,
    changes: dict[str, Any],
    node: int,
) -> tuple[Records, Any]:
    """Return a tree that is evaluated down to `depth`, and the candidates of `node` there."""
    assert trace.data is not None
    seen: dict[str, Records] = {}

    def keep(event: Event) -> None:
        if event.tree == tree and event.node in (node, None):
            seen[event.keyword] = event.array

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GlassboostWarning)  # The run has said all that.
        trainer = Trainer(
            evidence.params(iteration, max_depth=depth + 1, **changes),
            trace.data,
            trace.model.select_rounds(range(iteration)),
            custom_objective=True,
            cuts=trace.cuts,
            rules_version=trace.manifest["rules_version"],
        )
        with trainer.watched_by([Observer(keep, ("split_candidates", "tree"), depths=depth)]):
            trainer.boost(pairs)
    return seen["tree"], seen.get("split_candidates")
