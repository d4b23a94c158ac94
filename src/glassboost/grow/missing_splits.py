"""Splits that part a node's missing values from all of its present ones.

The search ends such a split at the node's last occupied bin, so a new value beyond that would go
with the missing ones. It is moved to the feature's outer edge, whose threshold is `NO_LIMIT`.
"""

from glassboost.foundation.arrays import Bools, Longs, Records
from glassboost.foundation.kernel import kernel
from glassboost.grow.nodes import LEFT, MISSING, Candidates, Nodes


def keep_present_values_together(nodes: Nodes, batch: Longs, candidates: Candidates) -> None:
    offsets, is_categorical = nodes.cuts.offsets, nodes.cuts.is_categorical
    _move_to_edges(batch, nodes.sums, offsets, is_categorical, candidates.splits, candidates.sums)


@kernel
def _move_to_edges(
    batch: Longs, totals: Longs, offsets: Longs, is_categorical: Bools, splits: Records, sums: Longs
) -> None:
    for index in range(len(batch)):
        for column in range(splits.shape[1]):
            split, total, parts = splits[index, column], totals[batch[index]], sums[index, column]
            if split.feature < 0 or is_categorical[split.feature]:
                continue
            is_alone = True
            for output in range(len(total)):
                for half in range(2):
                    left = parts[LEFT, output, half]
                    default_side = left if split.default_left else total[output, half] - left
                    is_alone &= default_side == parts[MISSING, output, half]
            if is_alone:
                last_bin = offsets[split.feature + 1] - offsets[split.feature] - 1
                split.bin = -1 if split.default_left else last_bin
