"""What every answer can do: read as text, become plain JSON values, and show in a notebook."""

import dataclasses
import html
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from glassboost.replaying.sources.vocabulary import Wording


class Result:
    """The base of a dataclass that defines `__str__`.

    A field whose name starts with "_" stays out of `to_dict()`.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return the result as values that strict JSON can hold."""
        return _fields_of(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'


@dataclasses.dataclass(frozen=True, repr=False)
class WordedResult(Result):
    """Its text is in the names of the library that trained the model. Its fields keep ours."""

    _wording: Wording = dataclasses.field(default_factory=Wording, compare=False, kw_only=True)


def plain(value: Any) -> Any:
    """Return `value` as JSON values. NaN and the infinities become None."""
    if isinstance(value, Result):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return _fields_of(value)
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _fields_of(instance: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(instance))
    return {name: plain(getattr(instance, name)) for name in names if not name.startswith("_")}
