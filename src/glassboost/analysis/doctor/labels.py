"""Labels that are probably wrong. Hard rows are not: their errors thin out away from a boundary."""

import math
from typing import Any

import numpy as np

from glassboost.analysis.doctor import curves
from glassboost.analysis.doctor.case import BINARY, MULTICLASS, Case, Columns, Row
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError, rounded
from glassboost.analysis.doctor.regions import first_regions
from glassboost.foundation.arrays import Array, Doubles, Longs
from glassboost.foundation.record_types import PERCENTS, PREDICTED_CLASS

Sign = tuple[str, dict[str, Any]]

_LOG_LOSSES = (*BINARY[:2], *MULTICLASS)
# Those whose loss an outlying label dominates.
_MEAN_FITTING = ("reg:squarederror", "count:poisson", "reg:gamma", "reg:tweedie")
# The metric that is the mean loss, and the way from the one to the other.
_LOSS_METRICS = {"logloss": (1.0, 1), "mlogloss": (1.0, 1), "rmse": (0.5, 2)}
# A model contradicts a label that it gives less than the first, and is unsure up to the second.
_DOUBTS, _LATE_DOUBTS = (0.2, 0.6), (0.6, 0.85)


def suspect_labels(case: Case) -> Finding | None:
    if case.is_custom:
        raise NoEvidenceError("a custom objective has no loss to rank the rows by")
    outliers = _outlying_gradients if case.is_private else _outliers
    if case.objective in _MEAN_FITTING and (finding := outliers(case)):
        return finding
    if case.objective not in (*_LOG_LOSSES, "reg:squarederror"):
        return None
    sign = _held_out_rows_fit_better(case)
    if case.objective in _LOG_LOSSES and len(case.role("label")) == 1:
        sign = sign or _confident_errors(case) or _error_floor(case) or _even_impurity(case)
    if sign is None:
        return None
    rows = case.columns("worst_rows", dataset=None)
    suspects = rows["row"][np.argsort(-_unweighted_loss(rows), kind="stable")]
    if case.objective in _LOG_LOSSES:
        suspects = suspects[
            : max(np.count_nonzero(_unweighted_loss(rows) > -math.log(_DOUBTS[1])), 10)
        ]
    return Finding(
        "suspect-labels",
        "warning",
        sign[0],
        sign[1] | {"rows": suspects},
        f"Check the labels of {_which(suspects)}, then correct or drop the wrong ones, and find "
        "what made them so.",
        {"review_rows": suspects},
    )


def _which(rows: Longs) -> str:
    if not len(rows):
        return "the training rows of highest loss, which this trace does not name"
    more = f" and {len(rows) - 5} more in the evidence" if len(rows) > 5 else ""
    return f"training rows {', '.join(map(str, rows[:5]))}{more}"


def _unweighted_loss(rows: Columns) -> Doubles:
    return np.nan_to_num(rows["loss"] / rows["weight"])


def _outliers(case: Case) -> Finding | None:
    labels = case.role("label")
    rows = case.columns("worst_rows", dataset=None)
    for column, label in enumerate(labels):
        values = rows["label"].reshape(-1, len(labels))[:, column].astype(np.float64)
        for side in (1, -1):
            reach = _reach_of_sound_labels(case, label, side * (values - label["p50"]), side)
            if reach is None:
                continue
            fence = label["p50"] + side * reach
            suspects = rows["row"][side * (values - fence) > 0]
            word, extreme = ("above", label["max"]) if side > 0 else ("below", label["min"])
            which = f" of column {column}" if len(labels) > 1 else ""
            return Finding(
                "suspect-labels",
                "warning",
                f"Half of the labels{which} lie from {label['p25']:.5g} to {label['p75']:.5g}, "
                f"but some lie {word} {fence:.5g}, apart from all others"
                f" and as far as {extreme:.5g}. They dominate "
                "the loss, and look like another unit or a code for 'unknown'.",
                {"rows": suspects, "column": column, "fence": fence, "extreme": extreme},
                f"Correct or drop the labels {word} {fence:.5g}, such as those of "
                f"{_which(suspects)}. If they are real, use objective='reg:absoluteerror'.",
                {f"drop_labels_{word}": fence},
            )
    return None


