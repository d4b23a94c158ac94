"""Stage `leaf`: the same rows end in a leaf, and get another value."""

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.gradients import unexplained
from glassboost.analysis.diff.parameters import REGULARISERS, Changes
from glassboost.analysis.diff.sides import Side
from glassboost.analysis.diff.splits import constrained_above
from glassboost.analysis.diff.trees import Node, Walk
from glassboost.analysis.diff.wording import in_each, number
from glassboost.foundation.errors import counted


def compare_leaves(a: Side, b: Side, iteration: int, tree: int, walk: Walk) -> Divergence | None:
    column = "leaf_digest" if a.is_redacted else "leaf_value"
    changed = [(x, y) for x, y in walk.leaves if x[column] != y[column]]
    if not changed:
        return None
    x, y = min(changed, key=lambda pair: pair[0].id)
    changes = Changes(a, b, iteration)
    blamed = changes.among(["eta", *_weight_suspects(x, y)])
    value = "differs" if a.is_redacted else f"is {in_each(x['leaf_value'], y['leaf_value'])}"
    parts = [
        f"The leaf's value {value}; "
        f"{len(changed):,} of the tree's {counted(len(walk.leaves), 'leaf value')} changed."
    ]
    is_exact = x.tree.is_recorded and y.tree.is_recorded and not a.is_redacted
    if is_exact and x["weight"] != y["weight"]:
        parts.append(
            f"Before eta it is {in_each(x['weight'], y['weight'])}, from a gradient sum of "
            f"{number(x['grad'])} and a hessian sum of {number(x['hess'])}."
        )
    parts.append(changes.in_b(blamed) or unexplained(a, b))
    if iteration and set(blamed) - set(Changes(a, b, iteration - 1).names):
        parts.append("A schedule or a callback made that change in this round.")
    feature = constrained_above(x, changes, a, b) if "monotone_constraints" in blamed else None
    return Divergence("leaf", iteration, tree, x.id, feature, " ".join(parts), x.path, blamed)


def _weight_suspects(x: Node, y: Node) -> list[str]:
    """Return the parameters, other than eta, that can have had a part."""
    refits = ["objective", "quantile_alpha"]  # Some objectives replace the Newton step.
    if x.tree.is_redacted:  # Rounded sums rule nothing out.
        return ["subsample", "sampling_method", *REGULARISERS, *refits]
    if x["weight"] == y["weight"]:
        return refits
    if x["grad"] != y["grad"]:
        return ["subsample", "sampling_method", *REGULARISERS, *refits]
    is_silenced = not (np.all(x["weight"]) and np.all(y["weight"]))
    return [*REGULARISERS, *["min_child_weight"] * is_silenced, *refits]
