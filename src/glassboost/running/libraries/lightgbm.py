"""LightGBM's `train` and `cv`. Its estimators call `train`, with classes and weights coded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from glassboost.foundation.errors import GlassboostError
from glassboost.running import hooks
from glassboost.running.hooks import Call
from glassboost.running.session import Session
from glassboost.running.snapshots import RawTables, Snapshot, Table, copy_of

_raw = RawTables()


def _connect_datasets(_: Session, module: Any) -> None:
    """A `Dataset` keeps only bins, and by default lets go of its table once it has made them."""

    @contextmanager
    def keep_table(call: Call) -> Iterator[None]:
        yield
        _raw.remember(call.args[0], lambda: copy_of(call.arguments["data"]))

    hooks.wrap(module.Dataset, "_lazy_init", keep_table)


def _connect_training(session: Session, module: Any) -> None:
    @contextmanager
    def keep_folds(call: Call) -> Iterator[None]:
        yield
        session.thread.folds = call.result

    def of_cv(_: Call) -> Snapshot:
        booster = session.thread.folds.boosters[-1]
        sets = dict(zip(booster.name_valid_sets, booster.valid_sets, strict=True))
        return _snapshot(booster, booster.train_set, sets)

    session.watch(module, "train", "lightgbm.train", _of_train)
    session.watch(module, "cv", "lightgbm.cv (last fold)", of_cv)
    hooks.wrap(module, "_make_n_folds", keep_folds)


def _of_train(call: Call) -> Snapshot:
    train_set, sets = call.arguments["train_set"], call.arguments.get("valid_sets") or []
    names = call.arguments.get("valid_names") or []
    names = [names] if isinstance(names, str) else names
    named = {}
    for index, each in enumerate(sets if isinstance(sets, list | tuple) else [sets]):
        default = "training" if each is train_set else f"valid_{index}"
        named[names[index] if index < len(names) else default] = each
    return _snapshot(call.result, train_set, named)


def _snapshot(booster: Any, train_set: Any, sets: dict[str, Any]) -> Snapshot:
    train = _table(train_set)
    evals = {name: train if each is train_set else _table(each) for name, each in sets.items()}
    return Snapshot(booster.model_to_string(num_iteration=-1).encode(), train, evals)


def _table(dataset: Any) -> Table:
    fields = {name: dataset.get_field(name) for name in ("label", "weight")}
    if dataset._predictor is None:  # Otherwise the scores are those of the model's first trees.
        fields["base_margin"] = dataset.get_field("init_score")
    if (bounds := dataset.get_field("group")) is not None:
        fields["group"] = bounds[1:] - bounds[:-1]
    given = {name: values.copy() for name, values in fields.items() if values is not None}
    return Table(_features(dataset), given)


def _features(dataset: Any) -> Any:
    if dataset.used_indices is None:
        if (features := _raw.of(dataset)) is None:
            raise GlassboostError("Its Dataset holds only bins. Use `glassboost replay`.")
        return features
    whole, rows = _features(dataset.reference), list(dataset.used_indices)
    if hasattr(whole, "tocsr"):
        return whole.tocsr()[rows]
    return whole.take(rows) if hasattr(whole, "iloc") or hasattr(whole, "num_rows") else whole[rows]


CONNECTORS = {"lightgbm.basic": _connect_datasets, "lightgbm.engine": _connect_training}