def _outlying_gradients(case: Case) -> Finding | None:
    """A private trace has no labels' percentiles, but the rough shape of the first gradients."""
    if case.objective != "reg:squarederror" or not _has_plain_first_gradient(case):
        return None
    lower, upper = case.summary("gradient")["percentiles"][0][np.isin(PERCENTS, (25, 75))]
    # Labels that are nearly all alike have no spread to measure by.
    if not upper > lower:
        return None
    for side, word in ((1, "above"), (-1, "below")):
        if (reach := _gap_in_first_gradients(case, upper - lower, side)) is not None:
            n_spreads = rounded(reach / (upper - lower))
            return Finding(
                "suspect-labels",
                "warning",
                f"Some labels lie more than {n_spreads:g} interquartile ranges {word} the median, "
                "apart from all others. They dominate the loss, and look like another unit or a "
                "code for 'unknown'.",
                {"rows": [], "column": 0, "side": word, "interquartile_ranges": n_spreads},
                "Correct or drop those labels, which a private trace does not name. If they are "
                "real, use objective='reg:absoluteerror'.",
            )
    return None


def _gap_in_first_gradients(case: Case, spread: float, side: int) -> float | None:
    """The first gradients are the labels, turned round, and have finer percentiles."""
    levels = -side * case.summary("gradient")["percentiles"][0][::-side].astype(np.float64)
    distances = np.maximum(levels[PERCENTS >= 75] - levels[PERCENTS == 50], spread / 2)
    # In the yardstick, none is more than 2.2 times the one before.
    reach = _first_jump(distances, 4.5 if case.n_rows >= 1000 else 8)
    # Wrong labels may straddle a percentile. From the 90th to the 99th the yardstick grows 5
    # times, and the three rows that set the 99th of 300 seldom treble that.
    if reach is None and case.n_rows >= 300 and distances[-1] > 15 * distances[-3]:
        reach = _first_jump(distances[-3:], 3)
    return reach


def _reach_of_sound_labels(case: Case, label: Row, worst: Doubles, side: int) -> float | None:
    """Return how far from the median the sound labels reach towards `side`, if others lie beyond.

    `worst` holds the worst rows' distances from the median. The yardstick is the heaviest tail
    that has a variance: Pareto's, of index 2.
    """
    near, far = (label["p75"], label["p99"]) if side > 0 else (label["p25"], label["p1"])
    near, far = abs(near - label["p50"]), abs(far - label["p50"])
    spread = label["p75"] - label["p25"]
    reach = None
    if spread > 0 and case.objective == "reg:squarederror" and _has_plain_first_gradient(case):
        reach = _gap_in_first_gradients(case, spread, side)
    elif spread > 0:
        reach = _first_jump(np.array([max(near, spread / 2), far]), 100)
    elif side > 0 and case.objective == "count:poisson":
        counts = np.array(case.dataset()["class_counts"])
        reach = _first_jump(np.flatnonzero(counts[1:]) + 1.0, 10) or _first_jump(
            np.array([1, far]), 100
        )
    if reach is not None or not far:
        return reach
    beyond = np.sort(worst[worst > far])[::-1]
    steps, ranks = np.append(beyond, 2 * far), np.arange(1, len(beyond) + 1)
    # In the yardstick, the k-th largest is r times the next with a chance of r^-2k.
    ratios = steps[:-1] / steps[1:]
    gaps = np.flatnonzero((ratios >= 2.5) & (2 * ranks * np.log(ratios) > 6))
    if len(gaps):
        return math.sqrt(steps[gaps[-1]] * steps[gaps[-1] + 1])
    if spread > 0:
        # Without a gap, the tail may still outrun the power law that the percentiles lie on.
        growth = math.log(far / max(near, spread / 2)) / math.log(25)
        foreseen = far * np.maximum(case.n_rows / 100 / ranks, 1) ** max(growth, 0.25)
        if (beyond > 2.5 * foreseen)[4:].any():
            return float(2 * far)
    return None


