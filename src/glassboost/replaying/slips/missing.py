"""Slips about missing values: a marker that training took as missing, and the reverse."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from glassboost.data.blocks import DenseBlock
from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Bools, Floats
from glassboost.foundation.errors import listing
from glassboost.replaying.slip import Slip
from glassboost.replaying.slips.screen import Candidate, Screen

_NINES = [10**digits - 1 for digits in range(1, 10)]
_MARKERS = (0, -1, *(-n for n in _NINES), *_NINES[1:], -2, -100, -1000, 255, -32768, 65535)
_FILLS = (0, -1, -999, -9999, 999, 9999)
# Columns are filled one by one only while that copies no more cells than this in all.
_MOST_COLUMNS, _MOST_CELLS = 40, 200_000_000


def with_values(data: DMatrix, values: Floats) -> DMatrix:
    return DMatrix.from_block(DenseBlock(values), data.schema, data.meta)


def candidates(
    screen: Screen, data: DMatrix, values: Floats, marker: float | None
) -> Iterator[Candidate]:
    """`values` are those of `data`, and `marker` is what its user gave as `missing`."""

    def replaced(cells: Bools, new: Array | float) -> DMatrix:
        return with_values(data, np.where(cells, new, values).astype(np.float32))

    # The code of a named category is our number, not a value of the user's.
    is_number = ~np.isin(np.arange(values.shape[1]), list(data.schema.categories))
    for value in _MARKERS:
        if (cells := (values == np.float32(value)) & is_number).any():
            yield screen.of_data(_marker_slip(value), partial(replaced, cells, np.nan))
    if not is_number.all():  # A library may apply `missing=0` to the codes as well.
        slip = _marker_slip(0)
        slip = slip._replace(
            trained=f"{slip.trained}, which also hid each categorical column's first category",
            remedy="Replay it with NaN in those cells.",
        )
        yield screen.of_data(slip, partial(replaced, values == 0, np.nan))
    gaps = np.isnan(values) & ~data.schema.is_categorical
    if not gaps.any():
        return
    for value in _FILLS:
        slip = _fill_slip(f"a number such as {value}")
        yield screen.of_data(slip, partial(replaced, gaps, value))
    if marker is not None and marker not in _FILLS:
        slip = _fill_slip("the number that is given as `missing` here")
        yield screen.of_data(slip, partial(replaced, gaps, marker))
    for name, statistic in (("mean", np.mean), ("median", np.median)):
        present = (column[~np.isnan(column)].astype(np.float64) for column in values.T)
        fills = np.array([statistic(column) if len(column) else np.nan for column in present])
        slip = _fill_slip(f"a number such as the column's {name}")
        yield screen.of_data(slip, partial(replaced, gaps, fills))
    yield from _lost_zeros(screen, data, values, gaps)


def _lost_zeros(screen: Screen, data: DMatrix, values: Floats, gaps: Bools) -> Iterator[Candidate]:
    """Zeros were made NaN in a table that had missing values too. Find the columns that had zeros.

    In a column that had both, nothing tells them apart, and the slip stays a guess.
    """

    def filled(columns: list[int]) -> DMatrix:
        cells = gaps & np.isin(np.arange(values.shape[1]), columns)
        return with_values(data, np.where(cells, np.float32(0), values))

    suspects = np.flatnonzero(gaps.any(axis=0) & ~(values == 0).any(axis=0))
    suspects = suspects[np.argsort(-gaps.sum(axis=0)[suspects], kind="stable")]
    tried = suspects[: min(_MOST_COLUMNS, _MOST_CELLS // values.size)].tolist()
    if not tried:
        return
    # A column deep in the trees shows only once those above it are right, so all may be the start.
    best, chosen = min((screen.misfit(screen.read(filled(s))), s) for s in (list[int](), tried))
    for column in tried:
        other = sorted({*chosen} ^ {column})
        misfit = screen.misfit(screen.read(filled(other)))
        if misfit <= best * (1 if column in chosen else 0.95):
            chosen, best = other, misfit
    if not chosen:
        return
    names = listing([data.schema.name(column) for column in sorted(chosen)], last=" and ")
    slip = _fill_slip("a number such as 0")
    slip = slip._replace(trained=f"{slip.trained} in {names}")
    guess = slip._replace(
        remedy="Replay it with the table as it was before any zeros were made missing.",
        doubt="Zeros there fit its trees far better, but not exactly: some of those cells may "
        "have been missing in training too.",
    )
    yield Candidate(slip, best, partial(filled, chosen), guess)


def _marker_slip(value: int) -> Slip:
    trained = f"with {value} as a missing value (missing={value})"
    if value == 0:
        trained = "with zeros as missing values (missing=0, or a sparse matrix)"
    return Slip("missing", trained, f"Replay it with missing={value}, or with NaN in those cells.")


def _fill_slip(fill: str) -> Slip:
    """Several numbers may send the rows the same way, so none is named as the only one."""
    remedy = "Replay it with those cells filled, in a dense table and without `missing`."
    if fill.endswith(" 0"):
        fill = "zeros, or a number close to them,"
    return Slip("missing", f"with {fill} where this data has missing values", remedy)
