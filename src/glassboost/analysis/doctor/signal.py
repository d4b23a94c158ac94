"""Whether there is anything to learn."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from glassboost.analysis.doctor import curves
from glassboost.analysis.doctor.case import Case
from glassboost.analysis.doctor.chance import RISK, chance_gains
from glassboost.analysis.doctor.curves import Curve
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError

# With fewer rows, a feature that explains a twentieth of the variance does not stand out.
_FEWEST_ROWS = 400


def no_signal(case: Case) -> Finding | None:
    if finding := _nothing_varies(case):
        return finding
    deviations, curve = _held_out_association(case), None
    with suppress(NoEvidenceError):
        curve = curves.validation_curve(case)
    is_related = deviations is not None and deviations > 3
    if is_related and (curve is None or not curve.is_loss or _has_improved(curve)):
        return None
    _require_enough_rows(case)
    strength = _strongest_early_split(case)
    # A model of noise is still a function of the features, so it may follow sound labels by chance.
    if is_related and strength > 0.8:
        return None
    evidence: dict[str, Any] = {"best_gain_over_chance": strength, "held_out_z": deviations}
    if curve is not None:
        evidence |= curve.scores(first=0, best=curve.best)
    if strength <= 1:
        message = (
            "No feature predicts the label: the best sizeable split of the first rounds gains "
            f"{strength:.0%} of what shuffled labels can give."
        )
        where = "the training data"
    elif curve is not None and deviations is not None and _does_not_carry_over(case, curve):
        message = "The trees find a pattern in the training rows, but it does not carry over."
        where = f"{curve.dataset!r}"
    else:
        return None
    if deviations is not None:
        message += f" Held-out labels follow the predictions by {deviations:.1f} standard errors."
    remedy = (
        f"Check that the labels of {where} belong to their rows: look for a sort, shuffle or join "
        "that moved only one of them. If they do, find other features; no parameter will help."
    )
    return Finding("no-signal", "warning", message, evidence, remedy)


def _has_improved(curve: Curve) -> bool:
    return bool(curve.misfit[0] - curve.misfit.min() > 0.01 * abs(curve.misfit[0]))


def _require_enough_rows(case: Case) -> None:
    if case.is_resumed:
        raise NoEvidenceError("the run went on from an earlier model")
    if case.n_rows < _FEWEST_ROWS:
        raise NoEvidenceError(f"under {_FEWEST_ROWS} rows cannot tell a weak signal from none")
    counts = case.dataset()["class_counts"]
    if case.is_classification and counts and sum(counts) - max(counts) < _FEWEST_ROWS // 8:
        raise NoEvidenceError("too few rows are outside the commonest class")


def _nothing_varies(case: Case) -> Finding | None:
    labels, profile = case.role("label"), case.profile()
    is_cox = case.objective == "survival:cox"
    if labels and not case.is_custom and all(label["std"] == 0 for label in labels):
        if case.objective == "survival:aft":
            return None
        value = "the same" if case.is_private else f"{labels[0]['mean']:g}"
        message, evidence = f"Every label is {value}.", {"label": labels[0]["mean"]}
        remedy = "Check that the right column is the label, and that it was read as intended."
    elif is_cox and not case.summary("hessian")["mean"][0]:
        message, evidence = "Every row is censored.", {"n_events": 0}
        remedy = "Give the time for an event, and minus the time for a censored row."
    elif not (profile["n_occupied_bins"] + (profile["n_missing"] > 0) > 1).any():
        message, evidence = "Every feature is constant.", {"n_features": len(profile["feature"])}
        remedy = "Check how the features were read: none of them has two values."
    else:
        return None
    return Finding("no-signal", "error", f"{message} There is nothing to learn.", evidence, remedy)


def _strongest_early_split(case: Case) -> float:
    """Return the first rounds' largest gain near a root, over the bound on chance.

    Roots get a lenient bound, so that a weak signal passes. The nodes below them, where features
    that act only together show, get a strict one. A split must part off 30 rows, or its gain is
    that of a few outliers and not chi-square.
    """
    nodes, strength = case.nodes, 0.0
    dispersions = case.early_values("dispersion")
    for iteration, dispersion in zip(case.trace.iterations, dispersions, strict=False):
        near = (nodes["iteration"] == iteration) & (nodes["depth"] <= 3)
        n_trees = int((near & nodes["is_root"]).sum())
        roots = case.columns("candidates", iteration=iteration, node=0)
        below = {name: values[near & nodes["is_split"]] for name, values in nodes.items()}
        for splits, n_rows, bounds in (
            (roots, case.n_rows, chance_gains(case, n_trees, 0.03)),
            (below, below["n_rows"], chance_gains(case, 15 * n_trees, RISK)),
        ):
            sides = splits["left_hess"], splits["right_hess"]
            sizeable = np.minimum(*sides) * n_rows >= 30 * np.add(*sides)
            # Where a private trace shows the gain alone, each side has at least 20 rows.
            sizeable |= np.isnan(sides[0]) & (splits["gain"] > 0)
            ratios = splits["gain"] / bounds[splits["feature"]] * case.dispersion / dispersion
            strength = max(strength, ratios[sizeable].max(initial=0))
    return strength


def _held_out_association(case: Case) -> float | None:
    """Return by how many standard errors held-out labels rise with the final outputs.

    This is the test for a trend over the calibration bins. Offsets would pass it by themselves,
    and a Cox label's sign, not its size, marks the event.
    """
    if not case.held_out or case.role("offset") or case.objective == "survival:cox":
        return None
    name = case.held_out[0]
    bins, labels = case.columns("calibration", dataset=name), case.role("label", name)
    n_classes, trends = case.params["num_class"], []
    for output in np.unique(bins["output"][bins["output"] >= 0]):
        rank, count, mean = (
            bins[k][bins["output"] == output] for k in ("bin", "n_rows", "mean_label")
        )
        overall = np.average(mean, weights=count)
        label = labels[min(output, len(labels) - 1)]
        std = math.sqrt(max(overall * (1 - overall), 0)) if n_classes > 1 else label["std"]
        rank = rank - np.average(rank, weights=count)
        if scale := std * math.sqrt((count * rank**2).sum()):
            trends.append((count * rank * mean).sum() / scale)
    if not trends:
        return None
    # Uneven weights leave fewer effective rows. Outputs may be correlated, but seldom by a half.
    spread = sum((weight["std"] / weight["mean"]) ** 2 for weight in case.role("weight", name))
    return float(np.sum(trends) / math.sqrt(min(2, len(trends)) * len(trends) * (1 + spread)))


def _does_not_carry_over(case: Case, curve: Curve) -> bool:
    """Whether a set that is large enough to show a pattern only got worse."""
    is_large = case.dataset(curve.dataset)["n_rows"] >= _FEWEST_ROWS
    deviations = _held_out_association(case)
    return is_large and curve.best == 0 and len(curve.values) > 3 and (deviations or 0) < 2