def _first_jump(ascending: Array, factor: float) -> float | None:
    """Return the middle of the first step of more than `factor` times."""
    jumps = np.flatnonzero(ascending[1:] > factor * ascending[:-1])
    return math.sqrt(ascending[jumps[0]] * ascending[jumps[0] + 1]) if len(jumps) else None


def _has_plain_first_gradient(case: Case) -> bool:
    is_plain = not (case.role("weight") or case.role("offset") or case.is_resumed)
    return is_plain and len(case.role("label")) == 1


def _held_out_rows_fit_better(case: Case) -> Sign | None:
    """A model fits its own rows at least as well as new ones, unless their labels are noisier."""
    if not case.held_out or case.role("weight") or case.params["scale_pos_weight"] != 1:
        return None
    name, losses = case.held_out[0], case.summary("loss")
    own = "rmse" if case.objective == "reg:squarederror" else "logloss"
    curve = next((c for c in curves.curves_of(case, name) if c.name.endswith(own)), None)
    if curve is None or case.role("weight", name) or len(case.role("label")) > 1:
        return None
    factor, power = _LOSS_METRICS.get(curve.name, (math.nan, 1))
    # A round's training loss is that of its start, and its metric that of its end.
    _, before, after = np.intersect1d(
        losses["iteration"] - 1, curve.iterations, return_indices=True
    )
    if not len(before):
        return None
    training, held_out = losses["mean"][before], factor * curve.values[after] ** power
    # A set can be easier through its labels' shares or spread alone, which does not count.
    head_start = max(_constant_loss(case, None) - _constant_loss(case, name), 0)
    gaps = training - held_out - head_start * held_out / _constant_loss(case, name)
    squares = np.square(losses["percentiles"][before].astype(np.float64)).mean(axis=1)
    squares += np.nan_to_num(np.square(losses["max"][before].astype(np.float64))) / case.n_rows
    n_held_out = case.dataset(name)["n_rows"]
    errors = np.sqrt((squares - training**2) * (1 / n_held_out + 1 / case.n_rows))
    deviations = np.nan_to_num(gaps / errors) * (gaps > training / 20)
    at = int(deviations.argmax())
    # Fitting favours the training rows, so chance alone gives under three standard errors.
    if deviations[at] < 3:
        return None
    iteration = curve.iterations[after[at]]
    return (
        f"After round {iteration}, the loss is {training[at]:.4g} on the training rows but only "
        f"{held_out[at]:.4g} on {name!r}, which the model has not seen. So the training labels "
        "are the noisier ones.",
        {"dataset": name, "iteration": iteration}
        | {"training_loss": training[at], "held_out_loss": held_out[at]},
    )


def _constant_loss(case: Case, dataset: str | None) -> float:
    """Return the loss of the best constant."""
    if case.objective == "reg:squarederror":
        return float(case.role("label", dataset)[0]["std"] ** 2 / 2) or math.inf
    counts = np.array([count for count in case.dataset(dataset)["class_counts"] if count], float)
    shares = counts / counts.sum()
    return float(-(shares * np.log(shares)).sum()) or math.inf


def _confident_errors(case: Case) -> Sign | None:
    """Find more rows that the model flatly contradicts than its unsure rows lead one to expect.

    With sound labels, unsure rows outnumber contradicted ones several times. Wrong labels are
    spread over the easy rows too, so they leave a hump of high losses beyond a gap.
    """
    counts = np.array(case.dataset()["class_counts"])
    if not len(counts) or case.params["scale_pos_weight"] != 1:
        return None
    # The rows of a rare class are contradicted whenever the features say little.
    most = min(0.2, (1 - counts.max() / counts.sum()) / 3)
    found = []
    losses = _unweighted_loss(case.columns("worst_rows", dataset=None))
    # Long training half learns the wrong labels, and grows surer still of the rest.
    for limits in (_DOUBTS, _LATE_DOUBTS):
        if len(losses) and losses.min() < -math.log(limits[1]):
            found.append(
                (limits[0], *(np.sum(losses > -math.log(p)) / case.n_rows for p in limits))
            )
    if not case.role("weight"):
        levels = np.log(np.maximum(case.summary("loss")["percentiles"], 1e-9))
        bounds = np.log(-np.log(_DOUBTS))
        for of_round in levels[levels[:, -1] > bounds[0]][::-1]:
            found.append((_DOUBTS[0], *(1 - np.interp(bounds, of_round, PERCENTS / 100))))
    for limit, contradicted, doubted in found:
        unsure = doubted - contradicted
        if 10 / case.n_rows <= contradicted <= most and contradicted > unsure:
            return (
                f"About {contradicted:.1%} of the training rows have a label to which the model "
                f"gives under {limit:.0%}, yet it is unsure of only {unsure:.1%}. Hard rows would "
                "lie near the boundary; these lie deep among another class.",
                {"contradicted_share": contradicted, "unsure_share": unsure},
            )
    return None


