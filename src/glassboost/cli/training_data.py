"""A run, opened with its training file, which is read as `train` read it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from glassboost.data.dmatrix import DMatrix
    from glassboost.data.files.reading import FileOptions
    from glassboost.trace.reader import Trace

Data = Annotated[
    str | None,
    Option(metavar="FILE", help="The training file, to recompute what the trace does not store."),
]
Labels = Annotated[
    list[str] | None,
    Option("--label", metavar="COL", help="The label in --data, for a run recorded from Python."),
]


def open_run(
    run: Path,
    data: str | None,
    how: "FileOptions",
    labels: Sequence[str] | None,
    **columns: str | None,
) -> "Trace":
    """`labels` and `columns` (weight, qid, base_margin) name what the model does not remember."""
    from glassboost.replaying.opening import open_trace

    trace = open_trace(run)
    if data is None:
        return trace
    return open_trace(run, read_matrix(trace, data, how, labels, **columns))


def read_matrix(
    trace: "Trace",
    data: str,
    how: "FileOptions",
    labels: Sequence[str] | None,
    **columns: str | None,
) -> "DMatrix":
    from glassboost.cli.runs import private_model_file
    from glassboost.cli.spelling import load_spelling
    from glassboost.data.files.layout import Layout
    from glassboost.data.files.local_file import open_file
    from glassboost.data.files.reading import read_table_like
    from glassboost.foundation.errors import GlassboostError
    from glassboost.model import files

    model = files.load(private_model_file(trace)) if trace.is_redacted else trace.model
    layout = Layout.of_model(model.schema, model.attributes)
    named = {role: name for role, name in columns.items() if name}
    layout = replace(layout, labels=tuple(labels or layout.labels), **named)  # type: ignore[arg-type]
    if not layout.labels and open_file(data, how.encoding).format != "libsvm":
        raise GlassboostError("The run does not say which column is the label. Give --label.")
    # If the file has unlabelled rows, training must have skipped them too.
    how = replace(how, skip_unlabelled=True)
    table = read_table_like(data, layout, how, load_spelling(trace.path), labelled=True)
    if trace.params["objective"] == "survival:aft":
        table = table.with_label_bounds()
    return table.matrix()
