"""Checks that a matrix is the one that a trace was recorded on, and says what differs if not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.data.profile import Profiler
from glassboost.data.schema import check_features
from glassboost.foundation.errors import GlassboostError, listing
from glassboost.trace.privacy import digests
from glassboost.trace.reader import Trace
from glassboost.training.data_events import profiler_of

_ROLE_NAMES = {
    "label": "the label",
    "weight": "the weight",
    "offset": "base_margin",
    "label_bounds": "the label bounds",
}


def check_data(trace: Trace, data: DMatrix, dataset: str | None, n_threads: int) -> Profiler:
    """Refuse `data` unless it holds the recorded set's rows, in any order. Return its profiler."""
    if not isinstance(data, DMatrix):
        raise GlassboostError(f"A trace's data must be a DMatrix, not {type(data).__name__}.")
    subject = "training data" if dataset is None else f"evaluation set {dataset!r}"
    recorded = trace.select("datasets", dataset=dataset).to_pylist()
    if not (recorded and len(trace.table("cuts"))):
        raise GlassboostError(f"The trace in {trace.path} holds no record of any {subject}.")
    try:
        schema = trace.schema
        if trace.is_redacted:  # Only the data has the category names.
            schema = replace(data.schema, missing=schema.missing)
        check_features(schema, data.schema, names=False)
        profiler = profiler_of(data, schema, n_threads)
        find_differences = _private_differences if trace.is_redacted else _differences
        difference = next(find_differences(trace, data, profiler, recorded[0]), None)
    except GlassboostError as error:
        difference = str(error).rstrip(".")
    if difference is not None:
        raise GlassboostError(f"This is not the run's {subject}: {difference}.")
    return profiler


def private_cuts(trace: Trace, data: DMatrix, n_threads: int) -> Cuts:
    """Recompute a private trace's cuts from its training data, and check their digests."""
    key = digests.key_of(check_data(trace, data, None, n_threads).dataset(data.is_sparse))
    cuts = data.binned(trace.params["max_bin"], n_threads).cuts
    recorded = trace.select("profiles", dataset=None)["cuts_digest"].to_numpy()
    if not np.array_equal(digests.of_cuts(cuts, key), recorded):
        raise GlassboostError(
            f"The private trace in {trace.path} does not hold its cuts, and this matrix has "
            "others. Build it as the run's was built, with the same `cuts=` or `ref=`."
        )
    return cuts


def _differences(
    trace: Trace, data: DMatrix, profiler: Profiler, recorded: dict[str, Any]
) -> Iterator[str]:
    """Yield what differs, the most specific difference first."""
    if profiler.n_rows != recorded["n_rows"]:
        yield f"it has {profiler.n_rows:,} rows, and the run had {recorded['n_rows']:,}"
    found = profiler.dataset(data.is_sparse)
    if found["row_digest"] != recorded["row_digest"]:
        features = trace.select("profiles", dataset=recorded["dataset"])
        changed = np.flatnonzero(profiler.feature_scan.digest != features["digest"].to_numpy())
        if len(changed):
            yield f"the values of {_columns(trace, changed)} differ"
        same_features = found["feature_digest"] == recorded["feature_digest"]
        yield from _meta_differences(trace, profiler, recorded["dataset"], same_features)
        paired = features["paired_digest"].to_numpy()
        moved = np.flatnonzero(profiler.feature_scan.paired_digest != paired)
        if len(moved):
            yield f"the values of {_columns(trace, moved)} are the same, but in other rows"
        yield "each column has the same values, but they are joined into other rows"
    if found["group_digest"] != recorded["group_digest"]:
        yield "its query groups, or the order of the rows within them, differ"


def _private_differences(
    trace: Trace, data: DMatrix, profiler: Profiler, recorded: dict[str, Any]
) -> Iterator[str]:
    """Yield what differs from a private trace, whose digests are keyed by the training data."""
    if profiler.n_rows != recorded["n_rows"]:
        yield f"it has {profiler.n_rows:,} rows, and the run had {recorded['n_rows']:,}"
    found = profiler.dataset(data.is_sparse)
    for name, what in (("row_digest", "rows"), ("group_digest", "query groups")):
        digest = digests.of_rows([found[name]], key=digests.key_of(found))[0]
        if int(digest) != recorded[name]:
            yield f"its {what} differ"


def _meta_differences(
    trace: Trace, profiler: Profiler, dataset: str | None, same_features: bool
) -> Iterator[str]:
    for role, name in _ROLE_NAMES.items():
        recorded = trace.select("meta_profiles", dataset=dataset, role=role)
        scan = profiler.meta_scans.get(role)
        if scan is None:
            if len(recorded):
                yield f"it lacks {name} that the run had"
        elif not len(recorded):
            yield f"{name} is set, and the run had none"
        elif scan.digest.tolist() != recorded["digest"].to_pylist():
            yield f"the values of {name} differ"
        elif same_features and scan.paired_digest.tolist() != recorded["paired_digest"].to_pylist():
            yield f"the values of {name} are the same, but joined to other rows"


def _columns(trace: Trace, columns: Sequence[int] | Any) -> str:
    names = [trace.schema.name(int(column)) for column in columns]
    return f"{'columns' if len(names) > 1 else 'column'} {listing(names, limit=10)}"
