"""Why a node, a tree, a feature or a row came out as it did."""

import os
from typing import TYPE_CHECKING

from glassboost.analysis.view import RunView
from glassboost.analysis.view.mismatch import without_unverified
from glassboost.analysis.why.feature import FeatureAnswer, column_of, explain_feature
from glassboost.analysis.why.indices import checked_index
from glassboost.analysis.why.linear import WeightAnswer, explain_weight
from glassboost.analysis.why.node import NodeAnswer, explain_node
from glassboost.analysis.why.row import RowAnswer, explain_row
from glassboost.analysis.why.tree import TreeAnswer, explain_tree
from glassboost.foundation.errors import GlassboostError
from glassboost.model.weights import trees_needed
from glassboost.replaying.opening import open_trace
from glassboost.trace.reader import Trace

if TYPE_CHECKING:
    from glassboost.data.dmatrix import DMatrix


def why(
    trace: Trace | str | os.PathLike[str],
    *,
    iteration: int | None = None,
    tree: int | None = None,
    node: int | None = None,
    feature: str | int | None = None,
    row: int | None = None,
    data: "DMatrix | None" = None,
) -> NodeAnswer | TreeAnswer | FeatureAnswer | WeightAnswer | RowAnswer:
    """Explain a tree (`iteration`, `tree`), one `node` of it, a `feature` or a training `row`.

    tree : counts within the round, and is 0 by default
    feature : a name, or a column's number
    data : the training matrix, unless the trace was opened with it or stores it. A row needs it,
        and so do the rows that a tree helped and hurt, and the splits of a leaf at `max_depth`.
    """
    if sum(subject is not None for subject in (iteration, feature, row)) != 1:
        raise GlassboostError("Ask about exactly one of `iteration`, `feature` and `row`.")
    if iteration is None and (tree is not None or node is not None):
        raise GlassboostError("`tree` and `node` count within a round, so give `iteration` too.")
    if not isinstance(trace, Trace):
        trace = open_trace(trace, data)
    elif data is not None and data is not trace.data:
        trace = open_trace(trace.path, data, trace.evals, trace.obj)
    trace.require_replay("`why`")
    run = RunView(without_unverified(trace))
    if run.is_linear and iteration is not None:
        raise trees_needed("A question about a tree or a node")
    if run.is_linear and feature is not None:
        return explain_weight(run, column_of(feature, trace.schema))
    if feature is not None:
        return explain_feature(run, feature)
    if row is not None:
        return explain_row(run, row)
    start = trace.iterations.start
    owner = f"The run, which resumed at round {start}," if start else "The run"
    iteration = checked_index(iteration, trace.iterations, "round", owner)
    trees = range(len(trace.select("trees", iteration=iteration)))
    tree = checked_index(0 if tree is None else tree, trees, "tree", f"Round {iteration}")
    if node is None:
        return explain_tree(run, iteration, tree)
    return explain_node(run, iteration, tree, node)
