"""CatBoost's estimators, whose `fit` its `train` calls too, and its `cv`."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from glassboost.foundation.errors import GlassboostError
from glassboost.running import hooks
from glassboost.running.hooks import Call
from glassboost.running.session import Session
from glassboost.running.snapshots import RawTables, Snapshot, Table, table_of

_raw = RawTables()


def _connect(session: Session, module: Any) -> None:
    @contextmanager
    def keep_table(call: Call) -> Iterator[None]:
        """A `Pool` keeps only the hashes of its categories."""
        yield
        _raw.remember(call.args[0], lambda: _of_new_pool(call))

    session.watch(module.CatBoost, "_fit", "catboost.fit", _snapshot)
    session.watch(module, "cv", "catboost.cv", _refuse_cv)
    hooks.wrap(module.Pool, "_init", keep_table)


def _of_new_pool(call: Call) -> Table:
    given = call.arguments.get
    return table_of(given("data"), label=given("label"), group=_sizes(given("group_id")))


def _sizes(ids: Any) -> list[int] | None:
    """CatBoost's ids may be text, and need not ascend."""
    return None if ids is None else [len([*rows]) for _, rows in groupby(ids)]


def _refuse_cv(_: Call) -> Snapshot:
    raise GlassboostError("CatBoost does not tell which rows each fold had.")


def _snapshot(call: Call) -> Snapshot:
    given = call.arguments.get
    model: Any = given("self")
    if _is_pool(given("X")):
        train = _of_pool(given("X"))
    else:
        train = table_of(
            given("X"),
            label=given("y"),
            weight=given("sample_weight"),
            base_margin=given("baseline"),
            group=_sizes(given("group_id")),
        )
    sets: Any = [] if given("eval_set") is None else given("eval_set")
    sets = sets if isinstance(sets, list) else [sets]
    names = (
        [f"validation_{index}" for index in range(len(sets))] if len(sets) > 1 else ["validation"]
    )
    evals = {
        name: _of_pool(each) if _is_pool(each) else table_of(each[0], label=each[1])
        for name, each in zip(names, sets, strict=False)
    }
    return Snapshot(model.copy(), train, evals)


def _is_pool(rows: Any) -> bool:
    return hasattr(rows, "get_baseline")


def _of_pool(pool: Any) -> Table:
    if (raw := _raw.of(pool)) is None:
        raise GlassboostError("Its Pool was read from a file or cut from another Pool.")
    fields, weight, baseline = dict(raw.fields), pool.get_weight(), pool.get_baseline()
    if any(each != 1 for each in weight):
        fields["weight"] = weight
    if baseline is not None and baseline.size:
        fields["base_margin"] = baseline.copy()
    return Table(raw.features, fields)


CONNECTORS = {"catboost.core": _connect}
