"""XGBoost's getters and setters for a matrix's labels, weights, groups and feature names."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import IntEnum
from types import MappingProxyType
from typing import Any

import numpy as np

from glassboost.data import meta_input
from glassboost.data.categories import Categories
from glassboost.data.meta import Meta
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Floats, on_host
from glassboost.foundation.errors import GlassboostError


class DataSplitMode(IntEnum):
    """What each worker holds a share of."""

    ROW = 0
    COL = 1


class MatrixInfo(ABC):
    """Setters validate and copy what they get, and change nothing if they fail. Getters copy."""

    schema: Schema
    _split_mode = DataSplitMode.ROW
    # Fields that do not fit the rows so far. Until they do, the matrix cannot be used.
    _waiting: Mapping[str, Floats] = MappingProxyType({})

    @property
    def meta(self) -> Meta:
        if self._waiting:  # This raises the error that says what does not fit.
            meta_input.updated(self._fitted_meta, self.num_col(), self._waiting)
        return self._fitted_meta

    @meta.setter
    def meta(self, meta: Meta) -> None:
        vars(self)["meta"] = meta  # Pickles hold it under this name.

    @property
    def _fitted_meta(self) -> Meta:
        meta: Meta = vars(self)["meta"]
        return meta

    @abstractmethod
    def _check_codes(self, schema: Schema) -> None:
        """Refuse `schema` if a column that it calls categorical holds anything but codes."""

    def num_row(self) -> int:
        return self._fitted_meta.n_rows

    def num_col(self) -> int:
        return self.schema.n_columns

    def data_split_mode(self) -> DataSplitMode:
        return self._split_mode

    @property
    def missing(self) -> float:
        """The value that was given to count as missing, or else NaN."""
        return np.nan if self.schema.marker is None else self.schema.marker

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.num_row():,} rows, {self.num_col():,} columns>"

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Any = None,
        feature_weights: Any = None,
    ) -> None:
        """Set each field that is not None."""
        info = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "group": group,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
            "feature_weights": feature_weights,
        }
        schema = self.schema if feature_names is None else self.schema.with_names(feature_names)
        if feature_types is not None:
            schema = schema.with_types(feature_types)
            self._check_codes(schema)
        given = {**self._waiting, **{name: data for name, data in info.items() if data is not None}}
        waiting = meta_input.fields_that_wait(self._fitted_meta, given)
        fitting = {name: data for name, data in given.items() if name not in waiting}
        self.meta = meta_input.updated(self._fitted_meta, schema.n_columns, fitting)
        self.schema, self._waiting = schema, waiting

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        """Set one weight a row, or one a group. The groups may be set afterwards."""
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        """Set the margin that each row starts from, in place of the model's intercept."""
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        """Set the number of rows of each query, in row order."""
        self.set_info(group=group)

    def set_float_info(self, field: str, data: Any) -> None:
        self.set_info(**{_known(field, meta_input.FLOAT_FIELDS): data})

    set_float_info_npy2d = set_float_info

    def set_uint_info(self, field: str, data: Any) -> None:
        if _known(field, ("group", "group_ptr", "qid")) == "group_ptr":
            field, data = "group", np.diff(np.asarray(on_host(data), np.int64))
        self.set_info(**{field: data})

    def get_label(self) -> Floats:
        """Return (rows,), or (rows, label columns) if there are several."""
        return self.get_float_info("label")

    def get_weight(self) -> Floats:
        return self.get_float_info("weight")

    def get_base_margin(self) -> Floats:
        return self.get_float_info("base_margin")

    def get_group(self) -> Array:
        return np.diff(self.get_uint_info("group_ptr"))

    def get_float_info(self, field: str) -> Floats:
        """Return a field, or an empty array if it is not set."""
        _known(field, meta_input.FLOAT_FIELDS)
        values = self._waiting.get(field, getattr(self._fitted_meta, field))
        if values is None:
            return np.empty(0, np.float32)
        return values.flatten() if values.shape[1:] == (1,) else values.copy()

    def get_uint_info(self, field: str) -> Array:
        _known(field, ("group_ptr",))
        group_ptr = self._fitted_meta.group_ptr
        return np.empty(0, np.uint32) if group_ptr is None else group_ptr.astype(np.uint32)

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return the category names. Their `to_arrow()` works with or without the flag."""
        return Categories(self.schema)

    @property
    def feature_names(self) -> list[str] | None:
        return list(self.schema.names) if self.schema.names else None

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self.schema = self.schema.with_names(names)

    @property
    def feature_types(self) -> list[str] | None:
        return list(self.schema.types) if self.schema.types else None

    @feature_types.setter
    def feature_types(self, types: Any) -> None:
        schema = self.schema.with_types(types)
        self._check_codes(schema)
        self.schema = schema


def _known(field: str, fields: Sequence[str]) -> str:
    if field not in fields:
        raise GlassboostError(f"Unknown field {field!r}: choose from {', '.join(fields)}.")
    return field
