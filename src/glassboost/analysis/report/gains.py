"""The gain curves of a recorded node."""

import numpy as np

from glassboost.analysis.why.splits import path_to
from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Doubles, Floats, Records
from glassboost.foundation.params import Params
from glassboost.grow.cpu.gain_curve import NO_BOUNDS, GainCurve, gain_curve
from glassboost.grow.rules import UNBOUNDED, Limits, Rules


def curve_at(
    nodes: Records,
    node: int,
    column: int,
    bins: Doubles,
    cuts: Cuts,
    params: Params,
    min_rows: int = 0,
) -> GainCurve:
    """`nodes` is the node's tree, and `bins` its histogram of `column`: (bins, outputs, 2).

    min_rows : another library's limit on a child's rows, which are estimated from the hessians
    """
    rules, directions = Rules.of(params), dict(enumerate(params.monotone_constraints))
    bounds = _weight_bounds(nodes, node, directions)
    of_rows = (min_rows - 0.5) * np.sum(nodes["hess"][node]) / max(nodes["n_rows"][node], 1)
    min_hess = max(rules.min_child_weight, float(of_rows))
    limits = Limits(min_hess, bounds[0, 0], bounds[0, 1], directions.get(column, 0))
    total = np.column_stack([nodes["grad"][node], nodes["hess"][node]])
    by_output = bounds if len(bounds) > 1 and any(params.monotone_constraints) else NO_BOUNDS
    return gain_curve(bins, total, bool(cuts.is_categorical[column]), limits, rules, by_output)


def _weight_bounds(nodes: Records, node: int, directions: dict[int, int]) -> Floats:
    """Return (outputs, 2). Each monotone split above a node bounds it by its children's mean."""
    weights = nodes["weight"].astype(np.float32).reshape(len(nodes), -1)
    bounds = np.tile([-UNBOUNDED, UNBOUNDED], (weights.shape[1], 1))
    for ancestor, goes_left in path_to(nodes, node):
        split = nodes[ancestor]
        if direction := directions.get(split["feature"]):
            middle = weights[[split["left"], split["right"]]].mean(axis=0)
            bounds[:, int(goes_left == (direction > 0))] = middle
    return bounds
