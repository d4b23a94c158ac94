"""What the `private` level takes out of the summary tables: all that tells of a single row."""

from dataclasses import replace

import numpy as np

from glassboost.arrays import Array
from glassboost.record_types import PERCENTILES
from glassboost.trace.tables import Rows

_FEWEST_ROWS = 5
_ONE_ROWS_VALUE = ("min", "max", "mode", "example_a", "example_b")
_ORDER_STATISTICS = ("percentiles", *(f"p{percent}" for percent in PERCENTILES))


def withhold(rows: Rows) -> Rows:
    """Blank extremes and examples, blur percentiles, and drop what describes very few rows."""
    records, extra = rows.records.copy(), dict(rows.extra)
    for name in records.dtype.names or ():
        if name in _ONE_ROWS_VALUE:
            records[name] = np.nan
        elif name in _ORDER_STATISTICS:
            records[name] = _two_digits(records[name])
    if rows.table == "calibration":
        records = records[records["n_rows"] >= _FEWEST_ROWS]
    if rows.table == "nodes":
        extra["row_digest"] = extra["row_digest"] * (records["n_rows"] > 1)
    return replace(rows, records=records, extra=extra)


def _two_digits(values: Array) -> Array:
    with np.errstate(all="ignore"):
        unit = 10.0 ** (np.floor(np.log10(np.abs(values, dtype=np.float64))) - 1)
        return np.where(np.isfinite(unit) & (unit > 0), np.round(values / unit) * unit, values)
