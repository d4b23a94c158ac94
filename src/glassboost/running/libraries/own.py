"""glassboost's own `train`, `cv` and estimators.

A fit is recorded as it runs. One that may be among many is copied and replayed like any other.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from glassboost.running import hooks
from glassboost.running.hooks import Call
from glassboost.running.session import Session
from glassboost.running.snapshots import Snapshot, Table


def _connect_environment(session: Session, module: Any) -> None:
    @contextmanager
    def add_recorder(call: Call) -> Iterator[None]:
        yield
        folder, session.thread.live_folder = session.thread.live_folder, None
        with suppress(Exception):
            if folder is not None and all(each.size == 1 for each in call.args):
                from glassboost.running.live import HarmlessRecorder

                call.result.append(HarmlessRecorder(folder))

    hooks.wrap(module, "environment_listeners", add_recorder)


def _connect_loop(session: Session, module: Any) -> None:
    def of_train(call: Call) -> Snapshot:
        return _snapshot(call.result, call.arguments["dtrain"], call.arguments["evals"])

    session.watch(module, "run_rounds", "glassboost.train", of_train, records_live=True)


def _connect_cv(session: Session, module: Any) -> None:
    def of_cv(call: Call) -> Snapshot:
        fold = call.arguments["folds"].cvfolds[0]
        return _snapshot(fold.bst, fold.dtrain, fold.watchlist)

    session.watch(module, "_run_folds", "glassboost.cv (first fold)", of_cv, records_live=True)


def _snapshot(booster: Any, dtrain: Any, evals: Any) -> Snapshot:
    """A matrix's arrays are replaced and never changed, so a shallow copy is enough."""
    train = Table(copy.copy(dtrain))
    tables = {name: train if each is dtrain else Table(copy.copy(each)) for each, name in evals}
    return Snapshot(booster.copy(), train, tables)


CONNECTORS = {
    "glassboost.training.environment": _connect_environment,
    "glassboost.training.loop": _connect_loop,
    "glassboost.training.cross_validation": _connect_cv,
}
