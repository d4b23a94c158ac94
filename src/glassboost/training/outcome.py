"""How the final model does on a set: its calibration, and the rows that it fits worst."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from glassboost.data.profile import add_to_bins, first_row
from glassboost.data.quantiles import keys_of, values_of
from glassboost.foundation.arrays import Array, Floats, Longs, Records
from glassboost.foundation.collective import Collective
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.record_types import CALIBRATION, PREDICTED_CLASS, worst_row_dtype
from glassboost.foundation.sorting import sort_keys
from glassboost.foundation.threads import run_tasks

N_CALIBRATION_BINS = 20
N_WORST_ROWS = 100
_MIN_SHARED_ROWS = 20_000


def calibration(
    outputs: Floats,
    label: Floats,
    weight: Floats | None,
    is_multiclass: bool,
    n_threads: int,
    collective: Collective,
) -> Records:
    """Compare each output with its label, in bins of about equal counts, from low to high.

    outputs : (rows, outputs), finite, on the label's scale
    label, weight : (rows, label columns) and (rows,)
    """
    if collective.size > 1 or len(outputs) < _MIN_SHARED_ROWS:
        n_threads = 1  # Workers must make their calls in one order.
    parts = []
    for k in [*range(outputs.shape[1]), *([PREDICTED_CLASS] if is_multiclass else [])]:
        if k == PREDICTED_CLASS:
            output, target = outputs.max(axis=1), label[:, 0] == outputs.argmax(axis=1)
        else:
            output = np.ascontiguousarray(outputs[:, k])
            target = label[:, 0] == k if is_multiclass else label[:, min(k, label.shape[1] - 1)]
        parts.append(_calibration_of(output, target, weight, n_threads, collective))
        parts[-1]["output"] = k
    return np.concatenate(parts)


def _calibration_of(
    output: Floats, target: Array, weight: Floats | None, n_threads: int, collective: Collective
) -> Records:
    def fixed(values: Array) -> tuple[Longs, float]:
        terms = values if weight is None else values * weight.astype(np.float64)
        return (terms.astype(np.int64), 1) if terms.dtype == bool else to_fixed(terms, collective)

    def sums(terms: Longs) -> Longs:
        out = np.zeros(N_CALIBRATION_BINS, np.int64)
        add_to_bins(bins, terms, out)
        return collective.allreduce(out)

    means = {"mean_output": output, "mean_label": target, "share_below": target <= output}
    jobs: list[Callable[[], Any]] = [partial(_equal_count_bins, output, collective)]
    jobs += [partial(fixed, values) for values in means.values()]
    bins, *all_terms = run_tasks(lambda job: jobs[job](), len(jobs), n_threads)
    out = np.zeros(N_CALIBRATION_BINS, CALIBRATION)
    out["bin"] = np.arange(len(out))
    out["weight"] = out["n_rows"] = sums(np.empty(0, np.int64))
    if weight is not None:
        terms, scale = to_fixed(weight, collective)
        out["weight"] = sums(terms) / scale
    for name, (terms, scale) in zip(means, all_terms, strict=True):
        out[name] = sums(terms) / scale / np.maximum(out["weight"], 1e-300)
    return out[out["weight"] > 0]


def worst_rows(
    loss: Array, outputs: Floats, label: Floats, weight: Floats | None, collective: Collective
) -> Records:
    """Return the rows of the highest `loss` (rows,), worst first. NaN is the worst of all."""
    badness = np.where(np.isnan(loss), np.inf, loss)
    rows = np.arange(min(len(loss), N_WORST_ROWS))
    if len(loss) > N_WORST_ROWS:
        rows = np.flatnonzero(badness >= np.partition(badness, -N_WORST_ROWS)[-N_WORST_ROWS])
        rows = rows[np.argsort(-badness[rows], kind="stable")[:N_WORST_ROWS]]
    out = np.zeros(len(rows), worst_row_dtype(label.shape[1], outputs.shape[1]))
    out["row"] = first_row(len(loss), collective) + rows
    out["loss"], out["label"], out["output"] = loss[rows], label[rows], outputs[rows]
    out["weight"] = 1 if weight is None else weight[rows]
    out = np.concatenate(collective.allgather(out))
    badness = np.where(np.isnan(out["loss"]), np.inf, out["loss"])
    return out[np.lexsort((out["row"], -badness))[:N_WORST_ROWS]]


def _equal_count_bins(values: Floats, collective: Collective) -> Array:
    n_rows = int(collective.allreduce(np.array([len(values)]))[0])
    sort_keys(keys := keys_of(values))
    ascending = values_of(keys[:: max(n_rows // 10_000, 1)])
    ascending = np.sort(np.concatenate(collective.allgather(ascending)))
    bins = np.zeros(len(values), np.uint8)
    for i in range(1, N_CALIBRATION_BINS if n_rows else 0):
        bins += values >= ascending[len(ascending) * i // N_CALIBRATION_BINS]
    return bins
