"""Hashes of rows and columns that ignore row order, page size and the choice of dense or sparse.

Every present cell is hashed with its column number. A row's hash is the wrapping sum of its cells'
and a column's digest is the wrapping sum of its own, so shares of the data simply add up.
The hashes are part of the trace format: docs/trace-format.md specifies them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from glassboost.data.blocks import Block, DenseBlock
from glassboost.data.meta import Meta
from glassboost.data.quantiles import values_of
from glassboost.events import read_only
from glassboost.foundation.arrays import Array, Floats, Hashes, Ints, Longs
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.hashing import combine
from glassboost.foundation.intrinsics import bits_of_float, unsigned
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.sorting import sort_keys
from glassboost.foundation.threads import run_row_blocks

# A role's place in this tuple salts the hashes of its cells.
ROLES = ("feature", "label", "weight", "offset", "label_bounds")

_NO_LOW, _NO_HIGH = np.iinfo(np.int32).max, np.iinfo(np.int32).min


@dataclass(frozen=True, eq=False)
class Scan:
    """What one pass finds. `row_sums` is this worker's (rows,); the rest is global (columns,).

    paired_digest : the sum of each cell's hash times its row's partner hash, made odd
    low, high : NaN for a column with no present value
    """

    row_sums: Hashes
    digest: Hashes
    paired_digest: Hashes
    n_present: Longs
    n_zero: Longs
    low: Floats
    high: Floats


def scan_blocks(
    blocks: Iterable[Block],
    n_columns: int,
    role: str,
    partners: Hashes,
    n_threads: int,
    collective: Collective = ALONE,
) -> Scan:
    """Hash and count all cells. `partners` is (rows,): what each row's cells are paired with."""
    row_sums = np.empty(len(partners), np.uint64)
    sums, extremes = _empty_totals(n_columns)
    first_row = 0
    for block in blocks:
        rows = slice(first_row, first_row + block.n_rows)
        scan = partial(_scan_rows, block, n_columns, role, partners[rows], row_sums[rows])
        for more_sums, more_extremes in run_row_blocks(scan, block.n_rows, n_threads):
            sums += more_sums
            np.minimum(extremes[0], more_extremes[0], out=extremes[0])
            np.maximum(extremes[1], more_extremes[1], out=extremes[1])
        first_row = rows.stop
    digest, paired, n_present, n_zero = wrapping_allreduce(sums, collective)
    low = floats_of_ranks(collective.allreduce(extremes[0], "min"))
    high = floats_of_ranks(collective.allreduce(extremes[1], "max"))
    counts = n_present.astype(np.int64), n_zero.astype(np.int64)
    return Scan(row_sums, digest, paired, *counts, low, high)


def meta_columns(meta: Meta) -> dict[str, Floats]:
    """Return what is given of each role but the features, as float32 (rows, columns)."""
    weight, bounds = meta.row_weight(), None
    if meta.label_lower_bound is not None and meta.label_upper_bound is not None:
        bounds = np.column_stack([meta.label_lower_bound, meta.label_upper_bound])
    given = zip(ROLES[1:], (meta.label, weight, meta.base_margin, bounds), strict=True)
    return {
        role: (array if array.ndim == 2 else array[:, None]) + np.float32(0)  # No -0.0.
        for role, array in given
        if array is not None
    }


def mixed(keys: Hashes, values: Array) -> Hashes:
    """Return `combine(key, value)` for each pair of two equally long vectors."""
    out = np.empty(len(keys), np.uint64)
    _combine_all(read_only(keys), read_only(values.astype(np.uint64, copy=False)), out)
    return out


def wrapping_allreduce(hashes: Hashes, collective: Collective) -> Hashes:
    return collective.allreduce(hashes.view(np.int64)).view(np.uint64)


