"""All that a matrix knows besides its features."""

from dataclasses import dataclass

from glassboost.arrays import Floats, Longs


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
