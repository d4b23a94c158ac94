"""The rule `suspect-labels`: find labels that are probably wrong.

Rows that are only hard to predict lie near a class boundary. Wrong labels also occur far from it,
where the model is confident. Most checks here use that difference.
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

# What one check found: a message and its evidence.
Symptom = tuple[str, dict[str, Any]]

_LOG_LOSSES = (*BINARY_LOG_LOSS, *MULTICLASS)
# These objectives predict a mean, so one extreme label can dominate their loss.
_MEAN_OBJECTIVES = (
    *("reg:squarederror", "count:poisson", "reg:gamma", "reg:tweedie"),
    *("reg:expectileerror", "reg:normal"),
)
# For each metric that measures the loss: mean loss = factor * metric ** power.
_LOSS_METRICS = {"logloss": (1.0, 1), "mlogloss": (1.0, 1), "rmse": (0.5, 2)}
# Two limits on the probability that the model gives to a row's own label. Below the first, the row
# is "contradicted". Between the two, the model is "unsure". "Doubted" means either. The late limits
# are for models that were trained for many rounds.
_PROBABILITY_LIMITS, _LATE_PROBABILITY_LIMITS = (0.2, 0.6), (0.6, 0.85)


def suspect_labels(run: RunView) -> Finding | None:
    if run.is_custom:
        raise NoEvidenceError("a custom objective has no loss to rank the rows by")
    if run.objective in _MEAN_OBJECTIVES and (finding := outlying_labels(run)):
        return finding
    if run.objective not in (*_LOG_LOSSES, "reg:squarederror"):
        return None
    symptom = _held_out_rows_fit_better(run)
    # A linear model is also confidently wrong wherever the true pattern is not linear.
    if run.objective in _LOG_LOSSES and len(recorded.labels(run)) == 1 and not run.is_linear:
        symptom = symptom or _confident_errors(run) or _error_floor(run) or _impurity_floor(run)
    if symptom is None:
        return None
    message, evidence = symptom
    rows = run.columns("worst_rows", dataset=None)
    suspects = rows["row"][np.argsort(-_unweighted_loss(rows), kind="stable")]
    if run.objective in _LOG_LOSSES:
        n_doubted = np.count_nonzero(_unweighted_loss(rows) > -math.log(_PROBABILITY_LIMITS[1]))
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


def _held_out_rows_fit_better(run: RunView) -> Symptom | None:
    """Detect a validation loss that is clearly below the training loss.

    A model normally fits its training rows at least as well as new rows. If it does not, the
    training labels are probably noisier.
    """
    if (
        not validation.profiled_sets(run)
        or recorded.weights(run)
        or run.params()["scale_pos_weight"] != 1
    ):
        return None
    name, losses = validation.profiled_sets(run)[0], recorded.summary(run, "loss")
    metric = "rmse" if run.objective == "reg:squarederror" else "logloss"
    curve = next((c for c in curves.curves_of(run, name) if c.name.endswith(metric)), None)
    if curve is None or recorded.weights(run, name) or len(recorded.labels(run)) > 1:
        return None
    if math.isinf(_constant_loss(run, name)):  # Rows that all have one label are no fair sample.
        return None
    factor, power = _LOSS_METRICS.get(curve.name, (math.nan, 1))
    # The training loss is recorded before a round's trees are added, and the metric after.
    _, before, after = np.intersect1d(
        losses["iteration"] - 1, curve.iterations, return_indices=True
    )
    if not len(before):
        return None
    training, held_out = losses["mean"][before], factor * curve.values[after] ** power
    # Subtract the part of the gap that comes only from other class shares or less label variance.
    advantage = max(_constant_loss(run, None) - _constant_loss(run, name), 0)
    gaps = training - held_out - advantage * held_out / _constant_loss(run, name)
    # Estimate the mean squared loss from its percentiles, to get the gap's standard error.
    squares = np.square(losses["percentiles"][before].astype(np.float64)).mean(axis=1)
    squares += np.nan_to_num(np.square(losses["max"][before].astype(np.float64))) / run.n_rows
    n_held_out = recorded.dataset(run, name)["n_rows"]
    errors = np.sqrt((squares - training**2) * (1 / n_held_out + 1 / run.n_rows))
    # The gap in standard errors. A gap of 5% of the training loss or less is ignored.
    z_scores = np.nan_to_num(gaps / errors) * (gaps > training / 20)
    at = int(z_scores.argmax())
    # Training lowers the training loss most, so chance seldom gives a gap of 3 standard errors.
    if z_scores[at] < 3:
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
    """Return the loss of the best constant prediction, or infinity if that loss is 0."""
    if run.objective == "reg:squarederror":
        return float(recorded.labels(run, dataset)[0]["std"] ** 2 / 2) or math.inf
    counts = np.array(
        [count for count in recorded.dataset(run, dataset)["class_counts"] if count], float
    )
    shares = counts / counts.sum()
    return float(-(shares * np.log(shares)).sum()) or math.inf


def _confident_errors(run: RunView) -> Symptom | None:
    """Detect more contradicted rows than unsure rows (see `_PROBABILITY_LIMITS`).

    With correct labels, unsure rows outnumber contradicted ones several times. Wrong labels occur
    among the easy rows too, so they form a separate group of high losses.
    """
    counts = np.array(recorded.dataset(run)["class_counts"])
    if not len(counts) or run.params()["scale_pos_weight"] != 1:
        return None
    # With weak features, the model also contradicts the correct labels of a rare class. So accept
    # only a share that is well below the share of rows outside the largest class.
    max_share = min(0.2, (1 - counts.max() / counts.sum()) / 3)
    # Each estimate is (lower limit, share of contradicted rows, share of doubted rows).
    estimates = []
    losses = _unweighted_loss(run.columns("worst_rows", dataset=None))
    # Long training raises the probability of all labels, even wrong ones, so try higher limits.
    for limits in (_PROBABILITY_LIMITS, _LATE_PROBABILITY_LIMITS):
        if len(losses) and losses.min() < -math.log(limits[1]):
            estimates.append(
                (limits[0], *(np.sum(losses > -math.log(p)) / run.n_rows for p in limits))
            )
    if not recorded.weights(run):
        levels = np.log(np.maximum(recorded.summary(run, "loss")["percentiles"], 1e-9))
        bounds = np.log(-np.log(_PROBABILITY_LIMITS))
        for of_round in levels[levels[:, -1] > bounds[0]][::-1]:
            estimates.append(
                (_PROBABILITY_LIMITS[0], *(1 - np.interp(bounds, of_round, PERCENTS / 100)))
            )
    for limit, contradicted, doubted in estimates:
        unsure = doubted - contradicted
        if 10 / run.n_rows <= contradicted <= max_share and contradicted > unsure:
            return (
                f"About {contradicted:.1%} of the training labels look wrong: the model gives them "
                f"a probability under {limit:.0%}. It is unsure of only {unsure:.1%} of the rows, "
                "so these are not just hard rows near a class boundary.",
                {"contradicted_share": contradicted, "unsure_share": unsure},
            )
    return None


def _error_floor(run: RunView) -> Symptom | None:
    """Detect a validation error rate that stays high even where the model is most confident.

    The rows are divided into four quarters by confidence, the most confident first. With correct
    labels, the error rate falls towards 0 in the first. With random label errors, it cannot.
    """
    if not validation.profiled_sets(run):
        return None
    name = validation.profiled_sets(run)[0]
    bins = recorded.calibration(run, name)
    is_used_bin = bins["output"] == (PREDICTED_CLASS if run.objective in MULTICLASS else 0)
    if is_used_bin.sum() < 12:
        return None
    confidence, errors, sizes = (
        bins["mean_output"][is_used_bin],
        1 - bins["mean_label"][is_used_bin],
        bins["n_rows"][is_used_bin],
    )
    if run.objective not in MULTICLASS:
        middle = 0.5 if run.objective == "binary:logistic" else 0.0
        errors = np.where(confidence > middle, errors, 1 - errors)
        confidence = np.abs(confidence - middle)
    quarters = np.array_split(np.argsort(-confidence, kind="stable"), 4)
    first, second, third, last = (np.average(errors[q], weights=sizes[q]) for q in quarters)
    counts = np.array(recorded.dataset(run, name)["class_counts"] or [1])
    # The model must make clearly fewer errors than always predicting the largest class.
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


def _impurity_floor(run: RunView) -> Symptom | None:
    """Detect that even the purest leaves of the first tree hold training rows of both classes.

    The rows are divided into four quarters by the purity of their leaf. With correct labels, the
    purest quarter usually has at most about half the errors of the next.
    """
    # With fewer rows, real splits are not significant and are pruned, which leaves mixed regions.
    is_applicable = run.objective in BINARY_LOG_LOSS and run.n_rows >= 400
    regions = first_regions(run) if is_applicable else None
    if regions is None:
        return None
    first, second, third, last = errors = regions.by_quarter(regions.n_errors)
    size = regions.n_rows.sum() / 4
    minority_share = min(recorded.dataset(run)["class_counts"]) / run.n_rows
    # An error rate under 4% is normal for a single tree. One of 18% or more suggests a weak model.
    if not (0.04 <= first < 0.18 and first * size >= 8 and errors.mean() < 0.85 * minority_share):
        return None
    if regions.by_quarter(regions.n_rows * regions.is_uniform)[:2].mean() < 0.5:
        return None
    standard_error = math.sqrt((first * (1 - first) + 0.55**2 * second * (1 - second)) / size)
    is_first_half_flat = first - 0.55 * second > 3 * standard_error and second < last / 2
    # Fewer than 25 errors cannot show a trend. Then the purest quarter must also have most of the
    # mean error rate.
    is_flat = first >= 0.65 * third and (first * size >= 25 or first >= 0.62 * errors.mean())
    if not (is_first_half_flat or is_flat):
        return None
    return (
        f"About {first:.1%} of the labels may be wrong at random. That many have the other class "
        "even in the quarter of the training rows where the first tree's leaves are purest, and no "
        f"feature separates them. In the next quarter it is {second:.1%}.",
        {"error_floor": first},
    )
