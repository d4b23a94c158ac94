"""How the final model does on a set: its calibration, and the rows that it fits worst."""

import numpy as np

from glassboost.data.profile import first_row
from glassboost.data.quantiles import keys_of, values_of
from glassboost.foundation.arrays import Array, Doubles, Floats, Longs, Records
from glassboost.foundation.collective import Collective
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.record_types import CALIBRATION, PREDICTED_CLASS, worst_row_dtype
from glassboost.foundation.sorting import sort_keys

N_CALIBRATION_BINS = 20
N_WORST_ROWS = 100


def calibration(
    outputs: Floats,
    label: Floats,
    weight: Floats | None,
    is_multiclass: bool,
    collective: Collective,
) -> Records:
    """Compare each output with its label, in bins of about equal counts, from low to high.

    outputs : (rows, outputs), finite, on the label's scale
    label, weight : (rows, label columns) and (rows,)
    """
    parts = []
    for k in [*range(outputs.shape[1]), *([PREDICTED_CLASS] if is_multiclass else [])]:
        if k == PREDICTED_CLASS:
            output, target = outputs.max(axis=1), label[:, 0] == outputs.argmax(axis=1)
        else:
            output = np.ascontiguousarray(outputs[:, k])
            target = label[:, 0] == k if is_multiclass else label[:, min(k, label.shape[1] - 1)]
        bins = _equal_count_bins(output, collective)
        out = np.zeros(N_CALIBRATION_BINS, CALIBRATION)
        out["output"], out["bin"] = k, np.arange(len(out))
        out["n_rows"] = collective.allreduce(np.bincount(bins, minlength=len(out)))
        out["weight"] = out["n_rows"] if weight is None else _sums(bins, weight, collective)
        means = {"mean_output": output, "mean_label": target, "share_below": target <= output}
        for name, values in means.items():
            terms = values if weight is None else values * weight.astype(np.float64)
            out[name] = _sums(bins, terms, collective) / np.maximum(out["weight"], 1e-300)
        parts.append(out[out["weight"] > 0])
    return np.concatenate(parts)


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


def _equal_count_bins(values: Floats, collective: Collective) -> Longs:
    n_rows = int(collective.allreduce(np.array([len(values)]))[0])
    sort_keys(keys := keys_of(values))
    ascending = values_of(keys[:: max(n_rows // 10_000, 1)])
    ascending = np.sort(np.concatenate(collective.allgather(ascending)))
    bins = np.zeros(len(values), np.uint8)
    for i in range(1, N_CALIBRATION_BINS if n_rows else 0):
        bins += values >= ascending[len(ascending) * i // N_CALIBRATION_BINS]
    return bins.astype(np.int64)


def _sums(bins: Longs, values: Array, collective: Collective) -> Doubles:
    terms, scale = (
        (values.astype(np.int64), 1) if values.dtype == bool else to_fixed(values, collective)
    )
    sums = np.zeros(N_CALIBRATION_BINS, np.int64)
    np.add.at(sums, bins, terms)
    return collective.allreduce(sums) / scale
