"""Labels that are probably wrong.

Rows that are only hard to predict lie near a class boundary. Wrong labels lie anywhere.
"""

import math
from typing import Any

import numpy as np

from glassboost.analysis.doctor import curves, recorded, validation
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError
from glassboost.analysis.doctor.outliers import outlying_labels, rows_text
from glassboost.analysis.doctor.regions import first_regions
from glassboost.analysis.doctor.tasks import BINARY_LOG_LOSS, MULTICLASS
from glassboost.analysis.view import Columns, RunView
from glassboost.foundation.arrays import Doubles
from glassboost.foundation.record_types import PERCENTS, PREDICTED_CLASS

# A message and its evidence.
Sign = tuple[str, dict[str, Any]]

_LOG_LOSSES = (*BINARY_LOG_LOSS, *MULTICLASS)
# Those whose loss an outlying label dominates.
_MEAN_FITTING = ("reg:squarederror", "count:poisson", "reg:gamma", "reg:tweedie")
# For each metric that measures the loss: mean loss = factor * metric ** power.
_LOSS_METRICS = {"logloss": (1.0, 1), "mlogloss": (1.0, 1), "rmse": (0.5, 2)}
# Limits on the probability that a model gives a row's label. Below the first, it contradicts the
# label. Up to the second, it is unsure. The late limits apply after long training.
_LIMITS, _LATE_LIMITS = (0.2, 0.6), (0.6, 0.85)


def suspect_labels(run: RunView) -> Finding | None:
    if run.is_custom:
        raise NoEvidenceError("a custom objective has no loss to rank the rows by")
    if run.objective in _MEAN_FITTING and (finding := outlying_labels(run)):
        return finding
    if run.objective not in (*_LOG_LOSSES, "reg:squarederror"):
        return None
    sign = _held_out_rows_fit_better(run)
    if run.objective in _LOG_LOSSES and len(recorded.labels(run)) == 1:
        sign = sign or _confident_errors(run) or _error_floor(run) or _impurity_floor(run)
    if sign is None:
        return None
    message, evidence = sign
    rows = run.columns("worst_rows", dataset=None)
    suspects = rows["row"][np.argsort(-_unweighted_loss(rows), kind="stable")]
    if run.objective in _LOG_LOSSES:
        n_doubted = np.count_nonzero(_unweighted_loss(rows) > -math.log(_LIMITS[1]))
        suspects = suspects[: max(n_doubted, 10)]
    return Finding(
        "suspect-labels",
        "warning",
        message,
        evidence | {"rows": suspects},
        f"Check the labels of {rows_text(suspects)}, correct or drop the wrong ones, and find "
        "out what caused them.",
        {"review_rows": suspects},
    )


def _unweighted_loss(rows: Columns) -> Doubles:
    return np.nan_to_num(rows["loss"] / rows["weight"])


def _held_out_rows_fit_better(run: RunView) -> Sign | None:
    """A model fits its own rows at least as well as new ones, unless their labels are noisier."""
    if (
        not validation.profiled_sets(run)
        or recorded.weights(run)
        or run.params()["scale_pos_weight"] != 1
    ):
        return None
    name, losses = validation.profiled_sets(run)[0], recorded.summary(run, "loss")
    own = "rmse" if run.objective == "reg:squarederror" else "logloss"
    curve = next((c for c in curves.curves_of(run, name) if c.name.endswith(own)), None)
    if curve is None or recorded.weights(run, name) or len(recorded.labels(run)) > 1:
        return None
    factor, power = _LOSS_METRICS.get(curve.name, (math.nan, 1))
    # A round's training loss is that of its start, and its metric that of its end.
    _, before, after = np.intersect1d(
        losses["iteration"] - 1, curve.iterations, return_indices=True
    )
    if not len(before):
        return None
    training, held_out = losses["mean"][before], factor * curve.values[after] ** power
    # Discount what a set gains only by its class shares or by a lower label variance.
    advantage = max(_constant_loss(run, None) - _constant_loss(run, name), 0)
    gaps = training - held_out - advantage * held_out / _constant_loss(run, name)
    squares = np.square(losses["percentiles"][before].astype(np.float64)).mean(axis=1)
    squares += np.nan_to_num(np.square(losses["max"][before].astype(np.float64))) / run.n_rows
    n_held_out = recorded.dataset(run, name)["n_rows"]
    errors = np.sqrt((squares - training**2) * (1 / n_held_out + 1 / run.n_rows))
    deviations = np.nan_to_num(gaps / errors) * (gaps > training / 20)
    at = int(deviations.argmax())
    # Fitting favours the training rows, so chance alone gives under three standard errors.
    if deviations[at] < 3:
        return None
    iteration = curve.iterations[after[at]]
    return (
        f"The training labels look noisier than those of {name!r}. After round {iteration}, the "
        f"loss is {training[at]:.4g} on the training rows but only {held_out[at]:.4g} on {name!r}, "
        "which the model has not seen.",
        {"dataset": name, "iteration": iteration}
        | {"training_loss": training[at], "held_out_loss": held_out[at]},
    )


def _constant_loss(run: RunView, dataset: str | None) -> float:
    """Return the loss of the best constant."""
    if run.objective == "reg:squarederror":
        return float(recorded.labels(run, dataset)[0]["std"] ** 2 / 2) or math.inf
    counts = np.array(
        [count for count in recorded.dataset(run, dataset)["class_counts"] if count], float
    )
    shares = counts / counts.sum()
    return float(-(shares * np.log(shares)).sum()) or math.inf