def spread_sample(keys: Hashes, step: int) -> Longs:
    """Return every `step`th row in the order of the keys, so the same rows in any row order.

    A threshold on the key would take all copies of a repeated row or none of them.
    """
    # Only the buckets of keys that hold a wanted rank are sorted: a few percent of a large set.
    n_bits = len(keys).bit_length()
    buckets, ranked = np.zeros(1 << max(n_bits - 3, 1), np.int64), np.empty_like(keys)
    places = np.empty(len(range(step // 2, len(keys), step)), np.int64)
    ranked = ranked[: _keep_buckets(read_only(keys), n_bits, step, buckets, ranked, places)]
    sort_keys(ranked, low_bit=n_bits)
    return (ranked[places] & np.uint64((1 << n_bits) - 1)).astype(np.int64)


@kernel
def _keep_buckets(
    keys: Hashes, n_bits: int, step: int, buckets: Longs, out: Hashes, places: Longs
) -> int:
    """List and count the keys that share their first bits with one of every `step`th rank.

    out : those keys, with the row's number in the last `n_bits`
    places : out, where the wanted ranks will be in `out` once it is sorted
    """
    shift = unsigned(64 - max(n_bits - 3, 1))
    for row in range(len(keys)):
        buckets[keys[row] >> shift] += 1
    rank, wanted, n_found, n_skipped = 0, step // 2, 0, 0
    for bucket in range(len(buckets)):
        rank += buckets[bucket]
        if wanted >= rank:
            n_skipped, buckets[bucket] = n_skipped + buckets[bucket], 0
        while wanted < rank:
            places[n_found] = wanted - n_skipped
            wanted, n_found = wanted + step, n_found + 1
    count = 0
    for row in range(len(keys)):
        out[count] = keys[row] >> unsigned(n_bits) << unsigned(n_bits) | unsigned(row)
        count += buckets[keys[row] >> shift] > 0
    return count


@inline
def rank_of(value: np.float32) -> np.int32:
    """Return the float's key with a sign. Minima of these vectorise; those of floats don't."""
    bits = np.int32(bits_of_float(value))
    return np.int32(bits ^ ((bits >> np.int32(31)) & np.int32(0x7FFFFFFF)))


def floats_of_ranks(ranks: Ints) -> Floats:
    return values_of(ranks.view(np.uint32) ^ np.uint32(0x80000000))


def _empty_totals(n_columns: int) -> tuple[Hashes, Ints]:
    extremes = np.repeat(np.array([[_NO_LOW], [_NO_HIGH]], np.int32), n_columns, axis=1)
    return np.zeros((4, n_columns), np.uint64), extremes


def _scan_rows(
    block: Block, n_columns: int, role: str, partners: Hashes, out: Hashes, start: int, stop: int
) -> tuple[Hashes, Ints]:
    sums, extremes = _empty_totals(n_columns)
    rows = slice(start, stop)
    salt = np.uint64(ROLES.index(role))
    shared: Any = salt, read_only(partners[rows]), out[rows], *sums, *extremes
    if isinstance(block, DenseBlock):
        _scan_dense(read_only(block.values[rows]), *shared)
    else:
        indptr = read_only(block.indptr[start : stop + 1])
        _scan_sparse(indptr, read_only(block.indices), read_only(block.values), *shared)
    return sums, extremes


@inline
def _cell_hash(salt: np.uint64, column: Any, value: np.float32) -> np.uint64:
    return combine(salt, (unsigned(column) << unsigned(32)) | unsigned(bits_of_float(value)))


@kernel
def _scan_dense(
    values: Floats,
    salt: np.uint64,
    partners: Hashes,
    row_sums: Hashes,
    digest: Hashes,
    paired: Hashes,
    n_present: Hashes,
    n_zero: Hashes,
    low: Ints,
    high: Ints,
) -> None:
    for row in range(values.shape[0]):
        total, partner = unsigned(0), partners[row] | unsigned(1)
        # Three loops, since the compiler vectorises only those that write to few arrays.
        for column in range(values.shape[1]):
            value = values[row, column]
            cell = _cell_hash(salt, column, value) if value == value else unsigned(0)
            total += cell
            digest[column] += cell
            paired[column] += cell * partner
        for column in range(values.shape[1]):
            value = values[row, column]
            n_present[column] += unsigned(value == value)
            n_zero[column] += unsigned(value == 0)
        for column in range(values.shape[1]):
            value = values[row, column]
            low[column] = min(low[column], rank_of(value) if value == value else np.int32(_NO_LOW))
            high[column] = max(
                high[column], rank_of(value) if value == value else np.int32(_NO_HIGH)
            )
        row_sums[row] = total


@kernel
def _scan_sparse(
    indptr: Longs,
    indices: Ints,
    values: Floats,
    salt: np.uint64,
    partners: Hashes,
    row_sums: Hashes,
    digest: Hashes,
    paired: Hashes,
    n_present: Hashes,
    n_zero: Hashes,
    low: Ints,
    high: Ints,
) -> None:
    for row in range(len(indptr) - 1):
        total, partner = unsigned(0), partners[row] | unsigned(1)
        for entry in range(indptr[row], indptr[row + 1]):
            column, value = unsigned(indices[entry]), values[entry]
            cell = _cell_hash(salt, column, value)
            total += cell
            digest[column] += cell
            paired[column] += cell * partner
            n_present[column] += unsigned(1)
            n_zero[column] += unsigned(value == 0)
            low[column] = min(low[column], rank_of(value))
            high[column] = max(high[column], rank_of(value))
        row_sums[row] = total


@kernel
def _combine_all(keys: Hashes, values: Hashes, out: Hashes) -> None:
    for i in range(len(keys)):
        out[i] = combine(keys[i], values[i])
