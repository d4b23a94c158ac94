"""Category names and their codes.

Codes break ties between splits, and every container numbers categories its own way. So a named
category's code is its place among the sorted names, and tables meet models by name.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from glassboost.arrays import Floats, Longs
from glassboost.data.blocks import Block, DenseBlock, SparseBlock
from glassboost.data.limits import MAX_CATEGORIES, check_limit
from glassboost.data.schema import CategoryNames, Schema, listing, require_unicode
from glassboost.errors import GlassboostError


class Categories:
    """The category names of a matrix or a model, as `get_categories` returns them.

    Given as `feature_types`, it makes a new matrix use the same codes.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def empty(self) -> bool:
        return not self.schema.categories

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Pair each feature's name with an Arrow array of its categories, or with None."""
        import pyarrow as pa

        arrays = {column: pa.array(names) for column, names in self.schema.categories.items()}
        return [(self.schema.name(at), arrays.get(at)) for at in range(self.schema.n_columns)]


def sorted_codes(declared: Sequence[Any], column: str) -> tuple[CategoryNames, Floats]:
    """Return the sorted names, and the new code of each declared one, followed by NaN.

    Indexing the codes by a container's own, with -1 for missing, gives the canonical column.
    """
    check_limit(len(declared), MAX_CATEGORIES, f"categories in column {column!r}")
    plain = [_plain_name(name, column) for name in declared]
    names = sorted_names(plain, column)
    return names, _codes_among(plain, names)


def sorted_names(names: Iterable[Any], column: str) -> CategoryNames:
    distinct = set(names) - {None}
    check_limit(len(distinct), MAX_CATEGORIES, f"categories in column {column!r}")
    if len(set(map(type, distinct))) > 1:
        raise GlassboostError(f"Column {column!r} mixes text and numbers as category names.")
    ordered = tuple(sorted(distinct))
    require_unicode(ordered, f"In column {column!r}, the category")
    return ordered


def _plain_name(name: Any, column: str) -> str | int | None:
    if name is None or type(name) is str:
        return name
    if not isinstance(name, Real):
        return str(name)  # Intervals and dates.
    # An integer column with a gap turns to floats in pandas, so whole floats are names too.
    if (isinstance(name, Integral) or float(name).is_integer()) and -(2**63) <= name < 2**63:  # type: ignore[operator]
        return int(name)  # type: ignore[call-overload]
    raise GlassboostError(
        f"Column {column!r} has the category {name!r}. Names must be text or 64-bit integers."
    )


def _codes_among(names: Sequence[Any], known: CategoryNames) -> Floats:
    code_of = {name: code for code, name in enumerate(known)}
    return np.array([*(code_of.get(name, np.nan) for name in names), np.nan], np.float32)


def columns_to_recode(given: Schema, target: Schema) -> list[int]:
    shared = given.categories.keys() & target.categories.keys()
    return sorted(at for at in shared if given.categories[at] != target.categories[at])


def recode(block: Block, given: Schema, target: Schema, unseen_is_missing: bool = False) -> Block:
    """Return `block` as `target` codes it, and as wide if it is sparse. `block` is not changed.

    A category that occurs but that `target` lacks is an error, unless `unseen_is_missing`.
    """
    columns = columns_to_recode(given, target)
    values = block.values.copy() if columns else block.values
    for column in columns:
        cells: Any = np.s_[:, column] if isinstance(block, DenseBlock) else block.indices == column
        old = np.nan_to_num(values[cells], nan=-1).astype(np.int64)
        new = _codes_among(given.categories[column], target.categories[column])[old]
        unseen = np.unique(old[np.isnan(new) & (old >= 0)])
        if len(unseen) and not unseen_is_missing:
            names = [given.categories[column][code] for code in unseen]
            raise GlassboostError(
                f"Column {given.name(column)!r} holds a category that is not in the training "
                f"data: {listing(names)}."
            )
        values[cells] = new
    if isinstance(block, DenseBlock):
        return DenseBlock(values) if columns else block
    wide = replace(block, values=values, n_columns=max(block.n_columns, target.n_columns))
    return wide.take_entries(~np.isnan(values)) if columns else wide


def with_categories_of(given: Schema, target: Schema) -> Schema:
    """Return the schema of a block after `recode`."""
    adopted = {at: target.categories[at] for at in columns_to_recode(given, target)}
    return replace(given, categories={**given.categories, **adopted})


def count_codes(block: Block, schema: Schema, first_row: int = 0) -> Longs:
    """Return each categorical column's largest code plus one, and refuse what is no code."""
    counts = np.zeros(block.n_columns, np.int64)
    is_categorical = schema.is_categorical
    if not is_categorical.any():
        return counts
    if isinstance(block, SparseBlock):
        block = block.take_entries(is_categorical[block.indices])
        if (entry := _first_bad_code(block.values)) is not None:
            row, name = first_row + block.row_of(entry), schema.name(block.indices[entry])
            raise _bad_code(block.values[entry], row, name)
        np.maximum.at(counts, block.indices, block.values.astype(np.int64) + 1)
        return counts
    for column in np.flatnonzero(is_categorical).tolist():
        codes = block.values[:, column].copy()
        if (entry := _first_bad_code(codes)) is not None:
            raise _bad_code(codes[entry], first_row + entry, schema.name(column))
        counts[column] = np.fmax.reduce(codes, initial=-1) + 1
    return counts


def _first_bad_code(codes: Floats) -> int | None:
    bad = (codes < 0) | (codes >= MAX_CATEGORIES) | (codes > np.floor(codes))
    return int(bad.argmax()) if bad.any() else None


def _bad_code(value: float, row: int, column: str) -> GlassboostError:
    return GlassboostError(
        f"Row {row}, column {column!r} holds {value!s}, which is no category code. "
        f"Codes are whole numbers from 0 to {MAX_CATEGORIES - 1:,}."
    )
