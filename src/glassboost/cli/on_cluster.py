"""`glassboost train --scheduler`: Dask's workers read the Parquet files, and train on them."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client
from pandas.api import types

from glassboost import dask as on_dask
from glassboost.arrays import Array
from glassboost.cli.messages import say
from glassboost.cli.runs import LayoutKeeper, recording
from glassboost.cli.summary import Summary
from glassboost.cli.task import settle_task
from glassboost.data.schema import Schema
from glassboost.errors import GlassboostError, counted, did_you_mean
from glassboost.events import METRIC, Event, Run
from glassboost.tables.layout import Layout
from glassboost.tables.reading import Roles
from glassboost.tables.source import listed
from glassboost.tables.table import Table
from glassboost.trace.reader import open_trace
from glassboost.training.callbacks import EvalsLog, EvaluationMonitor

# The objective is inferred from each partition's most extreme labels, each with a few of its rows.
_MOST_LABELS = 2048
_MOST_COPIES = 64


def train_on_cluster(
    address: str,
    paths: dict[str, str],
    roles: Roles,
    skip_unlabelled: bool,
    settings: dict[str, Any],
    rounds: int,
    patience: int | None,
    out: Path,
    level: str,
    overwrite: bool,
) -> None:
    """`paths` names the "train" data and perhaps the "valid" data, as the workers see them."""
    with _connected(address) as client:
        frames = {name: _open(path, roles, skip_unlabelled) for name, path in paths.items()}
        layout, settings = _settle(frames["train"], paths["train"], roles, settings)
        evals = []
        for name, frame in frames.items():
            _require(frame, paths[name], layout.schema.names or ())
            matrix = _matrix(client, frame, layout, settings["objective"])
            n_rows, n_features = (
                counted(matrix.num_row(), "row"),
                counted(matrix.num_col(), "feature"),
            )
            say(f"The workers read {n_rows} and {n_features} from {paths[name]}.")
            evals.append((matrix, name))
        progress = EvaluationMonitor(period=max(1, rounds // 10), logger=lambda x: say(x.strip()))
        with recording(out, level, overwrite) as recorder:
            result = on_dask.train(
                client,
                settings,
                evals[0][0],
                rounds,
                evals=evals,
                early_stopping_rounds=patience,
                verbose_eval=False,
                callbacks=[LayoutKeeper(layout), recorder, progress],
            )
    _summarize(out, result["history"])


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Client]:
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise GlassboostError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        try:
            yield client
        except OSError as error:
            raise GlassboostError(f"The cluster could not read the data: {error}") from None


def _open(path: str, roles: Roles, skip_unlabelled: bool) -> dd.DataFrame:
    try:
        frame = dd.read_parquet(path if "://" in path else str(Path(path).absolute()))
    except (OSError, ValueError, ImportError) as error:
        raise GlassboostError(
            f"--scheduler needs Parquet, and cannot read {path}: {error}"
        ) from None
    if not roles.labels:
        raise GlassboostError(
            f"Name the column to predict with --label. {path} has {listed(list(frame.columns))}."
        )
    _require(frame, path, _special(roles))
    return frame.dropna(subset=list(roles.labels)) if skip_unlabelled else frame


def _special(roles: Roles) -> list[str]:
    return [*roles.labels, *filter(None, (roles.weight, roles.qid, roles.base_margin))]


def _require(frame: dd.DataFrame, path: str, names: Any) -> None:
    for name in names:
        if name not in frame.columns:
            raise GlassboostError(
                f"{path} has no column {name!r}.{did_you_mean(name, frame.columns)}"
            )


def _settle(
    frame: dd.DataFrame, path: str, roles: Roles, settings: dict[str, Any]
) -> tuple[Layout, dict[str, Any]]:
    """A column's type says what it holds. Its cells are not surveyed, as a local file's are."""
    _require(frame, path, [*roles.drop, *roles.categorical])
    taken = [*_special(roles), *roles.drop]
    if twice := [name for name in _special(roles) if taken.count(name) > 1]:
        raise GlassboostError(f"Column {twice[0]!r} is given two roles.")
    names = tuple(name for name in frame.columns if name not in taken)
    kinds = tuple(_kind(frame, name, roles) for name in names)
    layout = Layout(
        Schema(len(names), names, kinds),
        labels=tuple(roles.labels),
        weight=roles.weight,
        qid=roles.qid,
        base_margin=roles.base_margin,
    )
    parts = frame[list(roles.labels)].map_partitions(
        _some_labels, meta=frame._meta[list(roles.labels)]
    )
    labels = parts.compute()
    if not len(labels):
        raise GlassboostError(f"{path} has no rows.")
    first = roles.labels[0]
    is_named = _kind(frame, first, roles) == "c" or types.is_bool_dtype(frame[first].dtype)
    if is_named and len(roles.labels) == 1:
        layout = replace(layout, classes=tuple(sorted(set(_names(labels[first]).tolist()))))
    targets = {"label": _labels(labels, layout)} | ({"qid": np.empty(0)} if roles.qid else {})
    table, settings = settle_task(Table(path, layout, None, targets), settings)  # type: ignore[arg-type]
    return table.layout, settings


def _kind(frame: dd.DataFrame, name: str, roles: Roles) -> str:
    dtype = frame[name].dtype
    is_text = isinstance(dtype, pd.CategoricalDtype | pd.StringDtype)
    if is_text or name in roles.categorical:
        return "c"
    if types.is_numeric_dtype(dtype):
        return "float"
    raise GlassboostError(
        f"With --scheduler a column holds numbers, booleans or text, but {name!r} holds {dtype}. "
        "Convert it, or leave it out with --drop."
    )


def _some_labels(labels: pd.DataFrame) -> pd.DataFrame:
    if labels.isna().any(axis=None):
        raise GlassboostError(
            "A label is missing. Fill it in, or leave such rows out with --skip-unlabelled."
        )
    few = labels.groupby(list(labels.columns), observed=True).head(_MOST_COPIES)
    distinct = few.iloc[:, 0].drop_duplicates().sort_values()
    extremes = [*distinct.head(_MOST_LABELS), *distinct.tail(_MOST_LABELS)]
    return few[few.iloc[:, 0].isin(extremes)]


def _names(values: pd.Series) -> pd.Series:
    """Booleans are named as in a local file."""
    return values.map({False: "false", True: "true"}) if types.is_bool_dtype(values) else values


def _labels(labels: pd.DataFrame, layout: Layout) -> Array:
    """Return (rows, label columns), with classes as their codes."""
    if not layout.classes:
        try:
            return labels.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError):
            raise GlassboostError("With several labels, each must hold numbers.") from None
    names = _names(labels.iloc[:, 0])
    codes = pd.Index(layout.classes).get_indexer(names)
    if (codes < 0).any():
        raise GlassboostError(
            f"The label {names[codes < 0].tolist()[0]!r} is not among the classes of the training "
            f"file: {listed(layout.classes)}."
        )
    return codes[:, None].astype(np.float64)


def _matrix(
    client: Client, frame: dd.DataFrame, layout: Layout, objective: str
) -> on_dask.DaskDMatrix:
    names, kinds = list(layout.schema.names or ()), layout.schema.types or ()
    named = {name: "category" for name, kind in zip(names, kinds, strict=True) if kind == "c"}
    width = len(layout.labels)
    label = frame[list(layout.labels)].map_partitions(_labels, layout, meta=np.empty((0, width)))
    roles = {role: getattr(layout, role) for role in ("weight", "qid", "base_margin")}
    info = {role: frame[name] for role, name in roles.items() if name}
    if objective == "survival:aft":
        if width > 2:
            raise GlassboostError("survival:aft takes a lower and an upper bound as its labels.")
        info |= {"label_lower_bound": label[:, 0], "label_upper_bound": label[:, -1]}
        label = label[:, :1]
    features = frame[names].astype(named)
    return on_dask.DaskDMatrix(
        client, features, label, feature_types=kinds, enable_categorical=True, **info
    )


def _summarize(out: Path, history: EvalsLog) -> None:
    """The summary listens where it runs, so here it is told the run from its trace."""
    trace, summary = open_trace(out), Summary()
    model = trace.model
    summary.start(Run(trace.params, model, 0))
    for dataset, scores in history.items():
        for name, values in scores.items():
            records = np.array([(name, value) for value in values], METRIC)
            summary.handle(Event("metric", records, dataset=dataset))
    for iteration in range(model.n_rounds):
        for tree in range(len(model.tree_range(iteration, iteration + 1))):
            summary.handle(Event("tree", trace.get("tree", iteration, tree), iteration, tree))
    summary.show(out)
