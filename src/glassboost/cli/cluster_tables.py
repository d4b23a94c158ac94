"""Parquet files that Dask's workers read. Their columns mean what they do in a local file."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api import types

from glassboost.cli.task import settle_task
from glassboost.data.files.categories import UNSEEN_CODE
from glassboost.data.files.column_types import ColumnType
from glassboost.data.files.counted_cells import CountedCells
from glassboost.data.files.layout import Layout
from glassboost.data.files.parquet import index_names
from glassboost.data.files.parsed_file import ParsedFile
from glassboost.data.files.reading import Roles
from glassboost.data.files.source import index_note, is_row_index, listed
from glassboost.data.schema import CategoryNames, Schema
from glassboost.foundation.arrays import Array, Ints
from glassboost.foundation.errors import GlassboostError, did_you_mean

# The objective is inferred from this many of each partition's lowest labels, and highest.
_MOST_LABELS = 2048
_NO_LABEL = "A label is missing. Fill it in, or leave such rows out with --skip-unlabelled."

# A column's distinct cells, and the code of each.
_Codes = tuple[list[Any], Ints]


class ClusterTable:
    """Parquet files as a Dask `frame`, which has all of their columns and pandas' index."""

    def __init__(self, path: str, roles: Roles, skip_unlabelled: bool) -> None:
        self.path, self._roles = path, roles
        self._counts: dict[str, pd.Series] = {}
        where = path if "://" in path else str(Path(path).absolute())
        try:
            self.frame = dd.read_parquet(where, index=False)
            self._index_names = index_names(_stored_schema(where))
        except (OSError, ValueError, ImportError) as error:
            raise GlassboostError(
                f"--scheduler needs Parquet, and cannot read {path}: {error}"
            ) from None
        if len(self._index_names) > 1:
            # Dask fails to read part of a MultiIndex, so this step makes it read every column.
            self.frame = self.frame.map_partitions(pd.DataFrame.copy, deep=False)
        if not roles.labels:
            raise GlassboostError(
                f"Name the column to predict with --label. {path} has {listed([*self.frame])}."
            )
        self._special = [*roles.labels, *filter(None, (roles.weight, roles.qid, roles.base_margin))]
        self._require(self._special)
        if skip_unlabelled:
            self._skip_unlabelled()

    def settle(self, settings: dict[str, Any]) -> tuple[Layout, dict[str, Any]]:
        """Choose the features, their categories and the objective. For training data only."""
        roles, names = self._roles, self._feature_names()
        if not len(self.frame):
            raise GlassboostError(f"{self.path} has no rows.")
        named = [name for name in names if self._holds_names(name)]
        self._count(named)
        chosen = {names.index(name): self._choose_names(name, is_label=False) for name in named}
        categories = {column: known for column, known in chosen.items() if known}
        kinds = tuple("c" if column in categories else "float" for column in range(len(names)))
        layout = Layout(
            Schema(len(names), names, kinds, categories),
            {names[column]: ColumnType("missing") for column, known in chosen.items() if not known},
            labels=tuple(roles.labels),
            weight=roles.weight,
            qid=roles.qid,
            base_margin=roles.base_margin,
        )
        first, *others = roles.labels
        if not others and (self._holds_names(first) or types.is_bool_dtype(self.frame[first])):
            layout = replace(layout, classes=self._choose_names(first, is_label=True))
        frame, codes = self._label_columns(layout)
        extremes = dask.delayed(partial(_extreme_labels, codes=codes))
        parts = dask.compute(*map(extremes, frame.to_delayed()))
        label, repeats = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        targets = {"label": label} | ({"qid": np.empty(0)} if roles.qid else {})
        table = ParsedFile(self.path, layout, None, targets)  # type: ignore[arg-type]
        table, settings = settle_task(table, settings, repeats)
        return table.layout, settings

    def features(self, layout: Layout) -> dd.DataFrame:
        schema, names = layout.schema, list(layout.schema.names or ())
        self._require(names)
        known = {names[column]: found for column, found in schema.categories.items()}
        known |= {name: () for name in names if layout.reading(name).kind == "missing"}
        if texts := [name for name in names if name not in known and self._holds_names(name)]:
            raise GlassboostError(
                f"{self.path}: column {texts[0]!r} holds text, but held numbers in training."
            )
        self._count(known)
        codes = {name: self._codes(name, categories) for name, categories in known.items()}
        frame, convert = self.frame[names], partial(_with_categories, codes=codes, names=known)
        return frame.map_partitions(convert, meta=convert(frame._meta))

    def labels(self, layout: Layout) -> Any:
        """A Dask array of (rows, label columns), with classes as their codes."""
        frame, codes = self._label_columns(layout)
        meta = np.empty((0, len(layout.labels)))
        return frame.map_partitions(partial(_labels, codes=codes), meta=meta)

    def _label_columns(self, layout: Layout) -> tuple[dd.DataFrame, _Codes | None]:
        codes = None
        if layout.classes:
            cells, found = codes = self._codes(layout.labels[0], layout.classes)
            if (found == UNSEEN_CODE).any():
                raise GlassboostError(
                    f"The label {cells[(found == UNSEEN_CODE).argmax()]!r} is not among the "
                    f"classes of the training file: {listed(layout.classes)}."
                )
        return self.frame[list(layout.labels)], codes

    def _require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.frame.columns:
                hint = did_you_mean(name, self.frame.columns)
                raise GlassboostError(f"{self.path} has no column {name!r}.{hint}")

    def _skip_unlabelled(self) -> None:
        self.frame = self.frame.dropna(subset=list(self._roles.labels))
        for name in filter(self._holds_names, self._roles.labels):
            is_missing = self._cells(name).are_missing()
            drop = partial(_without, name=name, cells=[*self._counts[name].index[is_missing]])
            self.frame = self.frame.map_partitions(drop, meta=self.frame._meta)
        self._counts.clear()

    def _feature_names(self) -> tuple[str, ...]:
        roles, features = self._roles, []
        self._require([*roles.drop, *roles.categorical])
        taken = [*self._special, *roles.drop]
        if twice := [name for name in self._special if taken.count(name) > 1]:
            raise GlassboostError(f"Column {twice[0]!r} is given two roles.")
        for column, name in enumerate(self.frame.columns):
            if name in taken:
                continue
            if is_row_index(name, self._index_names) and name not in roles.categorical:
                logging.getLogger("glassboost").info("%s: %s", self.path, index_note(name, column))
            else:
                features.append(name)
        if not features:
            raise GlassboostError(f"{self.path} has no column left to learn from.")
        return tuple(features)

    def _holds_names(self, name: str) -> bool:
        dtype = self.frame[name].dtype
        is_text = isinstance(dtype, pd.CategoricalDtype | pd.StringDtype)
        if is_text or name in self._roles.categorical:
            return True
        if types.is_numeric_dtype(dtype):
            return False
        raise GlassboostError(
            f"With --scheduler a column holds numbers, booleans or text, but {name!r} holds "
            f"{dtype}. Convert it, or leave it out with --drop."
        )

    def _count(self, names: Iterable[str]) -> None:
        """One pass over the files counts the cells of all these columns."""
        new = [name for name in names if name not in self._counts]
        # With more outputs Dask would shuffle, which fails on workers with a contact address.
        lazy = (self.frame[name].value_counts(dropna=False, split_out=1) for name in new)
        found = dask.compute(*lazy)
        for name, counts in zip(new, found, strict=True):
            self._counts[name] = counts[counts > 0]

    def _cells(self, name: str) -> CountedCells:
        self._count([name])
        counts = self._counts[name]
        cells = pa.array(counts.index.to_numpy(object), from_pandas=True)
        return CountedCells(self.path, name, cells, counts.to_numpy(np.int64))

    def _choose_names(self, name: str, is_label: bool) -> CategoryNames:
        return self._cells(name).choose_names(name in self._roles.categorical, is_label)

    def _codes(self, name: str, names: CategoryNames) -> _Codes:
        codes = self._cells(name).codes(names)
        cells = self._counts[name].index
        return cells[cells.notna()].tolist(), codes[cells.notna()]


