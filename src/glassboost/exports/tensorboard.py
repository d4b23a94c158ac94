"""A trace's scalars and histograms as a TensorBoard event file. A step is a round."""

import math
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow.compute as pc

from glassboost.foundation.arrays import Array
from glassboost.foundation.record_types import PERCENTS
from glassboost.trace import tables
from glassboost.trace.reader import Trace

EVENT_FILE = "events.out.tfevents.glassboost"
_N_BUCKETS = 30

# A round, a tag, and a number or the fields of a histogram.
Point = tuple[int, str, float | dict[str, Any]]


def write_events(trace: Trace, file: IO[bytes]) -> None:
    """tensorboardX's own writer would put the time and the host into the file and its name."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    def write(**fields: Any) -> None:
        content = Event(**fields).SerializeToString()
        for part in (struct.pack("<Q", len(content)), content):
            file.write(part + struct.pack("<I", masked_crc32c(part)))

    write(file_version="brain.Event:2")
    points = [*_scores(trace), *_row_points(trace), *_tree_points(trace)]
    for step, tag, value in sorted(points, key=lambda point: point[0]):
        kind = "histo" if isinstance(value, dict) else "simple_value"
        write(step=step, summary={"value": [{"tag": tag, kind: value}]})


def _scores(trace: Trace) -> Iterator[Point]:
    for row in trace.metrics.to_pylist():
        yield row["iteration"], f"{row['dataset']}/{row['name']}", row["value"]
    for row in trace.table("rounds").to_pylist():
        if not math.isnan(row["loss"]):
            yield row["iteration"], "rows/weighted_loss", row["loss"]


def _row_points(trace: Trace) -> Iterator[Point]:
    n_rows = sum(trace.select("datasets", dataset=None)["n_rows"].to_pylist())
    n_outputs = len(trace.intercept or [0])
    for row in trace.table("summaries").to_pylist():
        step, tag = row["iteration"], f"rows/{row['quantity']}"
        if trace.is_redacted and math.isnan(row["mean"]):
            continue
        yield step, f"{tag}_mean", row["mean"]
        yield step, f"{tag}_mean_abs", row["mean_abs"]
        edges = np.array([row["min"], *row["percentiles"], row["max"]])
        is_known = np.isfinite(edges)  # A private trace has no extremes.
        if is_known.sum() > 1:
            count = n_rows * (1 if row["quantity"] == "loss" else n_outputs)
            shares = np.array([0, *PERCENTS, 100])[is_known] / 100
            shares[0], shares[-1] = 0, 1
            yield (
                step,
                tag,
                _histogram(edges[is_known], np.diff(shares) * count, row["mean"] * count),
            )


def _tree_points(trace: Trace) -> Iterator[Point]:
    for step in trace.iterations:
        nodes = trace.select("nodes", iteration=step)
        if not len(nodes):
            continue
        is_leaf = nodes["left"].to_numpy() < 0
        yield step, "trees/leaves", int(is_leaf.sum())
        yield step, "trees/depth", pc.max(nodes["depth"]).as_py()
        leaf_values = tables.values_of(nodes["leaf_value"], [-1])[is_leaf]
        for name, values in (
            ("leaf_value", leaf_values),
            ("gain", nodes["gain"].to_numpy()[~is_leaf]),
        ):
            values = values[np.isfinite(values)].astype(np.float64)
            if len(values):
                edges = np.linspace(values.min(), values.max(), _N_BUCKETS + 1)
                counts = np.histogram(values, edges)[0]
                yield step, f"trees/{name}", _histogram(edges, counts, values.sum())


def _histogram(edges: Array, counts: Array, total: float) -> dict[str, Any]:
    """`counts` is (buckets,), and `edges` has one more."""
    return {
        "min": edges[0],
        "max": edges[-1],
        "num": counts.sum(),
        "sum": total,
        "bucket_limit": edges[1:].tolist(),
        "bucket": counts.tolist(),
    }
