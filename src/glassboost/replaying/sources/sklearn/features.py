"""A user's X, as a table on which the converted model decides as the estimator does."""

from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.replaying.sources.rounding import Thresholds, kept_in_leaves, with_finite_values
from glassboost.replaying.sources.sklearn import estimators
from glassboost.replaying.sources.sklearn.thresholds import as_float32
from glassboost.replaying.sources.tables import columns_in_model, in_model_kinds


def read_features(estimator: Any, features: Any) -> Any:
    """Replace infinite values, and those that float32 would send to another leaf."""
    schema = estimators.schema_of(estimator)
    table = in_model_kinds(features, schema)
    if isinstance(table, pa.Table):
        places = columns_in_model(table.column_names, schema)
        table = table.select(sorted(places, key=places.__getitem__))
    elif not isinstance(table, np.ndarray) or table.shape[1:] != (schema.n_columns,):
        return table
    used = estimators.used_thresholds(estimator)
    return kept_in_leaves(
        with_finite_values(table),
        list(range(schema.n_columns)),
        {column: Thresholds(own, as_float32(own)) for column, own in used.items()},
        lambda _: estimators.read_model(estimator),
    )
