"""Faults of the objective, and of the steps that it leads to."""

import math
import re
from typing import Any

import numpy as np

from glassboost.analysis.doctor.case import LOG_LINK, LOGIT_LINK, Case
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError, Severity, rounded, spelled
from glassboost.analysis.doctor.growth import huber_settings
from glassboost.foundation.arrays import Doubles

# Adding this to a logit or a logarithm multiplies by 2^24, which float32 cannot tell from infinity.
_SATURATING_STEP = 24 * math.log(2)
# Sound objectives pad their hessian by up to 2, as softmax does. This is twice as much.
_CURVATURE_TOLERANCE = 4.0


def non_finite(case: Case) -> Finding | None:
    summaries = case.columns("summaries")
    broken = (summaries["n_non_finite"] > 0) & (summaries["quantity"] != "loss")
    if not broken.any():
        if not len(broken):
            raise NoEvidenceError("the run computed no gradient")
        return _non_finite_metric(case)
    first = broken.argmax()
    quantity, iteration = summaries["quantity"][first], summaries["iteration"][first]
    count = summaries["n_non_finite"][first]
    named = re.search(r"\brow (\d+)", case.trace.manifest["error"] or "")
    row = int(named[1]) if named else None
    settings = {} if case.is_custom or not iteration else _calming(case)
    if case.is_custom and quantity != "prediction":
        remedy = (
            "Make the custom objective finite for every margin and label: clip what it passes to "
            "exp and log, and keep its divisors from 0."
        )
    elif settings:
        remedy = f"The margins overflowed. Set {spelled(settings)}."
    else:
        remedy = f"Rescale the labels, weights or offsets: {case.objective} overflows on them."
    return Finding(
        "non-finite",
        "error",
        f"In round {iteration}, the {quantity} is NaN or infinite in {count:,} "
        f"{'place' if count == 1 else 'places'}{'' if row is None else f', first in row {row}'}.",
        {"iteration": iteration, "quantity": quantity, "count": count, "row": row},
        remedy,
        {"params": settings} if settings else {},
    )


def _non_finite_metric(case: Case) -> Finding | None:
    metrics = case.columns("metrics")
    broken = ~np.isfinite(metrics["value"])
    if not broken.any() or (not broken[0] and exploding_leaves(case)):
        return None
    first = broken.argmax()
    name, dataset, iteration = (metrics[key][first] for key in ("name", "dataset", "iteration"))
    return Finding(
        "non-finite",
        "warning",
        f"The metric {name} on {dataset!r} is {metrics['value'][first]} in round {iteration}, so "
        "it can neither rank the rounds nor stop the run.",
        {"iteration": iteration, "quantity": name, "dataset": dataset, "count": broken.sum()},
        f"Check that {name} is defined for the labels and predictions of {dataset!r} (an AUC "
        "needs both classes, a percentage error no label of 0), or choose another eval_metric.",
    )


def exploding_leaves(case: Case) -> Finding | None:
    nodes = case.nodes
    largest = np.nan_to_num(nodes["step"], nan=-1 if case.is_private else np.inf).argmax()
    step, iteration = float(nodes["step"][largest]), nodes["iteration"][largest]
    evidence: dict[str, Any] = {"largest_leaf": step, "iteration": iteration}
    severity: Severity = "warning"
    if rise := _rise(case):
        quantity, start, lowest, peak, last = rise
        effect = f"The {quantity} rose from {lowest:.4g} to {peak:.4g}, so the steps overshoot."
        evidence |= {"quantity": quantity, "lowest": lowest, "peak": peak, "last": last}
        severity = "warning" if last <= start else "error"
    elif step > _SATURATING_STEP and _is_exponential(case):
        effect = f"That one step multiplies its rows' odds or rate by e^{step:.0f}."
    else:
        return None
    settings = _calming(case)
    leaf = (
        f"A leaf of round {iteration} has a value of size {step:.4g}, on a hessian sum of "
        f"{nodes['hess'][largest]:.3g}"
    )
    if case.is_private and not step > 0:
        leaf, evidence["iteration"] = "The leaves are too large", None
    return Finding(
        "exploding-leaves",
        severity,
        f"{leaf}, with eta={case.params['eta']:g}. {effect}",
        evidence | {"leaf_hessian": nodes["hess"][largest]},
        f"Set {spelled(settings)}.",
        {"params": settings},
    )


