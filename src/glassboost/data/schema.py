"""What a table's columns are called and what they hold. A model keeps its training schema."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Array, Bools, Longs
from glassboost.foundation.errors import GlassboostError, WrongTypeError, listing

CategoryNames = tuple[str, ...] | tuple[int, ...]

FEATURE_TYPES = ("float", "int", "i", "q", "c")

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class MissingRules(NamedTuple):
    """What "missing" meant in a model's training, and so means in every table that it reads.

    markers : the values that are missing, as NaN is
    zero_edges : start, stop, start, ... of the runs of columns in which an absent entry is 0
    zero_is_absent : in all other columns a 0 is missing, as an absent entry is
    zero_width : with `zero_is_absent`, a value of at most this magnitude counts as 0
    unknown_is_missing : so are a negative code, and a category whose name the model lacks
    categories_by_value : categories are matched as `category_values` says
    """

    markers: tuple[float, ...] = ()
    zero_edges: tuple[int, ...] = ()
    zero_is_absent: bool = False
    zero_width: float = 0.0
    unknown_is_missing: bool = False
    categories_by_value: bool = False


def lie_in_runs(columns: Array, edges: Sequence[int]) -> Bools:
    """`edges` ascend, and are the start and the stop of each run in turn."""
    return np.searchsorted(edges, columns, "right") % 2 == 1


@dataclass(frozen=True)
class Schema:
    """`types` uses XGBoost's words: "float", "int", "i" (bool), "q" and "c" (categorical).

    `categories` maps a column to its names in code order. A column of plain codes has none.

    `integer_types` has the NumPy type of the names that are integers, since XGBoost insists on it.
    `missing` holds a model's rules. A table has them only once they have been applied to it.

    The other fields describe a table, and are no part of a model:

    open_ended : it is sparse, so it may stop short of its last, empty columns
    blank : the columns of a frame that hold no value, so that their type means nothing
    declared : a column's names in the order of its container's own codes. Plain text has none
    marker : the value that was given as `missing`, unless that is NaN
    """

    n_columns: int
    names: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None
    categories: Mapping[int, CategoryNames] = field(default_factory=dict)
    open_ended: bool = field(default=False, compare=False, repr=False)
    blank: frozenset[int] = field(default=frozenset(), compare=False, repr=False)
    integer_types: Mapping[int, str] = field(default_factory=dict, compare=False, repr=False)
    declared: Mapping[int, CategoryNames] = field(default_factory=dict, compare=False, repr=False)
    marker: float | None = field(default=None, compare=False, repr=False)
    missing: MissingRules = field(default=MissingRules(), compare=False, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An estimator's pickle may hold a schema that has fewer fields, in its `feature_types`.
        vars(self).update(vars(Schema(0)) | state)

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"f{column}"

    @property
    def is_categorical(self) -> Bools:
        if not self.types or "c" not in self.types:
            return np.zeros(self.n_columns, bool)
        return np.array(self.types) == "c"

    def with_names(self, names: Any) -> "Schema":
        """Validate a user's feature names. None removes them."""
        if names is None:
            return replace(self, names=None)
        names = self._one_a_column(names, "feature_names")
        require_unicode(names, "The feature name")
        if len(set(names)) < len(names):
            repeated = [name for name, count in Counter(names).items() if count > 1]
            raise GlassboostError(
                f"Feature names must be unique. Duplicates found: [{listing(repeated)}]."
            )
        return replace(self, names=names or None)

    def with_types(self, types: Any) -> "Schema":
        """Validate a user's feature types. One word stands for all columns; None removes them."""
        if types is None:
            return replace(self, types=None, categories={})
        if isinstance(types, str):
            types = [types] * self.n_columns
        types = self._one_a_column(types, "feature_types")
        if unknown := sorted(set(types) - set(FEATURE_TYPES)):
            raise GlassboostError(
                f"Unknown feature type {unknown[0]!r}: feature_types takes {FEATURE_TYPES}."
            )
        kept = {column: names for column, names in self.categories.items() if types[column] == "c"}
        return replace(self, types=types or None, categories=kept)

    def take_columns(self, columns: Longs) -> "Schema":
        place = {column: at for at, column in enumerate(columns.tolist())}

        def moved(by_column: Mapping[int, Any]) -> dict[int, Any]:
            return {at: by_column[column] for column, at in place.items() if column in by_column}

        return Schema(
            len(place),
            self.names and (tuple(self.names[column] for column in place) or None),
            self.types and (tuple(self.types[column] for column in place) or None),
            moved(self.categories),
            self.open_ended,
            frozenset(place[column] for column in self.blank if column in place),
            moved(self.integer_types),
            moved(self.declared),
            self.marker,
        )

    def _one_a_column(self, words: Any, argument: str) -> tuple[str, ...]:
        if isinstance(words, str) or not isinstance(words, Iterable):
            raise WrongTypeError(f"{argument} must be a list of strings, not {words!r}.")
        words = tuple(words)
        for word in words:
            if not isinstance(word, str):
                raise GlassboostError(f"{argument} must hold strings, but holds {word!r}.")
        if len(words) != self.n_columns:
            raise GlassboostError(
                f"{argument} has {len(words)} entries, but the data has {self.n_columns} columns."
            )
        return tuple(map(str, words))


