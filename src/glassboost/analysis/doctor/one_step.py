"""A finished model's trace, which lasts only as long as its diagnosis takes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from glassboost.replaying.any_model import record_any_model
from glassboost.replaying.inputs.models import UserModel, open_model
from glassboost.replaying.inputs.rows import read_rows
from glassboost.trace.reader import Trace
from glassboost.trace.recorder import Recorder


@contextmanager
def temporary_trace(
    model: Any, train: Any, valid: Any, params: Any, config: Any
) -> Iterator[Trace]:
    opened = model if isinstance(model, UserModel) else open_model(model, params, config)
    rows = read_rows(opened, train, is_training=True)
    evals = {} if valid is None else {"valid": read_rows(opened, valid, needs_labels=True)}
    with tempfile.TemporaryDirectory(prefix="glassboost-") as folder:
        yield record_any_model(Recorder(folder), opened, rows, evals)
