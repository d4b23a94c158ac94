"""`gamma` for `exact`, which keeps a weak split if there is a strong one below it."""

import numpy as np

from glassboost.foundation.arrays import Records
from glassboost.grow.grown_trees import number_nodes
from glassboost.grow.loop import Growth
from glassboost.grow.rules import ADMITTED, GAMMA


def prune(growth: Growth, gamma: float) -> None:
    """Undo the splits of a grown tree that gain less than `gamma`, from the bottom up."""
    nodes = growth.nodes
    table, splits = nodes.table[: nodes.size], nodes.splits[: nodes.size]
    is_split = table["left_id"] >= 0
    is_kept = is_split & (splits["gain"] >= np.float32(gamma))
    above = table["parent"][is_kept]
    while len(above := above[above >= 0]):
        is_kept[above] = True
        above = np.unique(table["parent"][above])
    undone = np.flatnonzero(is_split & ~is_kept)
    if not len(undone):
        return
    # Slots are in the order of the ids.
    table["left_id"] = np.where(is_kept, 2 * is_kept.cumsum() - 1, -1)
    splits["verdict"][undone] = GAMMA
    refuse_for_gamma(growth.shortlist.splits, undone)
    number_nodes(growth.grown)


def refuse_for_gamma(candidates: Records, chosen: np.ndarray) -> None:
    """Mark the admitted candidates in the `chosen` rows."""
    verdicts = candidates["verdict"]
    verdicts[chosen] = np.where(verdicts[chosen] == ADMITTED, GAMMA, verdicts[chosen])