def check_features(trained: Schema, given: Schema, names: bool = True) -> None:
    """Refuse a table whose columns are not those of the training data.

    The count always matters. Names, order and kinds matter if `names`.
    """
    if (
        names
        and trained.names
        and given.names
        and trained.names != given.names
        and spelled_as(trained.names, given.names) != given.names
    ):
        raise GlassboostError(f"feature_names mismatch: {_difference(trained.names, given.names)}")
    narrower = given.open_ended and given.n_columns < trained.n_columns
    if given.n_columns != trained.n_columns and not narrower:
        raise GlassboostError(
            f"Feature shape mismatch: the training data had {trained.n_columns} columns, "
            f"but this data has {given.n_columns}."
        )
    if not names:
        return
    if trained.names and not given.names:
        raise GlassboostError(
            f"The data did not contain feature names, but the training data had "
            f"{listing(trained.names)}. Pass feature_names, or validate_features=False."
        )
    _check_kinds(trained, given)


def spelled_as(trained: Sequence[str], given: Sequence[str] | None) -> tuple[str, ...]:
    """Return a model's names as a table spells them. Some libraries write "_" for each space."""
    shared = {*trained} & {*(given or ())}
    spaced = {name.replace(" ", "_"): name for name in given or () if name not in shared}
    return tuple(name if name in shared else spaced.get(name, name) for name in trained)


def _check_kinds(trained: Schema, given: Schema) -> None:
    # Plain codes look like numbers, so only a column with category names can be told apart.
    for column in sorted({*trained.categories, *given.categories} - given.blank):
        if not given.types or column >= given.n_columns:
            continue
        if trained.missing.unknown_is_missing and column in trained.categories:
            continue  # Such a model takes the names or their codes, and may split them as numbers.
        was_categorical = trained.types is not None and trained.types[column] == "c"
        if was_categorical and trained.missing.categories_by_value:
            continue
        if was_categorical != (given.types[column] == "c"):
            was, now = ("categorical", "numeric") if was_categorical else ("numeric", "categorical")
            raise GlassboostError(
                f"The data type doesn't match: column {given.name(column)!r} was {was} in the "
                f"training data, but is {now} here."
            )


def _difference(trained: Sequence[str], given: Sequence[str]) -> str:
    known, present = set(trained), set(given)
    faults = []
    if lacking := [name for name in trained if name not in present]:
        faults.append(f"the data lacks {listing(lacking)}")
    if extra := [name for name in given if name not in known]:
        faults.append(f"the training data did not have {listing(extra)}")
    if faults:
        return ", and ".join(faults) + "."
    at = next(at for at, (old, new) in enumerate(zip(trained, given, strict=False)) if old != new)
    return (
        f"the columns are in another order. Column {at} is {given[at]!r}, but was {trained[at]!r} "
        f"in the training data, whose order was {listing(trained)}."
    )


def require_unicode(names: Sequence[Any], what: str) -> None:
    """Refuse lone surrogates, which a failed decoding leaves and no model file can store."""
    for name in names:
        if isinstance(name, str) and not name.isascii() and _SURROGATE.search(name):
            raise GlassboostError(
                f"{what} {name!r} is not valid text. Read its file with the right encoding."
            )
