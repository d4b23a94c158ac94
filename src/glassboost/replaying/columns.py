"""Match the data's columns and categories with the model's."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glassboost.data.categories import names_in_model_codes
from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import Schema, check_features, spelled_as
from glassboost.foundation.errors import GlassboostError
from glassboost.model.ensemble import Model

_MAX_CODE = 2**16


def in_model_order(data: DMatrix, schema: Schema) -> DMatrix:
    """Return the columns that the model's `schema` names, in its order.

    `data` is returned unchanged if it or the model has no column names, if it lacks a column, or
    if it is not a `DMatrix`. The caller checks those cases.
    """
    if not isinstance(data, DMatrix):
        return data
    wanted = spelled_as(schema.names or (), data.schema.names)
    column_of = {name: column for column, name in enumerate(data.schema.names or ())}
    if not wanted or wanted == data.schema.names or not column_of.keys() >= set(wanted):
        return data
    return data.take_columns(np.array([column_of[name] for name in wanted]))


def joint_schema(model: Model, given: Schema) -> Schema:
    """Return the model's schema, with the names, types and categories that only the data has."""
    own = model.schema
    # Types are not compared: older files do not hold them, and the splits show them anyway.
    names_alone = replace(given, types=None, categories={})
    check_features(Schema(own.n_columns, own.names if given.names else None), names_alone)
    padding = ("float",) * (own.n_columns - given.n_columns)
    types = list(own.types or (given.types and given.types + padding) or ["float"] * own.n_columns)
    split_as_categories, split_as_numbers = _split_columns(model)
    for column in split_as_categories:
        types[column] = "c"
    for column in split_as_numbers:
        types[column] = "float" if types[column] == "c" else types[column]
    # A text column has no category codes. Number the names in sorted order; the replay checks it.
    numbered = replace(given, declared={**given.categories, **given.declared})
    by_value = own.missing.categories_by_value
    names = dict((own if by_value else names_in_model_codes(numbered, own)).categories)
    for column, known in () if by_value else given.categories.items():
        if {*map(type, known)} == {int} and {*map(type, names[column])} == {str}:
            names[column] = tuple(range(len(names[column])))  # The data has the names' codes.
    ordered = {column for column in own.categories if own.missing.unknown_is_missing}
    return Schema(
        own.n_columns,
        own.names or (None if padding else given.names),
        tuple(types) if own.types or given.types or split_as_categories else None,
        {at: known for at, known in names.items() if types[at] == "c" or at in ordered},
        integer_types={**given.integer_types, **own.integer_types},
        missing=own.missing,
    )


def with_numbers_as_codes(model: Model) -> Iterator[Model]:
    """Yield a variant of the model in which each integer category is its own code.

    Categories named 0, 2 and 5 normally get the codes 0, 1 and 2. In the variant they get 0, 2 and
    5. Nothing is yielded if no column would change.
    """
    schema = model.schema
    as_codes = {
        column: tuple(range(int(names[-1]) + 1))
        for column, names in schema.categories.items()
        if names and isinstance(names[0], int) and names[0] >= 0
        if len(names) <= int(names[-1]) < _MAX_CODE
    }
    if as_codes:
        yield replace(model, schema=replace(schema, categories={**schema.categories, **as_codes}))


def _split_columns(model: Model) -> tuple[set[int], set[int]]:
    """Return the columns that the model splits as categories, and those it splits as numbers."""
    as_categories, as_numbers = set(), set()
    for tree in model.trees:
        is_numeric = tree.left >= 0
        is_numeric[list(tree.categories)] = False
        as_categories |= set(tree.feature[list(tree.categories)].tolist())
        as_numbers |= set(tree.feature[is_numeric].tolist())
    if both := as_categories & as_numbers:
        raise GlassboostError(
            f"The model splits {model.schema.name(min(both))!r} both as numbers and as categories."
        )
    return as_categories, as_numbers
