"""Whether the outputs mean what they say."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from glassboost.analysis.doctor import curves, fit
from glassboost.analysis.doctor.case import LOGIT_LINK, MULTICLASS, Case, Columns
from glassboost.analysis.doctor.chance import DEVIATIONS
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError, Severity, rounded
from glassboost.analysis.doctor.rows import RARE_RATIO
from glassboost.analysis.doctor.shift import feature_shift
from glassboost.foundation.record_types import PREDICTED_CLASS

_PROBABILITIES = ("binary:logistic", "reg:logistic", *MULTICLASS)
_RATES = ("count:poisson", "reg:gamma", "reg:tweedie")
# Forecasts that are off by five points in a hundred, or by a fifth of themselves, mislead.
_NOTABLE_GAP, _NOTABLE_RATIO = 0.05, 1.2


class Bias(NamedTuple):
    """An output whose mean is not its label's. `shift` would put its margins right."""

    output: int
    mean_output: float
    mean_label: float
    shift: float


def miscalibrated(case: Case) -> Finding | None:
    if case.is_custom:
        raise NoEvidenceError("a custom objective has no link to the labels' scale")
    if case.objective not in (*_PROBABILITIES, *_RATES, "reg:squarederror"):
        return None
    name = next(iter(case.held_out), None)
    bins, scale = case.calibration(name), case.params["scale_pos_weight"]
    bias = _largest_bias(case, name, bins)
    if bias is not None and scale != 1 and case.objective in LOGIT_LINK:
        return _of_scale_pos_weight(case, name, bias)
    if name is None:
        case.require_held_out()
    if bias is not None and _labels_differ(case, bias):
        return _of_other_labels(case, name, bias)
    if _has_another_cause(case):
        return None
    if bias is not None:
        return _of_unknown_cause(case, name, bias)
    return _of_confidence(case, name, bins) if case.objective in _PROBABILITIES else None


def _labels_differ(case: Case, bias: Bias) -> bool:
    """Whether the training labels, as weighted, account for half of the bias or more."""
    bins = case.calibration(None)
    own = bins["output"] == bias.output
    trained_on = np.average(bins["mean_label"][own], weights=bins["weight"][own])
    return bool((trained_on - bias.mean_label) / (bias.mean_output - bias.mean_label) > 0.5)


def _has_another_cause(case: Case) -> bool:
    """These three silence only the miscalibration that the labels and weights do not explain."""
    for rule in (fit.overfitting, fit.undertrained, feature_shift):
        with suppress(NoEvidenceError):
            if (finding := rule(case)) and finding.severity != "info":
                return True
    return False


def _largest_bias(case: Case, name: str | None, bins: Columns) -> Bias | None:
    labels, found = case.role("label", name), []
    outputs = np.unique(bins["output"][bins["output"] >= 0])
    variance = _inverse_size(case, name) + (name is not None) * _inverse_size(case, None)
    for output in outputs.tolist():
        own = bins["output"] == output
        predicted, actual = (
            float(np.average(bins[column][own], weights=bins["weight"][own]))
            for column in ("mean_output", "mean_label")
        )
        gap, std = abs(predicted - actual), labels[min(output, len(labels) - 1)]["std"]
        if case.objective in _PROBABILITIES:
            middle = (predicted + actual) / 2
            std, shift = (
                math.sqrt(max(middle * (1 - middle), 0)),
                _logit(actual) - _logit(predicted),
            )
            is_notable = abs(shift) > math.log(_NOTABLE_RATIO)
        elif case.objective in _RATES:
            shift = float(np.log(max(actual, 1e-12) / np.float64(predicted)))
            is_notable = abs(shift) > math.log(_NOTABLE_RATIO)
        else:
            shift, is_notable = actual - predicted, gap > (_NOTABLE_RATIO - 1) * std
        least = math.sqrt(DEVIATIONS**2 + 2 * math.log(len(outputs)))
        if is_notable and gap > least * std * math.sqrt(variance):
            found.append(Bias(output, predicted, actual, shift))
    return max(found, key=lambda bias: abs(bias.shift), default=None)


def _inverse_size(case: Case, name: str | None) -> float:
    """Return one over the effective number of rows, which uneven weights lower."""
    spread = sum((weight["std"] / weight["mean"]) ** 2 for weight in case.role("weight", name))
    return float((1 + spread) / case.dataset(name)["n_rows"])


def _logit(share: float) -> float:
    share = min(max(share, 1e-9), 1 - 1e-9)
    return math.log(share / (1 - share))


