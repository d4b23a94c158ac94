"""A user's X, as a table on which the converted model decides as LightGBM does."""

from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.data.schema import spelled_as
from glassboost.foundation.errors import NotConvertibleError
from glassboost.replaying.sources.lightgbm import conversion, parameters, trees
from glassboost.replaying.sources.lightgbm.saved import SavedModel
from glassboost.replaying.sources.rounding import Thresholds, kept_in_leaves


def in_their_leaves(saved: SavedModel, table: Any) -> Any:
    """Replace the values that float32 would send to another leaf."""
    if isinstance(table, np.ndarray) and table.dtype != np.float64:
        return table  # LightGBM reads such an array as float32 too.
    if (places := _places(saved, table)) is None:
        return table
    try:
        splits = saved.read_trees()
    except NotConvertibleError:
        return table
    is_numeric, thresholds = ~trees.is_categorical(splits), {}
    for column in range(len(places)):
        own = np.unique(splits.threshold[is_numeric & (splits.split_feature == column)])
        if len(own):
            thresholds[column] = Thresholds(own, trees.float32_thresholds(own))
    given = parameters.given_params(saved, {})
    return kept_in_leaves(
        table, places, thresholds, lambda schema: conversion.as_model(saved, given, schema)
    )


def _places(saved: SavedModel, table: Any) -> list[int] | None:
    """Return where the table has each of the model's columns: by name, or else by position."""
    labels = table.column_names if isinstance(table, pa.Table) else getattr(table, "columns", ())
    by_name = {str(name): at for at, name in enumerate(labels)}
    names = spelled_as(saved.feature_names, tuple(by_name) or None)
    if by_name.keys() >= {*names}:
        return [by_name[name] for name in names]
    return list(range(len(names))) if table.shape[1] == len(names) else None