def _rise(case: Case) -> tuple[str, float, float, float, float] | None:
    """Return a measure of misfit that grew, with its first, lowest, highest and last value.

    A sound Newton step lowers the training loss. Sampling can undo a little of the progress so far,
    but not half of it and a tenth of the loss. A ranking loss is not what its gradients descend.
    """
    if case.is_ranking:
        return None
    name, values, least = "training loss", case.rounds["loss"], 0.1
    if np.isnan(values).all():
        name, values, least = "mean gradient size", case.summary("gradient")["mean_abs"], 1.0
    values = values[~np.isnan(values)]
    lowest = np.minimum.accumulate(values)
    rise = values - lowest
    rise[rise <= np.maximum((values[0] - lowest) / 2, least * np.abs(lowest))] = 0
    if not (rise > 0).any():
        return None
    peak = np.nanargmax(rise)
    return name, values[0], lowest[peak], values[peak], values[-1]


def _is_exponential(case: Case) -> bool:
    """Whether a margin is the logarithm of odds or of a rate."""
    is_logit = case.is_ranking or (case.is_custom and case.is_classification)
    return is_logit or case.objective in LOGIT_LINK + LOG_LINK


def _calming(case: Case) -> dict[str, Any]:
    """Return the parameters that bound a step."""
    params, settings = case.params, {}
    if case.objective == "reg:pseudohubererror":
        settings = huber_settings(case)
    if params["eta"] > 0.5:
        settings["eta"] = 0.3
    if _is_exponential(case) and not 0 < params["max_delta_step"] <= 1:
        settings["max_delta_step"] = 0.7 if case.objective in LOG_LINK else 1.0
    settings |= {name: 1.0 for name in ("reg_lambda", "min_child_weight") if params[name] == 0}
    return settings or {"eta": rounded(params["eta"] / 10)}


def bad_objective(case: Case) -> Finding | None:
    if not case.is_custom:
        return None
    gradient, hessian = case.summary("gradient"), case.summary("hessian")
    if gradient["n_non_finite"][0] or hessian["n_non_finite"][0]:
        raise NoEvidenceError("the first gradients are not finite")
    ratios = case.columns("rounds")["curvature_ratio"]
    ratios = ratios[np.isfinite(ratios)][:3]
    ratio = float(np.median(ratios)) if len(ratios) else math.nan
    correlation = float(gradient["label_correlation"][0])
    evidence = {"curvature_ratio": ratio, "label_correlation": correlation}
    evidence |= {"mean_abs_gradient": gradient["mean_abs"][0], "mean_hessian": hessian["mean"][0]}
    if finding := _wrong_sign(ratio, correlation, hessian["mean"][0], evidence):
        return finding
    if finding := _averaged(case, ratio, evidence):
        return finding
    if math.isnan(ratio):
        raise NoEvidenceError("no tree moved the margins, to show how the gradient responds")
    if 1 / _CURVATURE_TOLERANCE <= ratio <= _CURVATURE_TOLERANCE:
        return _negative_hessians(case, evidence)
    factor = rounded(max(ratio, 1e-6))
    if ratio > 1 and case.is_classification:
        # So long a step saturates the gradient, which hides part of the excess. At the start, a log
        # loss has gradients twice the size of its hessians.
        factor = rounded(max(ratio, gradient["mean_abs"][0] / hessian["mean"][0] / 2))
    return Finding(
        "bad-objective",
        "warning",
        f"The custom objective's hessian is not the derivative of its gradient: the gradient "
        f"moved {ratio:.3g} times as far as the hessian foretold, so every step is too "
        f"{'long' if ratio > 1 else 'short'}.",
        evidence,
        f"Multiply the hessian by {factor:g}, or find the factor that only one of the two has.",
        {"scale_hessian": factor},
    )


def _wrong_sign(
    ratio: float, correlation: float, mean_hessian: float, evidence: dict[str, Any]
) -> Finding | None:
    """A loss's gradient rises with the margin and falls with the label."""
    fix = {"scale_hessian": -1.0} if mean_hessian < 0 else {}
    signs = [f"its hessian averages {mean_hessian:.3g}"] if fix else []
    is_convex = ratio * mean_hessian > 0 and abs(ratio) > 0.1
    if ratio < -0.1 and not fix:
        signs.append("its gradient falls as the margin rises")
    elif correlation > 0.3 and not is_convex:
        signs.append(f"its gradient rises with the label (correlation {correlation:.2f})")
    if len(signs) > len(fix):
        fix["scale_gradient"] = -1.0
    if not fix:
        return None
    parts = " and ".join(f"the {name.removeprefix('scale_')}" for name in sorted(fix))
    return Finding(
        "bad-objective",
        "error",
        f"The custom objective has the wrong sign: {', and '.join(signs)}.",
        evidence,
        f"Negate {parts}. Return the derivatives of a loss to be minimised, such as "
        "prediction - label and 1.",
        fix,
    )