def _error_floor(case: Case) -> Sign | None:
    """Find a held-out error rate that stops falling, however sure the model gets."""
    if not case.held_out:
        return None
    name = case.held_out[0]
    bins = case.calibration(name)
    own = bins["output"] == (PREDICTED_CLASS if case.objective in MULTICLASS else 0)
    if own.sum() < 12:
        return None
    confidence, errors, sizes = (
        bins["mean_output"][own],
        1 - bins["mean_label"][own],
        bins["n_rows"][own],
    )
    if case.objective not in MULTICLASS:
        middle = 0.5 if case.objective == "binary:logistic" else 0.0
        errors = np.where(confidence > middle, errors, 1 - errors)
        confidence = np.abs(confidence - middle)
    quarters = np.array_split(np.argsort(-confidence, kind="stable"), 4)
    first, second, third, last = (np.average(errors[q], weights=sizes[q]) for q in quarters)
    counts = np.array(case.dataset(name)["class_counts"] or [1])
    is_strong = np.average(errors, weights=sizes) < 0.8 * (1 - counts.max() / counts.sum())
    # A weak model's errors also grow slowly from quarter to quarter, but by equal steps.
    is_flat = first >= 0.6 * second and (second < 0.3 * last or first >= 0.7 * third)
    if not (is_strong and is_flat and first < 0.25 and first * sizes[quarters[0]].sum() >= 8):
        return None
    return (
        f"On {name!r}, the model is wrong on {first:.1%} of the quarter of the rows that it is "
        f"surest of, and on {second:.1%} of the next. Such a floor is the mark of labels that are "
        "wrong at random, at about that rate.",
        {"dataset": name, "error_floor": first},
    )


def _even_impurity(case: Case) -> Sign | None:
    """Find the same floor in the training rows: the first tree's purest regions are all as impure.

    With sound labels, the purest quarter of the rows has at most about half the errors of the next.
    """
    # In fewer rows, real slopes do not beat chance, and pruning flattens them.
    is_legible = case.objective in BINARY[:2] and case.n_rows >= 400
    regions = first_regions(case) if is_legible else None
    if regions is None:
        return None
    first, second, third, last = errors = regions.by_quarter(regions.n_errors)
    size, rarer = regions.n_rows.sum() / 4, min(case.dataset()["class_counts"]) / case.n_rows
    # Under 4%, the rows that one tree's boxes cut wrongly explain it; from 18%, a weak model does.
    if not (0.04 <= first < 0.18 and first * size >= 8 and errors.mean() < 0.85 * rarer):
        return None
    if regions.by_quarter(regions.n_rows * regions.is_even)[:2].mean() < 0.5:
        return None
    standard_error = math.sqrt((first * (1 - first) + 0.55**2 * second * (1 - second)) / size)
    is_half_flat = first - 0.55 * second > 3 * standard_error and second < last / 2
    # A few errors cannot show the slope within a region, so then the floor must be most of them.
    is_flat = first >= 0.65 * third and (first * size >= 25 or first >= 0.62 * errors.mean())
    if not (is_half_flat or is_flat):
        return None
    return (
        f"Even in the purest quarter of the training rows that the first tree finds, {first:.1%} "
        f"have the other label, and {second:.1%} in the next. No feature tells them apart. Such a "
        "floor is the mark of labels that are wrong at random, at about that rate.",
        {"error_floor": first},
    )