def _describe(case: Case, name: str | None, bias: Bias) -> tuple[str, dict[str, Any]]:
    which = f" of output {bias.output}" if case.trace.n_outputs > 1 else ""
    where = "the training rows" if name is None else repr(name)
    message = (
        f"On {where}, the predictions{which} average {bias.mean_output:.4g}, and the labels "
        f"{bias.mean_label:.4g}."
    )
    return message, {"dataset": name, **bias._asdict()}


def _of_scale_pos_weight(case: Case, name: str | None, bias: Bias) -> Finding:
    message, evidence = _describe(case, name, bias)
    scale, counts = case.params["scale_pos_weight"], case.dataset()["class_counts"]
    # Against a rare class it is a fair trade, unless the run is judged by its probabilities.
    is_trade = bool(counts) and max(counts) >= RARE_RATIO * min(counts)
    severity: Severity = "warning"
    if is_trade and "logloss" not in case.params["eval_metric"]:
        severity = "info"
    return Finding(
        "miscalibrated",
        severity,
        f"{message} scale_pos_weight={scale:g} multiplies the odds, so the outputs rank the rows "
        "but are not probabilities.",
        evidence | {"scale_pos_weight": scale},
        f"For probabilities, set scale_pos_weight=1, or add {bias.shift:.3g} to the margins.",
        {"params": {"scale_pos_weight": 1.0}},
    )


def _of_other_labels(case: Case, name: str | None, bias: Bias) -> Finding:
    message, evidence = _describe(case, name, bias)
    shift = f"add {bias.shift:.4g} to the margins"
    if case.role("weight") and not case.role("weight", name):
        return Finding(
            "miscalibrated",
            "warning",
            f"{message} The training rows are weighted and those of {name!r} are not.",
            evidence,
            f"Train without the weights, or {shift}. If the weights describe the rows that you "
            f"will score, give them to {name!r} too.",
            {"drop_weights": True},
        )
    return Finding(
        "miscalibrated",
        "warning",
        f"{message} The training labels are not like these, as after resampling or a drift.",
        evidence,
        f"Train on rows drawn as those of {name!r} were, or {shift}.",
        {"shift_margins": {"output": bias.output, "by": bias.shift}},
    )


def _of_unknown_cause(case: Case, name: str | None, bias: Bias) -> Finding:
    message, evidence = _describe(case, name, bias)
    return Finding(
        "miscalibrated",
        "warning",
        f"{message} The training labels are like these, so the model has not reached their level.",
        evidence,
        f"Add {bias.shift:.4g} to the margins, or train for longer from an estimated base_score.",
        {"shift_margins": {"output": bias.output, "by": bias.shift}},
    )


def _of_confidence(case: Case, name: str | None, bins: Columns) -> Finding | None:
    """Find probabilities that are right on average, but too bold or too timid."""
    with suppress(NoEvidenceError):
        stopping = curves.early_stopping(case)
        if stopping and stopping.curve.is_loss and stopping.curve.dataset == name:
            return None  # The bins are of the last round; the chosen one has the least loss.
    if case.objective in MULTICLASS:
        bins = {key: values[bins["output"] == PREDICTED_CLASS] for key, values in bins.items()}
        stated, right = bins["mean_output"], bins["mean_label"]
    else:
        is_high = bins["mean_output"] > 0.5
        stated, right = (
            np.where(is_high, bins[k], 1 - bins[k]) for k in ("mean_output", "mean_label")
        )
    if not len(stated):
        raise NoEvidenceError("the trace does not compare the predicted class with the label")
    confidence, accuracy = (float(np.average(of, weights=bins["weight"])) for of in (stated, right))
    noise = math.sqrt(0.25 * _inverse_size(case, name))
    if abs(confidence - accuracy) < max(_NOTABLE_GAP, DEVIATIONS * noise):
        return None
    # The factor that maps the stated odds of being right to the true ones.
    chance = _logit(1 / max(case.params["num_class"], 2))
    factor = rounded((_logit(accuracy) - chance) / (_logit(confidence) - chance))
    return Finding(
        "miscalibrated",
        "warning",
        f"On {name!r}, the model gives its predicted class {confidence:.1%} on average, and is "
        f"right in {accuracy:.1%}: it is too {'bold' if confidence > accuracy else 'timid'}.",
        {"dataset": name, "confidence": confidence, "accuracy": accuracy},
        f"Stop early by {'mlogloss' if case.objective in MULTICLASS else 'logloss'}, or multiply "
        f"the margins by about {factor:g}.",
        {
            "params": {"eval_metric": "mlogloss" if case.objective in MULTICLASS else "logloss"},
            "train": {"num_boost_round": 1000, "early_stopping_rounds": 20},
        },
    )
