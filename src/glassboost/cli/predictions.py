"""Give predictions their column and class names, and write them atomically."""

import csv
import gzip
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from glassboost.cli.messages import say
from glassboost.data.files.layout import Layout
from glassboost.data.files.source import quoted
from glassboost.foundation.arrays import Array, Floats
from glassboost.foundation.atomic_writes import replacing
from glassboost.foundation.csv_escaping import escape_formula
from glassboost.foundation.errors import GlassboostError

_ROWS_A_WRITE = 50_000


def as_table(values: Floats, objective: dict[str, Any], layout: Layout) -> pa.Table:
    """`values` is what `Booster.predict` returns: (rows,) or (rows, outputs)."""
    values, name = values.reshape(len(values), -1), objective["name"]
    if name == "multi:softprob":
        classes = layout.classes or tuple(range(values.shape[1]))
        return _with_probabilities(values.argmax(axis=1), classes, values)
    if values.shape[1] > 1:
        names = _output_names(values.shape[1], objective, layout)
        return pa.table(list(values.T.copy()), [f"prediction_{name}" for name in names])
    value = values[:, 0]
    if name in ("multi:softmax", "binary:hinge"):
        codes = value.astype(np.int64)
        return pa.table({"prediction": _named(codes, layout.classes) if layout.classes else codes})
    if not layout.classes:
        return pa.table({"prediction": value})
    if name == "binary:logitraw":
        return pa.table({"prediction": _named(value > 0, layout.classes), "margin": value})
    return _with_probabilities(value > 0.5, layout.classes, np.column_stack([1 - value, value]))


def write_predictions(table: pa.Table, out: Path | None) -> None:
    if out is None or str(out) == "-":
        sys.stdout.buffer.writelines(_csv_pieces(table))
    elif out.exists() and not out.is_file():  # A pipe or a device cannot be replaced.
        with out.open("wb") as stream:
            _write(table, stream, out.suffix.lower())
    else:
        try:
            with replacing(out.resolve()) as stream:
                _write(table, stream, out.suffix.lower())
        except OSError as error:
            raise GlassboostError(f"Cannot write {out}: {error.strerror or error}.") from None


def _with_probabilities(codes: Array, classes: tuple[Any, ...], chances: Floats) -> pa.Table:
    if len(classes) != chances.shape[1]:
        raise GlassboostError(
            f"The model names {len(classes)} classes, but predicts {chances.shape[1]}."
        )
    names = ["prediction", *(f"probability_{name}" for name in classes)]
    return pa.table([_named(codes, classes), *chances.T.copy()], names)


def _named(codes: Array, classes: tuple[Any, ...]) -> pa.Array:
    if codes.max() >= len(classes) or len({type(name) for name in classes}) > 1:
        raise GlassboostError("The model's class names do not fit its predictions.")
    return pa.array(classes).take(codes.astype(np.int64))


def _output_names(n_outputs: int, objective: dict[str, Any], layout: Layout) -> list[str]:
    for kind in ("quantile", "expectile"):
        stored = objective.get(f"{kind}_loss_param", {}).get(f"{kind}_alpha", "")
        alphas = re.findall(r"[.\d][-+.\deE]*", stored)
        if len(alphas) == n_outputs:
            return [f"{kind[0]}{float(alpha):g}" for alpha in alphas]
    if objective["name"] == "reg:normal" and n_outputs == 2:
        return ["mean", "log_variance"]
    if len(layout.labels) == n_outputs:
        return list(layout.labels)
    return [str(output) for output in range(n_outputs)]


def _write(table: pa.Table, stream: IO[bytes], suffix: str) -> None:
    if suffix == ".parquet":
        import pyarrow.parquet as pq

        pq.write_table(table, stream)
    elif suffix == ".gz":
        with gzip.GzipFile("", "wb", 6, stream, mtime=0) as packed:
            packed.writelines(_csv_pieces(table))
    else:
        stream.writelines(_csv_pieces(table))


def _csv_pieces(table: pa.Table) -> Iterator[bytes]:
    """Arrow writes each float32 in the fewest digits that read back as the same number."""
    names = table[0].unique().to_pylist() if table[0].type == pa.string() else []
    guarded = {name: escape_formula(name) for name in names if escape_formula(name) != name}
    if guarded:
        say(
            f"note: class names such as {quoted(next(iter(guarded)))} are written after an "
            "apostrophe, so that a spreadsheet does not run them. A .parquet file has them as is."
        )
    yield _csv_lines([table.column_names])
    for batch in table.to_batches(_ROWS_A_WRITE):
        first, *others = (column.cast(pa.string()).to_pylist() for column in batch.columns)
        yield _csv_lines(zip((guarded.get(cell, cell) for cell in first), *others, strict=True))


def _csv_lines(rows: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
