"""XGBoost's `train`, `cv` and estimators."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from glassboost.running import hooks
from glassboost.running.hooks import Call
from glassboost.running.session import Session
from glassboost.running.snapshots import Snapshot, Table, table_of, tables_of

_FLOAT_FIELDS = (
    *("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound"),
    "feature_weights",
)


def _connect_training(session: Session, module: Any) -> None:
    @contextmanager
    def keep_folds(call: Call) -> Iterator[None]:
        yield
        session.thread.folds = call.result

    def of_cv(call: Call) -> Snapshot:
        fold = session.thread.folds[-1]
        return _snapshot(call, fold.bst, fold.dtrain, fold.watchlist)

    session.watch(module, "train", "xgboost.train", _of_train)
    session.watch(module, "cv", "xgboost.cv (last fold)", of_cv)
    hooks.wrap(module, "mknfold", keep_folds)


def _connect_estimators(session: Session, module: Any) -> None:
    """They train on a `QuantileDMatrix`, which keeps only bins. So their own X is copied."""
    for kind in (module.XGBModel, module.XGBClassifier, module.XGBRanker):
        session.watch(kind, "fit", "xgboost.fit", _of_estimator)


def _of_train(call: Call) -> Snapshot:
    return _snapshot(call, call.result, call.arguments["dtrain"], call.arguments.get("evals") or ())


def _snapshot(call: Call, booster: Any, dtrain: Any, evals: Any) -> Snapshot:
    """A copy of the booster itself would seed XGBoost's random numbers again."""
    train = _table(dtrain)
    tables = {name: train if matrix is dtrain else _table(matrix) for matrix, name in evals}
    model, is_custom = bytes(booster.save_raw()), call.arguments.get("obj") is not None
    return Snapshot(model, train, tables, booster.save_config(), has_custom_objective=is_custom)


def _table(matrix: Any) -> Table:
    """A matrix's values cannot change, but its other fields can."""
    fields = {name: matrix.get_float_info(name).copy() for name in _FLOAT_FIELDS}
    bounds = matrix.get_uint_info("group_ptr")
    fields["group"] = bounds[1:] - bounds[:-1]
    for name in ("label", "base_margin"):
        if len(fields[name]) > matrix.num_row():
            fields[name] = fields[name].reshape(matrix.num_row(), -1)
    return Table(matrix, {name: values for name, values in fields.items() if len(values)})


def _of_estimator(call: Call) -> Snapshot:
    given = call.arguments.get
    estimator: Any = given("self")
    own_weights = getattr(estimator, "feature_weights", None)
    train = table_of(
        given("X"),
        label=given("y"),
        weight=given("sample_weight"),
        base_margin=given("base_margin"),
        group=given("group"),
        qid=given("qid"),
        feature_weights=given("feature_weights") if own_weights is None else own_weights,
    )
    evals = tables_of(
        train,
        (given("X"), given("y")),
        given("eval_set"),
        "validation_{}".format,
        weight=given("sample_weight_eval_set"),
        base_margin=given("base_margin_eval_set"),
        group=given("eval_group"),
        qid=given("eval_qid"),
    )
    if type(estimator).__name__.endswith("Ranker"):
        for table in {train, *evals.values()}:
            _take_qid_column(table)
    booster, missing = estimator.get_booster(), estimator.missing
    conventions = {
        "missing": math.nan if missing is None else missing,
        "feature_types": getattr(estimator, "feature_types", None),
    }
    model, config = bytes(booster.save_raw()), booster.save_config()
    is_custom = callable(estimator.objective)
    return Snapshot(model, train, evals, config, conventions, has_custom_objective=is_custom)


def _take_qid_column(table: Table) -> None:
    if "qid" in getattr(table.features, "columns", ()):
        table.fields["qid"] = table.features["qid"]
        table.features = table.features.drop(columns="qid")


CONNECTORS = {"xgboost.training": _connect_training, "xgboost.sklearn": _connect_estimators}