def _averaged(case: Case, ratio: float, evidence: dict[str, Any]) -> Finding | None:
    """Find derivatives that are both tiny, as those of a mean over the rows are."""
    hessian = evidence["mean_hessian"] / min(case.mean_weight, 1)
    limit = max(case.params["min_child_weight"], case.params["reg_lambda"])
    spread = max([1.0, *(label["std"] + abs(label["mean"]) for label in case.role("label"))])
    is_sound_step = evidence["mean_abs_gradient"] < 10 * spread * evidence["mean_hessian"]
    if not (0 < hessian < min(1e-3, 100 * limit / case.n_rows) and is_sound_step):
        return None
    factor = rounded(1 / hessian)
    return Finding(
        "bad-objective",
        "warning" if np.isfinite(ratio) and case.nodes["is_split"].any() else "error",
        f"The custom objective's gradients and hessians are both tiny: the hessians of all "
        f"{case.n_rows:,} rows add up to {evidence['mean_hessian'] * case.n_rows:.3g}, as if it "
        "took the mean of the loss, and min_child_weight and reg_lambda outweigh them.",
        evidence,
        f"Return each row's own derivatives: multiply both by about {factor:g}.",
        {"scale_gradient": factor, "scale_hessian": factor},
    )


def _negative_hessians(case: Case, evidence: dict[str, Any]) -> Finding | None:
    count = case.summary("hessian")["n_negative"].max()
    if not count or case.params["negative_hessian"] == "drop":
        return None
    return Finding(
        "bad-objective",
        "info",
        f"The custom objective returns up to {count:,} negative hessians a round. They cancel "
        "those of other rows, which lengthens a leaf's step.",
        evidence | {"n_negative_hessians": count},
        "If the loss is not convex, clip the hessian at 0, or set negative_hessian='drop'.",
        {"params": {"negative_hessian": "drop"}},
    )


def weights_ignored(case: Case) -> Finding | None:
    weights = case.role("weight")
    if not (case.is_custom and weights and weights[0]["std"] > 0):
        return None
    gradient, hessian = (case.summary(of)["weight_response"] for of in ("gradient", "hessian"))
    if not np.isfinite(hessian[0]):
        raise NoEvidenceError("the first hessians say nothing of the weights")
    # 1 means in proportion and 0 unrelated, so a half parts them.
    if hessian[0] >= 0.5 and not _is_gradient_unweighted(case, gradient):
        return None
    weight = weights[0]
    span = "" if case.is_private else f", mostly from {weight['p1']:.3g} to {weight['p99']:.3g}"
    return Finding(
        "weights-ignored",
        "warning",
        f"The rows have weights{span}, which a "
        "custom objective must apply itself. This one's gradient follows them with a slope of "
        f"{gradient[0]:z.2f} and its hessian with {hessian[0]:z.2f}, where 1 is due.",
        {"gradient_response": gradient[0], "hessian_response": hessian[0]}
        | {"mean_weight": weight["mean"], "weight_std": weight["std"]},
        "Multiply the gradient and the hessian, once each, by dtrain.get_weight().",
        {"apply_weights": True},
    )


def _is_gradient_unweighted(case: Case, responses: Doubles) -> bool:
    """Weights such as 1 / label offset the gradient's own size, so a flat response is not enough.

    They would also bend the first gradient, which for most losses is a straight line in the label.
    """
    is_straight = abs(case.summary("gradient")["label_correlation"][0]) > 0.999
    is_flat = np.abs(responses) < 0.2
    return bool(is_flat[0] and (is_straight or (case.is_classification and is_flat.all())))


def no_ranking_pairs(case: Case) -> Finding | None:
    if not case.is_ranking:
        return None
    for name in (None, *case.held_out):
        described = case.dataset(name)
        n_rows, n_groups, n_mixed = (described[k] for k in ("n_rows", "n_groups", "n_mixed_groups"))
        # Click logs have many queries without a click, but hardly nine in ten.
        if n_mixed >= n_groups / 10:
            continue
        is_lonely = n_rows < 2 * n_groups
        return Finding(
            "no-ranking-pairs",
            "error" if name is None and not n_mixed else "warning",
            f"Of the {n_groups:,} queries of {'the training set' if name is None else repr(name)}, "
            f"{n_mixed:,} hold two different labels. The rest have no pair to order"
            + (f": a query averages {n_rows / n_groups:.1f} rows." if is_lonely else "."),
            {"dataset": name, "n_rows": n_rows, "n_groups": n_groups, "n_mixed_groups": n_mixed},
            "Give the rows that compete with each other one qid, rather than an id of each row."
            if is_lonely
            else "Check that qid does not derive from the label, and that each query keeps its "
            "less relevant rows. Drop the queries that have one label only.",
        )
    return None
