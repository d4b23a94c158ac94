"""Match categories by their values, for converted models whose library does that.

A number in a categorical column is then a category's name and not its code, the number 7 and the
text "7" are one category, and a category that the model does not know is missing.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from glassboost.data.blocks import Block, DenseBlock
from glassboost.data.limits import MAX_CATEGORIES
from glassboost.data.schema import CategoryNames, Schema
from glassboost.foundation.arrays import Floats
from glassboost.foundation.city_hash import city_hash

# A model that has this category gives it to the empty cells of that column.
EMPTY_CELL = "<None>"


def text_of(value: Any) -> str:
    """Return a category as text. A fraction is rounded to float32, as it is in a matrix."""
    if isinstance(value, Integral | np.bool_):
        return str(int(value))
    if isinstance(value, Real):
        return str(int(float(value))) if float(value).is_integer() else str(np.float32(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def hash_of(value: Any) -> int:
    return city_hash(text_of(value).encode()) & 0xFFFFFFFF


def hashed_name(hashed: int) -> str:
    """Return the name of a category of which a model holds only the `hash_of`."""
    return f"#{hashed:08x}"


def recode_by_value(block: Block, given: Schema, model: Schema) -> Block:
    """Return `block` as `model` codes it, and as wide if it is sparse. `block` is not changed."""
    columns = columns_to_look_up(given, model)
    values = block.values.copy() if columns else block.values
    for column in columns:
        cells: Any = np.s_[:, column] if isinstance(block, DenseBlock) else block.indices == column
        values[cells] = _codes(
            values[cells], given.categories.get(column), model.categories.get(column, ())
        )
    if isinstance(block, DenseBlock):
        return DenseBlock(values) if columns else block
    return replace(block, values=values, n_columns=max(block.n_columns, model.n_columns))


def columns_to_look_up(given: Schema, model: Schema) -> list[int]:
    return [
        column
        for column in np.flatnonzero(model.is_categorical[: given.n_columns]).tolist()
        if given.categories.get(column) != model.categories.get(column, ())
        or EMPTY_CELL in model.categories.get(column, ())
    ]


def _codes(cells: Floats, given: CategoryNames | None, known: CategoryNames) -> Floats:
    """given : the names that `cells` are the codes of, or None if they are the values"""
    code_of = _finder(known)
    if given is None:
        distinct, places = np.unique(cells, return_inverse=True)
        found = [code_of(value if value == value else EMPTY_CELL) for value in distinct.tolist()]
    else:
        places = np.nan_to_num(cells, nan=-1).astype(np.int64)
        found = [code_of(name) for name in (*given, EMPTY_CELL)]
    return np.array(found, np.float32)[places]


@lru_cache(maxsize=256)
def _finder(known: CategoryNames) -> Callable[[Any], float]:
    """Return a function from a value to its code, or to NaN. Without names, a value is its code."""
    # A numeric column holds a large integer only as the nearest float32.
    codes = {text_of(np.float32(name)): at for at, name in enumerate(known) if type(name) is int}
    codes |= {str(name): at for at, name in enumerate(known)}
    has_hashes = any(name.startswith("#") for name in codes)

    def code_of(value: Any) -> float:
        text = text_of(value)
        if not known:
            return int(text) if text.isdecimal() and int(text) < MAX_CATEGORIES else np.nan
        if has_hashes and text not in codes:
            text = hashed_name(hash_of(text))
        return codes.get(text, np.nan)

    return code_of
