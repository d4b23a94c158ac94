"""Category names and their codes.

Codes break ties between splits, and every container numbers categories its own way. So a named
category's code is its place among the sorted names, and a table's categories are matched to a
model's by name. Where a model has no names for a column, the container's own codes are used, as in
XGBoost.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from glassboost.data.blocks import Block, DenseBlock, SparseBlock, rows_in_chunk
from glassboost.data.limits import MAX_CATEGORIES, check_limit
from glassboost.data.schema import CategoryNames, Schema, require_unicode
from glassboost.foundation.arrays import Floats, Longs
from glassboost.foundation.errors import GlassboostError, listing
from glassboost.foundation.threads import run_row_blocks

INTEGER_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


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

        arrays = {
            column: pa.array(names, integer_type(self.schema, column))
            for column, names in self.schema.categories.items()
        }
        return [(self.schema.name(at), arrays.get(at)) for at in range(self.schema.n_columns)]


def integer_type(schema: Schema, column: int) -> str | None:
    """Return the type that a column's names came in, if it holds them all, or None for text."""
    names: Any = schema.categories.get(column)
    if not names or isinstance(names[0], str):
        return None
    kinds = schema.integer_types.get(column, "int64"), "int64"
    low, high = min(names), max(names)
    fitting = (kind for kind in kinds if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
    return next(fitting, "uint64")


def sorted_codes(declared: Sequence[Any], column: str) -> tuple[CategoryNames, Floats]:
    """Return the sorted names, and the new code of each declared one, followed by NaN.

    Indexing the codes by a container's own, with -1 for missing, gives the canonical column.
    """
    check_limit(len(declared), MAX_CATEGORIES, f"categories in column {column!r}")
    plain = [name if type(name) is str else _plain_name(name, column) for name in declared]
    names = sorted_names(plain, column)
    return names, _codes_among(plain, names)


def sorted_names(names: Iterable[Any], column: str) -> CategoryNames:
    distinct = set(names) - {None}
    check_limit(len(distinct), MAX_CATEGORIES, f"categories in column {column!r}")
    if len(set(map(type, distinct))) > 1:
        raise GlassboostError(f"Column {column!r} mixes text and numbers as category names.")
    ordered = tuple(sorted(distinct))
    if ordered and isinstance(ordered[0], int) and ordered[0] < 0 and ordered[-1] >= 2**63:
        raise GlassboostError(f"The categories of column {column!r} fit no one 64-bit type.")
    require_unicode(ordered, f"In column {column!r}, the category")
    return ordered


def _plain_name(name: Any, column: str) -> str | int | None:
    if name is None or (type(name) is int and -(2**63) <= name < 2**64):
        return name
    if not isinstance(name, Real):
        return str(name)  # Intervals and dates.
    # An integer column with a missing value becomes float in pandas, so whole floats are names too.
    if (isinstance(name, Integral) or float(name).is_integer()) and -(2**63) <= name < 2**64:  # type: ignore[operator]
        return int(name)  # type: ignore[call-overload]
    raise GlassboostError(
        f"Column {column!r} has the category {name!r}. Names must be text or 64-bit integers."
    )


def _codes_among(names: Sequence[Any], known: CategoryNames) -> Floats:
    code_of = {name: code for code, name in enumerate(known)}
    return np.array([code_of.get(name, np.nan) for name in names] + [np.nan], np.float32)


def share_codes(one: Sequence[Any], other: Sequence[Any]) -> bool:
    """Whether one list of names starts with the other, so that no code has two meanings."""
    return one[: len(other)] == other[: len(one)]


def names_in_model_codes(given: Schema, model: Schema) -> Schema:
    """Return `model`, with the names that the table `given` has for its codes where it has none."""
    borrowed = {}
    for column, names in given.categories.items():
        declared, known = given.declared.get(column), model.categories.get(column)
        if known is not None:
            if declared and known != names and _were_cut_short(known, declared):
                borrowed[column] = declared
        elif declared is not None:
            borrowed[column] = declared
        elif names and column not in given.blank:
            raise GlassboostError(
                f"The model has no category names for column {given.name(column)!r}, only codes, "
                "and this column has no one numbering of its own: it is plain text, or its parts "
                "declare different categories. Give it the training data's categories in their "
                "order, as a pandas Categorical or a Polars Enum, or give the codes as numbers."
            )
    return replace(model, categories={**model.categories, **borrowed}) if borrowed else model


def _were_cut_short(known: Sequence[Any], declared: Sequence[Any]) -> bool:
    """Whether `known` is `declared` after each name's length was counted in characters, not bytes.

    Some writers of model files do that. What is left may be valid text, so a file cannot show it.
    """
    if len(known) != len(declared) or {type(known[0]), type(declared[0])} != {str}:
        return False
    if (text := "".join(declared)).isascii():
        return False
    data, spans = text.encode(), pairwise(accumulate(map(len, declared), initial=0))
    return all(name.encode() == data[a:b] for name, (a, b) in zip(known, spans, strict=True))


def columns_to_recode(given: Schema, target: Schema) -> list[int]:
    shared = given.categories.keys() & target.categories.keys()
    return sorted(at for at in shared if given.categories[at] != target.categories[at])


def recode(block: Block, given: Schema, target: Schema, unseen_is_missing: bool = False) -> Block:
    """Return `block` as `target` codes it, and as wide if it is sparse. `block` is not changed.

    A category that occurs but that `target` lacks is an error, unless `unseen_is_missing`.
    """
    columns = columns_to_recode(given, target)
    if not columns and isinstance(block, DenseBlock):
        return block
    values = block.values.copy() if columns else block.values
    for column in columns:
        cells: Any = np.s_[:, column] if isinstance(block, DenseBlock) else block.indices == column
        old = np.nan_to_num(values[cells], nan=-1).astype(np.int64)
        new = _codes_among(given.categories[column], target.categories[column])[old]
        unseen = np.unique(old[np.isnan(new) & (old >= 0)])
        if len(unseen) and not unseen_is_missing:
            names = [given.categories[column][code] for code in unseen]
            raise _unseen_error(given.name(column), names, target.categories[column])
        values[cells] = new
    if isinstance(block, DenseBlock):
        return DenseBlock(values)
    wide = replace(block, values=values, n_columns=max(block.n_columns, target.n_columns))
    return wide.without_nan() if columns else wide


def _unseen_error(column: str, unseen: Sequence[Any], known: CategoryNames) -> GlassboostError:
    if known and type(unseen[0]) is not type(known[0]):
        now, was = ("text", "integers") if isinstance(unseen[0], str) else ("integers", "text")
        return GlassboostError(
            f"The categories of column {column!r} are {now}, such as {unseen[0]!r}, but were {was} "
            f"in the training data, such as {known[0]!r}. Their index type must match between the "
            "training and test set."
        )
    return GlassboostError(
        f"Found a category not in the training data, in column {column!r}: {listing(unseen)}. To "
        "score such rows, make those cells missing (NaN or null), as pandas' "
        "`.cat.set_categories(known)` does. The model's `get_categories().to_arrow()` lists the "
        "known ones."
    )


def with_categories_of(given: Schema, target: Schema) -> Schema:
    """Return the schema of a block after `recode`."""
    adopted = {at: target.categories[at] for at in columns_to_recode(given, target)}
    shared = given.categories.keys() & target.categories.keys()
    return replace(
        given,
        categories={**given.categories, **adopted},
        declared={
            **given.declared,
            **{at: target.declared[at] for at in shared & {*target.declared}},
        },
    )


def united_categories(earlier: Schema, batch: Schema) -> Schema:
    """Return `earlier`, with the category names of `batch` too."""
    categories, declared = dict(earlier.categories), dict(earlier.declared)
    integer_types = dict(earlier.integer_types)
    for column, names in batch.categories.items():
        if not earlier.types or earlier.types[column] != "c":
            continue
        known = categories.get(column, ())
        if names != known or not known:
            categories[column] = sorted_names((*known, *names), earlier.name(column))
        if not names:
            continue
        old, new = declared.pop(column, None), batch.declared.get(column)
        old = old if known else ()
        if old is not None and new is not None and share_codes(old, new):
            declared[column] = max(old, new, key=len)
        if kind := batch.integer_types.get(column):
            integer_types[column] = np.promote_types(kind, integer_types.get(column, kind)).name
    integer_types = {at: kind for at, kind in integer_types.items() if kind in INTEGER_TYPES}
    return replace(earlier, categories=categories, declared=declared, integer_types=integer_types)


def count_codes(block: Block, schema: Schema, first_row: int = 0, n_threads: int = 1) -> Longs:
    """Return each categorical column's largest code plus one, and refuse invalid codes."""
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
    columns, values = np.flatnonzero(is_categorical), block.values
    step = rows_in_chunk(len(columns))

    def largest_codes(first: int, stop: int) -> Floats:
        largest = np.full(len(columns), -1, np.float32)
        for start in range(first, stop, step):
            codes = values[start : min(start + step, stop)].T[columns]
            if _first_bad_code(codes) is not None:
                return largest * np.nan
            largest = np.fmax(largest, np.fmax.reduce(codes, axis=1))
        return largest

    largest = np.max(run_row_blocks(largest_codes, block.n_rows, n_threads, 4 * step), axis=0)
    for column in columns.tolist() if np.isnan(largest).any() else ():
        if (entry := _first_bad_code(values[:, column])) is not None:
            raise _bad_code(values[entry, column], first_row + entry, schema.name(column))
    counts[columns] = largest + 1
    return counts


def _first_bad_code(codes: Floats) -> int | None:
    bad = (codes < 0) | (codes >= MAX_CATEGORIES) | (codes > np.floor(codes))
    return int(bad.argmax()) if bad.any() else None


def _bad_code(value: float, row: int, column: str) -> GlassboostError:
    return GlassboostError(
        f"Row {row}, column {column!r} holds {value!s}, which is not a category code. "
        f"Codes are whole numbers from 0 to {MAX_CATEGORIES - 1:,}."
    )
