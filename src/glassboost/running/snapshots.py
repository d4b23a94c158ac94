"""Copies of a model and its rows as they were when its training ended."""

import copy
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from glassboost.foundation.errors import GlassboostError


@dataclass(eq=False)
class Table:
    """features : an X, or a library's matrix, whose values cannot change

    fields : what a `DMatrix` takes beside them, such as `label`, `weight` and `group`
    """

    features: Any
    fields: dict[str, Any] = field(default_factory=dict)


@dataclass
class Snapshot:
    """model, config : as `open_model` takes them

    conventions : the fields of the adapter's `Conventions` that `model` does not hold
    names : the columns' names, if only a pipeline knows them
    """

    model: Any
    train: Table
    evals: dict[str, Table]
    config: str | None = None
    conventions: dict[str, Any] = field(default_factory=dict)
    names: list[str] | None = None
    has_custom_objective: bool = False


def table_of(features: Any, **fields: Any) -> Table:
    given = {name: _copied(value) for name, value in fields.items() if value is not None}
    return Table(copy_of(features), given)


def tables_of(
    train: Table, fitted_on: tuple[Any, Any], pairs: Any, name: Callable[[int], str], **fields: Any
) -> dict[str, Table]:
    """Copy an estimator's `eval_set`. Each of `fields` is None, or has a value for each pair."""
    tables = {}
    for index, (X, y) in enumerate(pairs or ()):
        own = {key: values[index] for key, values in fields.items() if values is not None}
        is_train = X is fitted_on[0] and y is fitted_on[1] and not own and len(train.fields) == 1
        tables[name(index)] = train if is_train else table_of(X, label=y, **own)
    return tables


# By the id of a table of the script's, our latest copy of it.
_copies: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def copy_of(features: Any) -> Any:
    """Fits on the same unchanged table share one copy."""
    if isinstance(features, str) or hasattr(features, "__fspath__"):
        raise GlassboostError("Its library read the rows from a file. Use `glassboost replay`.")
    earlier = _copies.get(id(features))
    if type(earlier) is type(features) and _are_equal(earlier, features):
        return earlier
    made = _copied(features)
    with suppress(TypeError):  # A list cannot be weakly referenced.
        _copies[id(features)] = made
    return made


def _copied(value: Any) -> Any:
    if isinstance(value, list | tuple) or not hasattr(value, "copy"):
        return copy.deepcopy(value)
    return value.copy()


def _are_equal(one: Any, other: Any) -> bool:
    if hasattr(one, "dtypes") and hasattr(one, "iloc"):
        return one.ndim == 2 and repr([*one.dtypes]) == repr([*other.dtypes]) and one.equals(other)
    if (
        hasattr(one, "__array_interface__")
        and one.dtype == other.dtype
        and one.dtype.kind in "biuf"
    ):
        import numpy as np

        return np.array_equal(one, other, equal_nan=True)
    return False


class RawTables:
    """Copies of the tables behind a library's datasets, each kept for as long as its dataset."""

    def __init__(self) -> None:
        self._by_id: dict[int, Any] = {}

    def remember(self, dataset: Any, make: Callable[[], Any]) -> None:
        """An error is kept too, and raised only if the dataset is trained on."""
        try:
            self._by_id[id(dataset)] = make()
        except Exception as error:
            self._by_id[id(dataset)] = GlassboostError(str(error))
        weakref.finalize(dataset, self._by_id.pop, id(dataset), None)

    def of(self, dataset: Any) -> Any:
        found = self._by_id.get(id(dataset))
        if isinstance(found, GlassboostError):
            raise GlassboostError(str(found))
        return found
