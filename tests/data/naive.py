"""Slow twins of cuts and bins, and the small tools that the data tests share."""

from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

from glassboost.data.binned import DenseBins
from glassboost.data.blocks import DenseBlock
from glassboost.data.iterator import DataIter


def inner_cuts(column, weight, max_bin):
    """All cuts but the last, straight from the definition, in exact arithmetic."""
    mass = {}
    for value, share in zip(column.tolist(), weight.tolist(), strict=True):
        if value == value and share > 0:
            mass[value] = mass.get(value, 0) + Fraction(share)
    values = sorted(mass)
    if len(values) <= max_bin:
        return values[1:]
    masses = [mass[value] for value in values]
    running = list(accumulate(masses))
    cuts, at = [], 0
    for rank in start_ranks(masses, max_bin)[1:]:
        at += 1
        while at < len(values) and running[at] <= rank:
            at += 1
        cuts += values[at : at + 1]
    return cuts


def start_ranks(masses, max_bin):
    heavy, remaining = [], sum(masses)
    for at in sorted(range(len(masses)), key=lambda at: -masses[at]):
        if masses[at] > remaining / (max_bin - len(heavy)):
            heavy, remaining = [*heavy, at], remaining - masses[at]
    below = [0, *accumulate(masses)]
    runs = [(below[a + 1], below[b]) for a, b in pairwise([-1, *sorted(heavy), len(masses)])]
    runs = [(start, stop - start) for start, stop in runs if stop > start]
    n_spare, n_bins = max_bin - len(heavy), dict.fromkeys(runs, 0)
    for run in sorted(runs, key=lambda run: -run[1])[: n_spare // 2]:
        n_bins[run] = 1
    while sum(n_bins.values()) < n_spare:
        lacking = [run for run in runs if n_bins[run] < run[1] / remaining * n_spare]
        n_bins[max(lacking, key=lambda run: run[1] / max(n_bins[run], Fraction(1, 2)))] += 1
    light = [start + i * weight / n for (start, weight), n in n_bins.items() for i in range(n)]
    return sorted([below[at] for at in heavy] + light)


def bins(X, cuts):
    out = np.empty(X.shape, np.int64)
    for j, (start, stop) in enumerate(pairwise(cuts.offsets)):
        found = X[:, j] if cuts.is_categorical[j] else (cuts.values[start:stop] <= X[:, [j]]).sum(1)
        out[:, j] = np.where(np.isnan(X[:, j]), stop - start, np.minimum(found, stop - start - 1))
    return out


def unpack(binned):
    """The bins of all pages as one table, after checking that a page's two layouts agree."""
    tables, n_bins = [], np.diff(binned.cuts.offsets)
    for page in binned.pages:
        held, n_rows = page.load(), page.stop - page.start
        if isinstance(held, DenseBins):
            by_row, by_column = held.by_row, held.by_column.T
        else:
            by_row, by_column = np.tile(n_bins, (2, n_rows, 1))
            slot_offsets = binned.cuts.slot_offsets
            features = np.searchsorted(slot_offsets, held.slots, "right") - 1
            rows = np.repeat(np.arange(n_rows), np.diff(held.row_ptr))
            by_row[rows, features] = held.slots - slot_offsets[features]
            features = np.repeat(np.arange(len(n_bins)), np.diff(held.column_ptr))
            by_column[held.column_rows, features] = held.column_bins
            assert (np.diff(features * n_rows + held.column_rows) > 0).all()
        assert_array_equal(by_row, by_column)
        assert len(by_row) == n_rows > 0
        tables.append(by_row)
    return np.concatenate(tables)


def cells(matrix, schema=None):
    """A matrix's features as one dense table, with NaN for missing."""
    tables = []
    for block in matrix.blocks(schema):
        if isinstance(block, DenseBlock):
            tables.append(block.values)
        else:
            tables.append(np.full((block.n_rows, block.n_columns), np.nan, np.float32))
            rows = np.repeat(np.arange(block.n_rows), np.diff(block.indptr))
            tables[-1][rows, block.indices] = block.values
    return np.concatenate(tables)


def as_csr(X):
    """The same present cells, stored zeros included."""
    present = ~np.isnan(X)
    return sparse.csr_array((X[present], np.nonzero(present)), shape=X.shape)


def awkward_table(n_rows, seed=0):
    """Columns that are continuous, coarse, lumpy, adjacent in float32, vast, constant and empty."""
    rng = np.random.default_rng(seed)
    normal = rng.standard_normal((8, n_rows))
    columns = [
        normal[0],
        normal[1].round(),
        np.where(rng.random(n_rows) < 0.7, 0, normal[2]),
        1 + rng.geometric(0.1, n_rows) * 2.0**-23,
        np.sign(normal[4]) * 10 ** rng.uniform(-44, 38.4, n_rows),
        np.minimum(normal[5], 0.1),
        np.where(rng.random(n_rows) < 0.5, np.nan, normal[6]),
        np.full(n_rows, -7.0),
        np.full(n_rows, np.nan),
    ]
    return np.column_stack(columns).astype(np.float32)


def tied_table(n_rows, seed):
    """Columns whose heavy values lie first, last, in the middle, side by side and all over."""
    rng = np.random.default_rng(seed)

    def with_ties(shares, values):
        ties = rng.choice([*values, np.nan], n_rows, p=[*shares, 1 - sum(shares)])
        return np.where(np.isnan(ties), rng.uniform(0, 10, n_rows), ties)

    columns = [
        with_ties([0.8], [0]),
        with_ties([0.8], [10]),
        with_ties([0.8], [5]),
        with_ties([0.4, 0.4], [5, np.nextafter(np.float32(5), 6)]),
        # Each but the first is heavy only once those before it are set aside.
        with_ties([0.75, 0.03, 0.015, 0.008], [7, 1, 9, 3]),
        with_ties([0.03] * 25, np.arange(25) / 5),
        rng.zipf(1.4, n_rows),
        rng.lognormal(2, 1.5, n_rows).round(),
        rng.standard_normal(n_rows),
    ]
    return np.column_stack(columns).astype(np.float32)


def assert_same_cuts(first, second):
    for ours, theirs in zip(first, second, strict=True):
        assert_array_equal(ours, theirs)


class Batches(DataIter):
    """Gives the first list of batches on the first pass, and the last on all later ones."""

    def __init__(self, *passes, **options):
        super().__init__(**options)
        self.passes, self.at = list(passes), 0

    def reset(self):
        if self.at and len(self.passes) > 1:
            self.passes.pop(0)
        self.at = 0

    def next(self, input_data):
        if self.at == len(self.passes[0]):
            return False
        input_data(**self.passes[0][self.at])
        self.at += 1
        return True


def in_batches(size, **arrays):
    starts = range(0, arrays["data"].shape[0], size)
    return [{name: array[at : at + size] for name, array in arrays.items()} for at in starts]
