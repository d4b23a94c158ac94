"""A slip about labels: training had the two classes the other way round."""

from dataclasses import replace

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.slip import Slip
from glassboost.replaying.slips.screen import evidence_of, pairs_of_tree

SWAPPED = Slip(
    "labels",
    "with the two classes the other way round",
    "Replay it with the two labels exchanged. If they are names that the model does not store, "
    "give y or the label column as numbers: 1 for the name that sorts first, and 0 for the other.",
)


def backwardness(plan: ReplayPlan, data: DMatrix) -> float:
    """Return by how many standard errors the first tree steps up the gradient, and not down.

    It is 0 unless the labels are two classes.
    """
    label = data.meta.label
    if label is None or label.shape[1] > 1 or not np.isin(label, (0, 1)).all():
        return 0.0
    evidence = evidence_of(plan, data)
    grad = pairs_of_tree(plan, evidence.pairs(0), 0)[0]
    steps = plan.model.trees[0].value[evidence.leaves(0), 0]
    return float(np.nan_to_num(np.corrcoef(grad, steps)[0, 1]) * np.sqrt(len(grad)))


def swapped(data: DMatrix) -> DMatrix:
    assert data.meta.label is not None
    meta = replace(data.meta, label=1 - data.meta.label)
    return DMatrix.from_block(next(data.blocks()), data.schema, meta)