def _stored_schema(path: str) -> pa.Schema:
    """The first file's schema, since Dask does not say which columns are pandas' index."""
    system, _, paths = fsspec.get_fs_token_paths(path)
    files = system.find(paths[0])
    parts = [name for name in files if name.endswith((".parquet", ".parq", ".pq"))]
    with system.open((parts or files)[0]) as stream:
        return pq.read_schema(stream)


def _without(frame: pd.DataFrame, name: str, cells: Sequence[Any]) -> pd.DataFrame:
    return frame[~frame[name].isin(cells)]


def _coded(values: pd.Series, cells: Sequence[Any], codes: Ints) -> Ints:
    """-1 for a value that has no code."""
    places = pd.Index(cells, dtype=object).get_indexer(values.astype(object))
    return np.append(np.maximum(codes, -1), -1)[places]


def _with_categories(
    frame: pd.DataFrame, codes: dict[str, _Codes], names: dict[str, CategoryNames]
) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, known in names.items():
        coded = _coded(frame[name], *codes[name])
        frame[name] = pd.Categorical.from_codes(coded, known) if known else np.nan
    # Booleans with missing values arrive as objects.
    return frame.astype({name: float for name in frame if frame[name].dtype == object})


def _labels(labels: pd.DataFrame, codes: _Codes | None) -> Array:
    if codes:
        coded = _coded(labels.iloc[:, 0], *codes)
        values = np.where(coded < 0, np.nan, coded)[:, None]
    else:
        try:
            values = labels.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError):
            raise GlassboostError("With several labels, each must hold numbers.") from None
    if np.isnan(values).any():
        raise GlassboostError(_NO_LABEL)
    return values


def _extreme_labels(labels: pd.DataFrame, codes: _Codes | None) -> tuple[Array, Array]:
    """The lowest and the highest distinct rows, and how often each occurs."""
    rows, repeats = np.unique(_labels(labels, codes), axis=0, return_counts=True)
    inner = slice(_MOST_LABELS, -_MOST_LABELS)
    return np.delete(rows, inner, axis=0), np.delete(repeats, inner)
