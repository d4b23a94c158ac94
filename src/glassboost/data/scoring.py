"""A table as a model reads it: in the model's codes, and with its meaning of "missing"."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glassboost.data.blocks import Block, DenseBlock, SparseBlock, offsets_of
from glassboost.data.categories import columns_to_recode, names_in_model_codes, recode
from glassboost.data.category_values import columns_to_look_up, recode_by_value
from glassboost.data.schema import MissingRules, Schema, lie_in_runs
from glassboost.foundation.arrays import Array, Bools, Floats


@dataclass(frozen=True, eq=False)
class ZeroFilledBlock(SparseBlock):
    """Sparse rows whose absent entries are 0 in some columns. A missing value is a stored NaN.

    Only prediction takes such a block. `canonical` turns it into one that all code takes.
    """

    zero_edges: tuple[int, ...] = field(kw_only=True)

    def absent_values(self, columns: Array) -> Floats:
        return np.where(lie_in_runs(columns, self.zero_edges), np.float32(0), np.float32(np.nan))


def as_model_reads(block: Block, given: Schema, model: Schema) -> Block:
    """Return `block`, which is a part of the table `given`. It is not changed."""
    rules = rules_to_apply(given, model)
    zero_is_absent = rules.zero_is_absent and not rules.zero_width
    if rules.markers or zero_is_absent:
        block = _without_markers(block, rules.markers, zero_is_absent, given, model)
    if rules.categories_by_value:
        block = recode_by_value(block, given, model)
    else:
        block = recode(block, given, names_in_model_codes(given, model), rules.unknown_is_missing)
    if rules.unknown_is_missing:
        block = _with_whole_codes(block, given, model)
    if rules.zero_is_absent and rules.zero_width:  # It also holds for the codes of ordered names.
        is_zero = np.abs(block.values) <= np.float32(rules.zero_width)
        block = _without(
            block, is_zero & ~lie_in_runs(_columns_of(block), model.missing.zero_edges)
        )
    if isinstance(block, SparseBlock) and rules.zero_edges:
        return _zero_filled(block, rules.zero_edges)
    return block


def canonical(block: Block) -> Block:
    """Return `block` itself, or a `ZeroFilledBlock` with its zeros stored."""
    if not isinstance(block, ZeroFilledBlock):
        return block
    blank_row = block.absent_values(np.arange(block.n_columns))
    rows, filled = block.entry_rows(), np.flatnonzero(blank_row == 0)
    is_absent, in_filled = np.ones((block.n_rows, len(filled)), bool), blank_row[block.indices] == 0
    is_absent[rows[in_filled], np.searchsorted(filled, block.indices[in_filled])] = False
    new_rows, places = np.nonzero(is_absent)
    return _with_entries(block, new_rows, filled[places], 0).without_nan()


def rules_to_apply(given: Schema, model: Schema) -> MissingRules:
    """Return those of the model's rules that may change the table `given`."""
    rules = model.missing
    if given.missing == rules:
        return MissingRules()
    # With `missing=0` the user has said that a zero, and so an absent entry, is missing.
    fills = given.open_ended and given.marker != 0
    return MissingRules(
        tuple(marker for marker in rules.markers if marker not in applied_markers(given)),
        rules.zero_edges if fills else (),
        rules.zero_is_absent,
        rules.zero_width,
        rules.unknown_is_missing,
        rules.categories_by_value,
    )


def applied_markers(given: Schema) -> tuple[float, ...]:
    """Return the numbers that have already been turned into missing values in a table."""
    own = () if given.marker is None else (given.marker,)
    return tuple(sorted({*own, *given.missing.markers}))


def changes_key(given: Schema, model: Schema) -> tuple[Any, ...]:
    """Two models with equal keys read the table `given` alike."""
    if model.missing.categories_by_value:
        names = [(at, model.categories.get(at)) for at in columns_to_look_up(given, model)]
        return names, rules_to_apply(given, model)
    target = names_in_model_codes(given, model)
    codes = [(at, target.categories[at]) for at in columns_to_recode(given, target)]
    return codes, rules_to_apply(given, model)


def _without_markers(
    block: Block, markers: tuple[float, ...], zero_is_absent: bool, given: Schema, model: Schema
) -> Block:
    is_missing = np.zeros(block.values.shape, bool)
    for marker in markers:
        is_missing |= _equal_to(marker, block, given, model)
    if zero_is_absent and not block.values.all():
        keeps_zeros = lie_in_runs(_columns_of(block), model.missing.zero_edges)
        is_missing |= _equal_to(0, block, given, model) & ~keeps_zeros
    return _without(block, is_missing)


def _with_whole_codes(block: Block, given: Schema, model: Schema) -> Block:
    """Cut the fraction off each plain code. One that is then negative is missing."""
    is_plain = model.is_categorical
    is_plain[[column for column in given.categories if column < len(is_plain)]] = False
    cells: Any = np.s_[:, is_plain] if isinstance(block, DenseBlock) else is_plain[block.indices]
    codes = block.values[cells]
    if not ((codes < 0) | (codes > np.floor(codes))).any():
        return block
    block = replace(block, values=block.values.copy())
    block.values[cells] = np.where(codes <= -1, np.nan, np.abs(np.trunc(codes)))
    return block.without_nan() if isinstance(block, SparseBlock) else block


def _without(block: Block, is_missing: Bools) -> Block:
    if not is_missing.any():
        return block
    block = replace(block, values=np.where(is_missing, np.float32(np.nan), block.values))
    return block.without_nan() if isinstance(block, SparseBlock) else block


def _equal_to(marker: float, block: Block, given: Schema, model: Schema) -> Bools:
    with np.errstate(over="ignore"):
        equal: Bools = block.values == np.float32(marker)
    # The code of a named category is our number, not a value of the user's.
    coded = [at for at, names in model.categories.items() if 0 <= marker < len(names)]
    if coded := [*coded, *given.categories]:
        equal &= ~np.isin(_columns_of(block), coded)
    return equal


def _columns_of(block: Block) -> Array:
    """Return the column of each of `block.values`, in a shape that broadcasts to theirs."""
    return np.arange(block.n_columns) if isinstance(block, DenseBlock) else block.indices


def _zero_filled(block: SparseBlock, zero_edges: tuple[int, ...]) -> ZeroFilledBlock:
    if len(block.gaps):
        block = _with_entries(block, block.gaps[:, 0], block.gaps[:, 1], np.nan)
    parts = block.indptr, block.indices, block.values
    return ZeroFilledBlock(*parts, block.n_columns, zero_edges=zero_edges)


def _with_entries(block: SparseBlock, rows: Array, columns: Array, value: float) -> SparseBlock:
    """Store `value` in these absent cells, which are in order."""
    cells = block.entry_rows() * block.n_columns + block.indices
    places = np.searchsorted(cells, rows.astype(np.int64) * block.n_columns + columns)
    return SparseBlock(
        block.indptr + offsets_of(np.bincount(rows, minlength=block.n_rows)),
        np.insert(block.indices, places, columns),
        np.insert(block.values, places, value),
        block.n_columns,
    )
