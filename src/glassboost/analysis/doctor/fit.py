"""Too much training, too little, and stopping by the wrong rule."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from glassboost.analysis.doctor import curves
from glassboost.analysis.doctor.case import Case
from glassboost.analysis.doctor.chance import DEVIATIONS, RISK, chance_gains
from glassboost.analysis.doctor.curves import Curve
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError, spelled
from glassboost.foundation.arrays import Doubles

_PATIENCE = 20


def early_stopping_misdirected(case: Case) -> Finding | None:
    if not case.trace.complete:
        raise NoEvidenceError("the run did not end well, so it chose no round")
    stopping = curves.early_stopping(case)
    if stopping is None:
        if "best_iteration" in case.trace.attributes:
            raise NoEvidenceError("the score that early stopping watched is not in the trace")
        return None
    curve, chosen = stopping
    if case.is_training_data(curve.dataset):
        return _watches_training_rows(case, curve, chosen)
    maximize = curves.direction_of(case, curve)
    if maximize is None:
        raise NoEvidenceError(f"it is not known whether more {curve.name} is better")
    curve = curve._replace(maximize=maximize)
    # A rule in the right direction chooses the best round, or with `min_delta` one that beats all
    # before it. One in the wrong direction chooses the worst.
    if curve.misfit[chosen] < curve.misfit.max() or not np.ptp(curve.misfit):
        return None
    best = curve.best
    return Finding(
        "early-stopping-misdirected",
        "warning",
        f"Early stopping chose round {curve.iterations[chosen]}, where {curve.title} is at its "
        f"worst, {curve.values[chosen]:.5g}. It reached {curve.values[best]:.5g} in round "
        f"{curve.iterations[best]}, and {'more' if maximize else 'less'} is better.",
        curve.scores(chosen=chosen, best=best),
        f"Pass maximize={maximize}.",
        {"train": {"maximize": maximize}},
    )


def _watches_training_rows(case: Case, curve: Curve, chosen: int) -> Finding:
    other = next(iter(case.validation_sets), None)
    return Finding(
        "early-stopping-misdirected",
        "warning",
        f"Early stopping watched {curve.title}, which holds the training rows. That score improves "
        "however much the model overfits.",
        curve.scores(chosen=chosen),
        f"Put {other!r} last in evals: early stopping watches the last set."
        if other
        else "Hold some rows out of training, and put them last in evals.",
        {"watch": other} if other else {},
    )


def overfitting(case: Case) -> Finding | None:
    curve = curves.validation_curve(case)
    stopping = curves.early_stopping(case)
    if stopping and stopping.curve.dataset in case.validation_sets:
        # The rounds that patience ran through are no part of the chosen model.
        n_spent = len(stopping.curve.values) - 1 - stopping.chosen
        if n_spent <= max(100, stopping.chosen):
            return None
    if not has_turned_up(case, curve):
        return None
    best, last = curve.best, len(curve.values) - 1
    n_rounds = int(curve.iterations[best]) + 1 - case.trace.iterations.start
    # The best round of so quick a fit is a poor one: shorter steps and smaller trees do better.
    settings: dict[str, Any] = {}
    if n_rounds <= 10 and case.params["eta"] > 0.1:
        settings = {"eta": 0.1} | ({} if 0 < case.params["max_depth"] <= 6 else {"max_depth": 6})
    train = {"early_stopping_rounds": _PATIENCE} if settings else {"num_boost_round": n_rounds}
    return Finding(
        "overfitting",
        "warning",
        f"{curve.title} was best in round {curve.iterations[best]}, at {curve.values[best]:.5g}, "
        f"and is {curve.values[last]:.5g} by round {curve.iterations[last]}: the later trees fit "
        "the training rows' noise.",
        curve.scores(best=best, last=last),
        f"Set {spelled(settings | train)}, and predict up to the best round."
        if settings
        else f"Train for {n_rounds} rounds, or set early_stopping_rounds={_PATIENCE}.",
        {"params": settings, "train": train} if settings else {"train": train},
    )


def has_turned_up(case: Case, curve: Curve) -> bool:
    """Whether the curve has stayed clearly worse than its best, while the training loss fell.

    Clearly is by 2% of the score, or, as a constant swells some scores, by a tenth of its progress
    and 0.2%. It is also by more than a walk of the curve's own steps would drift.
    """
    misfit, best = curve.misfit, curve.best
    after = misfit[best:]
    if len(after) < 6:
        return False
    rise, size = np.median(after[-5:]) - after[0], abs(after[0])
    is_large = rise > 0.02 * size or rise > max(0.1 * (misfit[0] - after[0]), 0.002 * size)
    steps = np.diff(after)
    jitter = np.median(np.abs(steps - np.median(steps))) * 1.5
    drift = jitter * (0 if curve.is_loss else math.sqrt(len(steps))) + DEVIATIONS * jitter
    training = curves.training_misfit(case)
    still_learning = training[-1] < training[min(best, len(training) - 1)]
    return bool(is_large and rise > drift and still_learning)


def undertrained(case: Case) -> Finding | None:
    if case.trace.provenance("eta") == "unknown":
        raise NoEvidenceError("the replay could not tell the model's eta")
    training, curve = curves.training_misfit(case), None
    with suppress(NoEvidenceError):
        curve = curves.validation_curve(case)
    params, n_rounds = case.params, case.trace.n_iterations
    # The share of a steady error that shrinkage leaves uncorrected.
    unpaid = (1 - min(params["eta"], 1)) ** case.trace.iterations.stop
    is_scheduled = any('"eta"' in changes for changes in case.rounds["changed_params"])
    is_short = unpaid > 0.2 and not is_scheduled
    evidence: dict[str, Any] = {"n_rounds": n_rounds, "eta": params["eta"]}
    if curve is not None and curve.is_loss and curve.best < 0.9 * (n_rounds - 1):
        return None
    if curve is not None and (share := _late_progress(curve.misfit)) > 0.03:
        sign = f"{curve.title} was still improving, at {curve.values[-1]:.5g}"
        evidence |= curve.scores(last=len(curve.values) - 1) | {"late_progress": share}
        sign += f": the last quarter of the rounds brought {share:.0%} of its progress"
    elif is_short and _last_round_finds_signal(case):
        sign = f"they correct only {1 - unpaid:.1%} of an error, and the last tree still finds one"
        evidence["uncorrected_share"] = unpaid
    elif curve is None and (share := _late_progress(training)) > 0.08:
        if not _last_round_finds_signal(case):
            return None
        sign = f"the last quarter of them brought {share:.0%} of the fall in training loss"
        evidence["late_progress"] = share
    else:
        return None
    settings = {"eta": 0.1} if params["eta"] < 0.05 else {}
    if 0 < params["max_delta_step"] < 0.1:
        settings["max_delta_step"] = 0.0
    train = {"num_boost_round": max(500, 5 * n_rounds if not settings else 0)}
    train["early_stopping_rounds"] = _PATIENCE
    return Finding(
        "undertrained",
        "warning" if case.trace.complete else "info",
        f"Training {'ended' if case.trace.complete else 'stood'} at {n_rounds:,} rounds of "
        f"eta={params['eta']:g}, and {sign}.",
        evidence,
        f"Set {spelled(settings | train)}"
        + ("." if case.validation_sets else ", with some rows held out in evals."),
        {"params": settings, "train": train} if settings else {"train": train},
    )


def _late_progress(misfit: Doubles) -> float:
    """Return the last quarter's share of all progress, if at least 3 in 4 of its steps made some.

    A straight line gives 25%. An exponential that gives 3% is within 2% of its limit.
    """
    n_late = max(len(misfit) // 4, 2)
    steps = np.diff(misfit)[-n_late:]
    if len(misfit) < 4 or (steps < 0).mean() < 0.75 or misfit[-1] > misfit[:-n_late].min():
        return 0.0
    return float(-steps.sum() / (misfit[0] - misfit[-1]))


def _last_round_finds_signal(case: Case) -> bool:
    case.early_values("dispersion")
    nodes = case.nodes
    roots = nodes["is_root"] & nodes["is_split"] & (nodes["iteration"] == nodes["iteration"][-1])
    bounds = chance_gains(case, max(int(roots.sum()), 1), RISK)
    return bool((nodes["gain"][roots] > bounds[nodes["feature"][roots]]).any())
