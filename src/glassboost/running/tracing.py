"""Turn a snapshot into a trace."""

import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from glassboost.foundation.errors import GlassboostWarning, NotConvertibleError
from glassboost.running.journal import Fit, Journal, cause_of
from glassboost.running.snapshots import Snapshot, Table

if TYPE_CHECKING:
    from glassboost.replaying.inputs.models import UserModel
    from glassboost.replaying.inputs.rows import Rows


@contextmanager
def apart_from_script() -> Iterator[list[warnings.WarningMessage]]:
    """Set the script's filters, logs and floating-point traps aside. Yield the warnings given."""
    import numpy as np

    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", GlassboostWarning)
            yield caught
    finally:
        logging.disable(level)


def trace_snapshot(journal: Journal, fit: Fit, snapshot: Snapshot) -> None:
    """Warnings, and the reason if there is no trace, go into the journal."""
    with apart_from_script() as caught:
        try:
            _record(journal, fit, snapshot)
        except Exception as error:
            shutil.rmtree(journal.trace_of(fit), ignore_errors=True)
            journal.add_note(fit, cause_of(error))
            return
    for warning in caught:
        journal.add_note(fit, str(warning.message))


def _record(journal: Journal, fit: Fit, snapshot: Snapshot) -> None:
    from glassboost.replaying.any_model import record_any_model
    from glassboost.replaying.inputs.models import open_model
    from glassboost.trace.recorder import Recorder

    model = open_model(snapshot.model, config=snapshot.config)
    model.conventions = model.conventions._replace(**snapshot.conventions)
    train, evals = _rows(model, snapshot.train, snapshot.names, is_training=True), {}
    for name, table in snapshot.evals.items():
        try:
            evals[name] = train if table is snapshot.train else _rows(model, table, snapshot.names)
        except Exception as error:
            journal.add_note(fit, f"The evaluation set {name!r} is left out. {cause_of(error)}")
    if snapshot.has_custom_objective:
        journal.add_note(fit, "It has a custom objective, so its replay cannot be verified.")
    record_any_model(Recorder(journal.trace_of(fit)), model, train, evals)


def _rows(
    model: "UserModel", table: Table, names: list[str] | None, is_training: bool = False
) -> "Rows":
    from glassboost.data.meta import Meta
    from glassboost.replaying.inputs.rows import as_matrix, read_rows

    fields = dict(table.fields)
    if found := as_matrix(table.features):
        if fields:  # The script may have changed the matrix's own since.
            found.matrix.meta = Meta(found.matrix.num_row())
    else:
        # With queries, a `DMatrix` has a weight for each query. Other libraries weight each row.
        weighs_rows = "weight" in fields and len(fields["weight"]) == len(fields["label"])
        weight = fields.pop("weight") if weighs_rows else None
        if weighs_rows:
            fields = {name: fields[name] for name in fields.keys() - {"group", "qid"}}
        rows = table.features, fields.pop("label", None), weight
        found = read_rows(model, rows, is_training=is_training)
    matrix = found.matrix
    matrix.set_info(**fields)
    if names and len(set(names)) == len(names) == matrix.num_col() and not matrix.schema.names:
        with suppress(NotConvertibleError):
            if model.read(matrix.schema).schema.names:
                return found
        matrix.set_info(feature_names=names)
    return found
