"""`glassboost train --scheduler`: Dask's workers read the Parquet files, and train on them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

from glassboost import dask as on_dask
from glassboost.cli.cluster_tables import ClusterTable
from glassboost.cli.messages import say
from glassboost.cli.runs import (
    LayoutKeeper,
    keep_best_dart_model,
    model_path,
    new_run_id,
    recording,
    save_beside,
)
from glassboost.cli.summary import Summary
from glassboost.data.files.layout import Layout
from glassboost.data.files.reading import Roles
from glassboost.events import METRIC, Event, Run
from glassboost.foundation.errors import GlassboostError, counted
from glassboost.model.ensemble import Model
from glassboost.replaying.opening import open_trace
from glassboost.training.callbacks import EvalsLog, EvaluationMonitor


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
        tables = {name: ClusterTable(path, roles, skip_unlabelled) for name, path in paths.items()}
        layout, settings = tables["train"].settle(settings)
        evals = []
        for name, table in tables.items():
            matrix = _matrix(client, table, layout, settings["objective"])
            n_rows, n_features = (
                counted(matrix.num_row(), "row"),
                counted(matrix.num_col(), "feature"),
            )
            say(f"The workers read {n_rows} and {n_features} from {paths[name]}.")
            evals.append((matrix, name))
        progress = EvaluationMonitor(period=max(1, rounds // 10), logger=lambda x: say(x.strip()))
        run_id = new_run_id()
        with recording(out, level, overwrite, run_id=run_id) as recorder:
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
    model = result["booster"].model
    model_file = model_path(out, level)
    if level == "private":
        save_beside(model, out, run_id)
    elif patience and model.has_weighted_trees:
        model_file = keep_best_dart_model(model, out)
    _summarize(out, model, result["history"], model_file)


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Client]:
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError, RuntimeError) as error:
        raise GlassboostError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    except TypeError:  # Dask's error for a TLS address without a certificate.
        raise GlassboostError(
            f"{address} needs a certificate. Set ca-file, client.cert and client.key under "
            "distributed.comm.tls in Dask's configuration."
        ) from None
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        try:
            yield client
        except OSError as error:
            raise GlassboostError(f"The cluster could not read the data: {error}") from None


def _matrix(
    client: Client, table: ClusterTable, layout: Layout, objective: str
) -> on_dask.DaskDMatrix:
    features, label = table.features(layout), table.labels(layout)
    roles = {role: getattr(layout, role) for role in ("weight", "qid", "base_margin")}
    info = {role: table.frame[name] for role, name in roles.items() if name}
    if objective == "survival:aft":
        if len(layout.labels) > 2:
            raise GlassboostError("survival:aft takes a lower and an upper bound as its labels.")
        info |= {"label_lower_bound": label[:, 0], "label_upper_bound": label[:, -1]}
        label = label[:, :1]
    return on_dask.DaskDMatrix(
        client, features, label, feature_types=layout.schema.types, enable_categorical=True, **info
    )


def _summarize(out: Path, model: Model, history: EvalsLog, model_file: Path) -> None:
    """Build the summary from the trace, since the client receives no events from the workers."""
    trace, summary = open_trace(out), Summary()
    summary.start(Run(trace.params, model, 0))
    for dataset, scores in history.items():
        for name, values in scores.items():
            records = np.array([(name, value) for value in values], METRIC)
            summary.handle(Event("metric", records, dataset=dataset))
    for iteration in range(model.n_rounds):
        for tree, index in enumerate(model.tree_range(iteration, iteration + 1)):
            nodes = trace.get("tree", iteration, tree).copy()
            # A private trace rounds or withholds the gains that the model has.
            nodes["gain"] = np.where(nodes["left"] < 0, nodes["gain"], model.trees[index].gain)
            summary.handle(Event("tree", nodes, iteration, tree))
    summary.show(out, model_file)
