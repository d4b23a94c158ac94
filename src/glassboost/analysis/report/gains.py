"""The gain curves of a recorded node."""

import numpy as np

from glassboost.analysis.why.splits import path_to
from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Doubles, Records
from glassboost.foundation.params import Params
from glassboost.grow.cpu.gain_curve import GainCurve, gain_curve
from glassboost.grow.rules import UNBOUNDED, Limits, Rules


def curve_at(
    nodes: Records, node: int, column: int, bins: Doubles, cuts: Cuts, params: Params
) -> GainCurve:
    """`nodes` is the node's tree, and `bins` its histogram of `column`: (bins, outputs, 2)."""
    rules, directions = Rules.of(params), dict(enumerate(params.monotone_constraints))
    lower, upper = _weight_bounds(nodes, node, directions)
    limits = Limits(rules.min_child_weight, lower, upper, directions.get(column, 0))
    total = np.column_stack([nodes["grad"][node], nodes["hess"][node]])
    return gain_curve(bins, total, bool(cuts.is_categorical[column]), limits, rules)


def _weight_bounds(
    nodes: Records, node: int, directions: dict[int, int]
) -> tuple[np.float32, np.float32]:
    """Each monotone split above a node bounds its weight by the mean of that split's children."""
    lower, upper = -UNBOUNDED, UNBOUNDED
    for ancestor, goes_left in path_to(nodes, node):
        split = nodes[ancestor]
        if direction := directions.get(split["feature"]):
            middle = nodes["weight"][[split["left"], split["right"]]].astype(np.float32).mean()
            lower, upper = (lower, middle) if goes_left == (direction > 0) else (middle, upper)
    return lower, upper
