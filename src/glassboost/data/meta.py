"""A matrix's labels, weights, base margins and query groups."""

from dataclasses import dataclass, replace

import numpy as np

from glassboost.foundation.arrays import Array, Floats, Longs

# Training's warnings and the doctor call weights tiny if their mean is below this.
TINY_MEAN_WEIGHT = 0.1

ROW_FIELDS = ("label", "base_margin", "label_lower_bound", "label_upper_bound")


@dataclass(frozen=True, eq=False)
class Meta:
    """Validated, C-contiguous arrays. A setter replaces the whole object, so caches can notice.

    label : (rows, label columns)
    weight : (rows,), or (groups,) where there are groups
    base_margin : (rows, outputs)
    label_lower_bound, label_upper_bound : (rows,)
    group_ptr : (groups + 1,), where each query's rows start
    feature_weights : (columns,)
    """

    n_rows: int
    label: Floats | None = None
    weight: Floats | None = None
    base_margin: Floats | None = None
    label_lower_bound: Floats | None = None
    label_upper_bound: Floats | None = None
    group_ptr: Longs | None = None
    feature_weights: Floats | None = None

    def row_weight(self) -> Floats | None:
        """Return one weight a row: a group's weight goes to each of its rows."""
        if self.weight is None or self.group_ptr is None:
            return self.weight
        return np.repeat(self.weight, np.diff(self.group_ptr))

    def take_rows(self, rows: Array) -> "Meta":
        """Select rows. Groups carry over if the rows of each stay together, else are dropped."""
        taken = {
            name: array[rows] for name in ROW_FIELDS if (array := getattr(self, name)) is not None
        }
        meta = Meta(len(rows), feature_weights=self.feature_weights, **taken)
        if self.group_ptr is None:
            return replace(meta, weight=None if self.weight is None else self.weight[rows])
        group_of_row = np.searchsorted(self.group_ptr, rows, "right") - 1
        group_ptr = runs_of(group_of_row)
        groups = group_of_row[group_ptr[:-1]]
        if len(np.unique(groups)) < len(groups):
            return meta
        weight = None if self.weight is None else self.weight[groups]
        return replace(meta, group_ptr=group_ptr, weight=weight)


def runs_of(ids: Array) -> Longs:
    """Return where each run of equal ids starts, and where the last one ends."""
    if len(ids) == 0:
        return np.zeros(1, np.int64)
    return np.concatenate([[0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [len(ids)]])
