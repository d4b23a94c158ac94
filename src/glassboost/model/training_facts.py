"""What a model remembers of its training data.

The facts are one model attribute, so they survive saving, slicing and a trip through XGBoost:

    {"version":2,"base_margin":false,"markers":["-999.0"],"complete":[[0,3]],"zero_free":false,
     "container":"dense"}

Version 1 has no `markers` and no `container`. Only a converted model has `zero_width`,
`unknown_is_missing` and `categories_by_value`.
"""

import json
import math
from typing import Any, NamedTuple

from glassboost.data.schema import MissingRules
from glassboost.foundation.errors import GlassboostError

ATTRIBUTE = "glassboost"
_VERSION = 2
_OPTIONAL = ("zero_width", "unknown_is_missing", "categories_by_value")
_MAX_MARKERS = 64  # Each costs a pass over the data to score.


class TrainingFacts(NamedTuple):
    """All are of the training data.

    base_margin : None where that is not known
    markers : the values that were given as `missing`
    complete : start, stop, start, ... of the runs of columns that had no missing value
    zero_free : values were missing and none was 0, as in a typical sparse matrix
    container : "dense", "sparse", or None where that is not known
    zero_width, unknown_is_missing, categories_by_value : see `MissingRules`
    """

    base_margin: bool | None
    markers: tuple[float, ...] = ()
    complete: tuple[int, ...] = ()
    zero_free: bool = False
    container: str | None = None
    zero_width: float = 0.0
    unknown_is_missing: bool = False
    categories_by_value: bool = False

    @property
    def rules(self) -> MissingRules:
        if 0 in self.markers:  # Absent, 0 and missing are all one.
            return MissingRules(self.markers, unknown_is_missing=self.unknown_is_missing)
        zero_is_absent = self.container == "sparse" and self.zero_free
        # A sparse matrix that stores zeros keeps them distinct from absent entries.
        fills = zero_is_absent or self.container == "dense"
        edges = self.complete if fills else ()
        of_categories = self.unknown_is_missing, self.categories_by_value
        return MissingRules(self.markers, edges, zero_is_absent, self.zero_width, *of_categories)

    def to_attribute(self) -> str:
        if len(self.markers) > _MAX_MARKERS:
            raise GlassboostError(f"A model keeps at most {_MAX_MARKERS} values of `missing`.")
        stored = (
            {"version": _VERSION, **self._asdict()}
            | {
                "markers": [repr(marker) for marker in self.markers],  # JSON has no infinity.
                "complete": [*zip(self.complete[::2], self.complete[1::2], strict=True)],
            }
        )
        stored = {key: value for key, value in stored.items() if value or key not in _OPTIONAL}
        return json.dumps(stored, separators=(",", ":"))


def read_facts(attributes: dict[str, str], n_columns: int) -> TrainingFacts | None:
    """Return None for a model that another library trained."""
    text = attributes.get(ATTRIBUTE, "")
    if not text.lstrip().startswith("{"):
        return None
    try:
        return _checked(json.loads(text), n_columns)
    except KeyError as error:
        fault = f"it lacks {error}"
    except (TypeError, ValueError, RecursionError) as error:
        fault = str(error)
    raise GlassboostError(f"its attribute {ATTRIBUTE!r} cannot be read: {fault}")


def facts_version(attributes: dict[str, str]) -> int:
    """Return the version of facts that `read_facts` has accepted, or 0 if there are none."""
    text = attributes.get(ATTRIBUTE, "")
    return int(json.loads(text)["version"]) if text.lstrip().startswith("{") else 0


def _checked(stored: dict[str, Any], n_columns: int) -> TrainingFacts:
    if stored["version"] not in (1, _VERSION):
        raise ValueError("its version is unknown, so upgrade glassboost")
    edges = tuple(edge for start, stop in stored["complete"] for edge in (start, stop))
    are_columns = all(type(edge) is int and 0 <= edge <= n_columns for edge in edges)
    if not are_columns or list(edges) != sorted(edges):
        raise ValueError(f"`complete` must hold ascending ranges within {n_columns} columns")
    base_margin, zero_free = stored["base_margin"], stored["zero_free"]
    if not isinstance(base_margin, bool | None) or not isinstance(zero_free, bool):
        raise ValueError("`base_margin` and `zero_free` must be true or false")
    if stored["version"] == 1:  # Only a table with no missing value is known to have been dense.
        container = "dense" if edges == (0, n_columns) else None
        return TrainingFacts(base_margin, (), edges, zero_free, container)
    texts = stored["markers"]
    if not isinstance(texts, list) or len(texts) > _MAX_MARKERS or {*map(type, texts)} - {str}:
        raise ValueError(f"`markers` must be a list of at most {_MAX_MARKERS} numbers as text")
    if any(map(math.isnan, markers := tuple(map(float, texts)))):
        raise ValueError("`markers` must not hold NaN")
    if stored["container"] not in ("dense", "sparse", None):
        raise ValueError("`container` must be 'dense', 'sparse' or null")
    width, is_lenient = stored.get("zero_width", 0.0), stored.get("unknown_is_missing", False)
    if not (isinstance(width, float) and 0 <= width < 1 and isinstance(is_lenient, bool)):
        raise ValueError("`zero_width` must be from 0 to 1, and `unknown_is_missing` true or false")
    if not isinstance(by_value := stored.get("categories_by_value", False), bool):
        raise ValueError("`categories_by_value` must be true or false")
    return TrainingFacts(
        base_margin, markers, edges, zero_free, stored["container"], width, is_lenient, by_value
    )