def _confident_errors(run: RunView) -> Sign | None:
    """Detect that the model contradicts more labels than it is unsure of.

    With correct labels, unsure rows outnumber contradicted ones several times. Wrong labels occur
    among the easy rows too, so they form a separate group of high losses.
    """
    counts = np.array(recorded.dataset(run)["class_counts"])
    if not len(counts) or run.params()["scale_pos_weight"] != 1:
        return None
    # The rows of a rare class are contradicted whenever the features say little.
    most = min(0.2, (1 - counts.max() / counts.sum()) / 3)
    found = []
    losses = _unweighted_loss(run.columns("worst_rows", dataset=None))
    # Long training partly learns the wrong labels, and becomes even surer of the others.
    for limits in (_LIMITS, _LATE_LIMITS):
        if len(losses) and losses.min() < -math.log(limits[1]):
            found.append((limits[0], *(np.sum(losses > -math.log(p)) / run.n_rows for p in limits)))
    if not recorded.weights(run):
        levels = np.log(np.maximum(recorded.summary(run, "loss")["percentiles"], 1e-9))
        bounds = np.log(-np.log(_LIMITS))
        for of_round in levels[levels[:, -1] > bounds[0]][::-1]:
            found.append((_LIMITS[0], *(1 - np.interp(bounds, of_round, PERCENTS / 100))))
    for limit, contradicted, doubted in found:
        unsure = doubted - contradicted
        if 10 / run.n_rows <= contradicted <= most and contradicted > unsure:
            return (
                f"About {contradicted:.1%} of the training labels look wrong: the model gives them "
                f"a probability under {limit:.0%}. It is unsure of only {unsure:.1%} of the rows, "
                "so these are not just hard rows near a class boundary.",
                {"contradicted_share": contradicted, "unsure_share": unsure},
            )
    return None


def _error_floor(run: RunView) -> Sign | None:
    """Find a held-out error rate that stops falling, however sure the model gets."""
    if not validation.profiled_sets(run):
        return None
    name = validation.profiled_sets(run)[0]
    bins = recorded.calibration(run, name)
    own = bins["output"] == (PREDICTED_CLASS if run.objective in MULTICLASS else 0)
    if own.sum() < 12:
        return None
    confidence, errors, sizes = (
        bins["mean_output"][own],
        1 - bins["mean_label"][own],
        bins["n_rows"][own],
    )
    if run.objective not in MULTICLASS:
        middle = 0.5 if run.objective == "binary:logistic" else 0.0
        errors = np.where(confidence > middle, errors, 1 - errors)
        confidence = np.abs(confidence - middle)
    quarters = np.array_split(np.argsort(-confidence, kind="stable"), 4)
    first, second, third, last = (np.average(errors[q], weights=sizes[q]) for q in quarters)
    counts = np.array(recorded.dataset(run, name)["class_counts"] or [1])
    is_strong = np.average(errors, weights=sizes) < 0.8 * (1 - counts.max() / counts.sum())
    # A weak model's errors also grow slowly from quarter to quarter, but by equal steps.
    is_flat = first >= 0.6 * second and (second < 0.3 * last or first >= 0.7 * third)
    if not (is_strong and is_flat and first < 0.25 and first * sizes[quarters[0]].sum() >= 8):
        return None
    return (
        f"About {first:.1%} of the labels may be wrong at random. On {name!r}, that is the error "
        "rate even in the quarter of the rows where the model is most confident. In the next "
        f"quarter it is {second:.1%}.",
        {"dataset": name, "error_floor": first},
    )


def _impurity_floor(run: RunView) -> Sign | None:
    """Find an error floor in the training rows: even the first tree's purest regions are mixed.

    With correct labels, the purest quarter of the rows has at most half the errors of the next.
    """
    # With fewer rows, real splits do not beat chance and are pruned, which looks like a floor.
    can_be_read = run.objective in BINARY_LOG_LOSS and run.n_rows >= 400
    regions = first_regions(run) if can_be_read else None
    if regions is None:
        return None
    first, second, third, last = errors = regions.by_quarter(regions.n_errors)
    size, rarer = regions.n_rows.sum() / 4, min(recorded.dataset(run)["class_counts"]) / run.n_rows
    # Under 4%, one tree's own mistakes explain the floor. From 18%, a weak model does.
    if not (0.04 <= first < 0.18 and first * size >= 8 and errors.mean() < 0.85 * rarer):
        return None
    if regions.by_quarter(regions.n_rows * regions.is_uniform)[:2].mean() < 0.5:
        return None
    standard_error = math.sqrt((first * (1 - first) + 0.55**2 * second * (1 - second)) / size)
    is_half_flat = first - 0.55 * second > 3 * standard_error and second < last / 2
    # With under 25 errors a trend would not show, so the floor must then explain most errors.
    is_flat = first >= 0.65 * third and (first * size >= 25 or first >= 0.62 * errors.mean())
    if not (is_half_flat or is_flat):
        return None
    return (
        f"About {first:.1%} of the labels may be wrong at random. That many have the other class "
        "even in the quarter of the training rows where the first tree's leaves are purest, and no "
        f"feature separates them. In the next quarter it is {second:.1%}.",
        {"error_floor": first},
    )
