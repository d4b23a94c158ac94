"""scikit-learn's `HistGradientBoostingClassifier` and `HistGradientBoostingRegressor`."""

import copy
from typing import Any

from glassboost.running.hooks import Call
from glassboost.running.session import Session
from glassboost.running.snapshots import Snapshot, table_of


def _connect(session: Session, module: Any) -> None:
    session.watch(module.BaseHistGradientBoosting, "fit", "sklearn.fit", _snapshot)


def _snapshot(call: Call) -> Snapshot:
    given, evals = call.arguments.get, {}
    train = table_of(given("X"), label=given("y"), weight=given("sample_weight"))
    if given("X_val") is not None:
        weight = given("sample_weight_val")
        evals["validation"] = table_of(given("X_val"), label=given("y_val"), weight=weight)
    return Snapshot(copy.deepcopy(given("self")), train, evals)


CONNECTORS = {"sklearn.ensemble._hist_gradient_boosting.gradient_boosting": _connect}
