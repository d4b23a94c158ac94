"""Whether rows miss their leaves because float32 merges values that the trainer told apart."""

import numpy as np

from glassboost.data.blocks import DenseBlock
from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Records
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.slip import Slip
from glassboost.replaying.trees import trees_of


def float32_slip(plan: ReplayPlan, checks: Records, data: DMatrix) -> Slip | None:
    """Blame the split above the first wrong cover, if the data has values right beside its cut.

    checks : those of the first round that disagrees
    """
    wrong, n_sides = checks[checks["cover"] > 1], plan.adapter.float64_sides
    if not (n_sides and len(wrong)) or plan.unverifiable or data.is_sparse or data.out_of_core:
        return None
    iteration, index, node = (int(wrong[name][0]) for name in ("iteration", "tree", "node"))
    tree, schema = trees_of(plan.model, iteration)[index], plan.model.schema
    parents = np.flatnonzero((tree.left == node) | (tree.right == node))
    if not len(parents) or schema.is_categorical[column := int(tree.feature[parents[0]])]:
        return None
    (block,), cut = data.blocks(schema), tree.threshold[parents[0]]
    assert isinstance(block, DenseBlock)
    sides = (np.nextafter(cut, np.float32(-np.inf)), cut)
    if sum(bool((block.values[:, column] == side).any()) for side in sides) < n_sides:
        return None
    return Slip(
        "float32",
        f"on values of column {schema.name(column)!r} that differ by less than float32 can hold",
        "A replay reads float32. Pass the rows as (X, y) if you did not, or else train with that "
        "column cast to float32, after subtracting any large offset.",
        "The first rows that go astray do so at a split of that column, with values right beside "
        "its threshold.",
    )
