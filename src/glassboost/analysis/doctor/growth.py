"""Why trees cannot grow."""

import math
from typing import Any

import numpy as np

from glassboost.analysis.doctor.case import LOG_LINK, LOGIT_LINK, Case
from glassboost.analysis.doctor.chance import RISK, chance_gains
from glassboost.analysis.doctor.findings import Finding, Severity, rounded, spelled
from glassboost.foundation.arrays import Bools

_GAIN_FLOOR = 1e-6
# The square of a larger sum of gradients does not fit float32.
_LARGEST_SUM = 2.0**64
_LEAST_SUM = 2.0**-63
# A hundredth of the hessian of a squared error, or the logistic one at odds of 100 to 1.
_SMALL_HESSIAN = 0.01


def splits_blocked(case: Case) -> Finding | None:
    nodes = case.nodes
    if _has_constant_labels(case):
        return None
    if not nodes["is_split"].any() or _is_damped(case):
        if finding := _blocked_by_penalty(case) or _blocked_by_the_unknown(case):
            return finding
        refused = nodes["is_root"] & np.isin(
            nodes["stop_reason"], ("gamma", "min_child_weight", "constraint")
        )
    else:
        refused = _stunted(case)
    if not refused.any():
        return None
    best = np.flatnonzero(refused)[np.argmax(nodes["gain"][refused])]
    reason, admitted_at = nodes["stop_reason"][best], float(nodes["admitted_at"][best])
    parameter = "monotone_constraints" if reason == "constraint" else reason
    feature, value = case.schema.name(nodes["feature"][best]), case.params[parameter]
    settings = _unblocking(case, parameter)
    n_bare, n_trees = _count_bare_trees(case)
    setting = parameter if reason == "constraint" else f"{parameter}={value:g}"
    gain = "" if nodes["is_withheld"][best] else f" that gains {nodes['gain'][best]:.4g}"
    need = (
        "" if math.isnan(admitted_at) else f" That split alone needs less than {admitted_at:.4g}."
    )
    return Finding(
        "splits-blocked",
        _severity(case),
        f"{setting} keeps the trees from growing: of {n_trees:,}, {n_bare:,} have no split, and "
        f"the average has {1 + nodes['is_split'].sum() / n_trees:.1f} leaves. In round "
        f"{nodes['iteration'][best]} it refused a split on {feature!r}{gain}.",
        {
            "parameter": parameter,
            "value": value,
            "admitted_at": None if reason == "constraint" else admitted_at,
            "feature": feature,
            "refused_gain": None if nodes["is_withheld"][best] else nodes["gain"][best],
            "n_trees": n_trees,
            "n_trees_without_split": n_bare,
        },
        f"Check the signs in {parameter}, or leave it out."
        if reason == "constraint"
        else f"Set {spelled(settings)}.{need}",
        {"params": settings},
    )


def _stunted(case: Case) -> Bools:
    """Mark the refusals near the root that hold the run's second half back.

    Refusing what chance could give is a regulariser's job. These refusals are beyond chance, occur
    in most of those rounds, and outweigh all that those rounds took.
    """
    nodes, rounds = case.nodes, case.trace.iterations
    late = nodes["iteration"] >= rounds[len(rounds) // 2]
    refused = late & (nodes["depth"] <= 2) & (case.dispersion > 0)
    refused &= np.isin(nodes["stop_reason"], ("gamma", "min_child_weight"))
    refused &= nodes["gain"] > chance_gains(case, 7, RISK)[nodes["feature"]]
    # One row's gain is not chi-square, and `min_child_weight` is there to refuse it.
    lighter = np.minimum(nodes["left_hess"], nodes["right_hess"])
    refused &= lighter * nodes["n_rows"] >= 10 * nodes["hess"]
    is_usual = 2 * len(np.unique(nodes["iteration"][refused])) >= len(rounds) - len(rounds) // 2
    outweighs = nodes["gain"][refused].sum() > nodes["gain"][late & nodes["is_split"]].sum()
    return refused & (is_usual and outweighs)


def _is_damped(case: Case) -> bool:
    """Whether `reg_lambda` cuts even the root's step to under a tenth."""
    return bool(case.params["reg_lambda"] > 10 * _first_hessian_sum(case) > 0)


def _blocked_by_penalty(case: Case) -> Finding | None:
    reasons, params = set(case.nodes["stop_reason"][case.nodes["is_root"]]), case.params
    settings: dict[str, Any]
    if "max_leaves" in reasons or "max_depth" in reasons:
        settings = {"max_leaves": 0, "max_depth": params["max_depth"] or 6}
        why = "leaves no room for a split"
    elif "no_gain" in reasons and params["reg_alpha"] > 0:
        settings, why = {"reg_alpha": 0.0}, "exceeds every gradient sum, so that no split gains"
    elif _is_damped(case) and reasons <= {"", "no_gain"}:
        settings = {"reg_lambda": _row_sized(case)}
        why = f"dwarfs the hessians, which add up to {_first_hessian_sum(case):.4g}"
    else:
        return None
    parameter = next(iter(settings))
    n_bare, n_trees = _count_bare_trees(case)
    return Finding(
        "splits-blocked",
        _severity(case),
        f"{parameter}={params[parameter]:g} {why}. Of {n_trees:,} trees, {n_bare:,} have no split.",
        {
            "parameter": parameter,
            "value": params[parameter],
            "n_trees": n_trees,
            "n_trees_without_split": n_bare,
        },
        f"Set {spelled(settings)}.",
        {"params": settings},
    )


def _blocked_by_the_unknown(case: Case) -> Finding | None:
    """A model file does not keep its parameters, so a replay may not know which one refused."""
    nodes = case.nodes
    if nodes["is_split"].any() or "unknown" not in nodes["stop_reason"]:
        return None
    settings = {"gamma": 0.0, "min_child_weight": _row_sized(case), "reg_alpha": 0.0}
    return Finding(
        "splits-blocked",
        _severity(case),
        f"None of the {len(nodes['node']):,} trees has a split, though the data offers one. A "
        "parameter that the model does not record refused it; replay with params to name it.",
        {"parameter": None, "n_trees": len(nodes["node"])},
        f"Set {spelled(settings)}.",
        {"params": settings},
    )


def _unblocking(case: Case, parameter: str) -> dict[str, Any]:
    if parameter == "monotone_constraints":
        return {parameter: None}
    if parameter == "gamma":
        return {parameter: 0.0}
    return {parameter: min(_row_sized(case), rounded(case.params[parameter] / 10))}


def _row_sized(case: Case) -> float:
    """The default of 1, or less where the hessians of four rows, as of four logistic ones, are."""
    per_row = _first_hessian_sum(case) / case.n_rows
    return 1.0 if per_row >= 0.1 else rounded(4 * max(per_row, 0))


def tiny_weights(case: Case) -> Finding | None:
    mean, params = case.mean_weight, case.params
    if not 0 < mean < 0.1:
        return None
    total = float(np.median(case.summary("hessian")["mean"])) * case.n_rows
    parameter = max(("min_child_weight", "reg_lambda"), key=params.__getitem__)
    # Above a hundredth of the hessians a leaf, no tree can have the 64 leaves of the default depth.
    is_outweighed = params[parameter] > total / 100 > 0
    if not (is_outweighed or _is_floored(case)):
        return None
    scaled = {name: rounded(params[name] * mean) for name in ("min_child_weight", "reg_lambda")}
    obstacle = f"{parameter}={params[parameter]:g}" if is_outweighed else "the gain floor of 1e-6"
    n_bare, n_trees = _count_bare_trees(case)
    return Finding(
        "tiny-weights",
        _severity(case),
        f"The weights average {mean:.3g}, so the hessians of all {case.n_rows:,} rows add up to "
        f"only {total:.4g}, and {obstacle} holds the trees back: {n_bare:,} of {n_trees:,} have "
        "no split.",
        {"mean_weight": mean, "hessian_sum": total, parameter: params[parameter]}
        | {"n_trees": n_trees, "n_trees_without_split": n_bare},
        f"Multiply the weights by {1 / mean:.4g}, so that they average 1."
        + ("" if _is_floored(case) else f" Or keep them, and set {spelled(scaled)}."),
        {"scale_weights": 1 / mean},
    )


def _is_floored(case: Case) -> bool:
    """Whether the gain floor refused splits, and lies above the 4 or so that noise gains."""
    nodes = case.nodes
    refused = (nodes["stop_reason"] == "no_gain") & (nodes["n_rows"] > 1)
    return bool(0 < 4 * case.dispersion < _GAIN_FLOOR and refused.any())


def label_scale(case: Case) -> Finding | None:
    labels = [label for label in case.role("label") if label["std"] > 0]
    if not labels or case.is_classification or case.is_ranking:
        return None
    if case.objective in LOG_LINK and case.objective != "count:poisson":
        return None
    label = min(labels, key=lambda label: label["std"])
    mean, std = label["mean"], label["std"]
    evidence = {"label_mean": mean, "label_std": std}
    factor = 10.0 ** -round(math.log10(std))
    rescale = f"Multiply the labels by {factor:g}, and divide the predictions by it."
    # float32 has 24 bits. Under 8 of them for the labels' spread, small steps are rounded away.
    if std < abs(mean) * 2.0**-16:
        message = (
            f"The labels lie around {mean:.7g} and vary by only {std:.3g}. float32 margins move "
            f"in steps of {np.spacing(np.float32(abs(mean))):.3g} there, and lose any smaller one."
        )
        remedy = f"Subtract {mean:.7g} from the labels in float64, and add it to the predictions."
        return Finding("label-scale", "warning", message, evidence, remedy, {"shift_labels": -mean})
    if std > 1e9 and case.summary("gradient")["mean_abs"][0] * case.n_rows / 2 > _LARGEST_SUM:
        message = f"The labels vary by {std:.3g}, so gains, which square their sums, overflow."
        return Finding("label-scale", "error", message, evidence, rescale, {"scale_labels": factor})
    if case.trace.manifest["rules_version"] > 1 and std > _LEAST_SUM:
        return None  # The gain floor is lifted for small labels.
    is_small = std < 1e-3 and (case.nodes["stop_reason"] == "no_gain").any()
    if not (is_small and (_is_floored(case) or not case.nodes["is_split"].any())):
        return None
    n_bare, n_trees = _count_bare_trees(case)
    return Finding(
        "label-scale",
        _severity(case),
        f"The labels vary by only {std:.3g}. Gains grow with the square of that, so the gain "
        f"floor of 1e-6 refuses real splits: {n_bare:,} of {n_trees:,} trees have none.",
        evidence | {"n_trees": n_trees, "n_trees_without_split": n_bare},
        rescale,
        {"scale_labels": factor},
    )


def vanishing_hessian(case: Case) -> Finding | None:
    nodes, params = case.nodes, case.params
    if _has_constant_labels(case):
        return None
    n_rounds = case.trace.n_iterations
    hessian = case.summary("hessian")["mean_abs"][:n_rounds] / case.mean_weight
    gradient = case.summary("gradient")["mean_abs"][:n_rounds] / case.mean_weight
    is_small = hessian < _SMALL_HESSIAN
    # With weights of 1, no tree could have 8 leaves, or each would be shrunk by half.
    limit = min(max(params["min_child_weight"], params["reg_lambda"]), 1.0)
    starved = is_small & (hessian * case.n_rows <= 8 * limit)
    bare = nodes["is_root"] & ~nodes["is_split"] & (nodes["stop_reason"] == "min_child_weight")
    if params["min_child_weight"] <= 1 and case.mean_weight >= 0.1:
        of_round = nodes["iteration"] - case.trace.iterations.start
        n_bare, n_trees = (np.bincount(of_round, of, n_rounds) for of in (bare, nodes["is_root"]))
        starved |= is_small & (n_bare > n_trees / 2)
    if not ((starved[-1] and starved.mean() >= 0.25) or (starved[0] and not nodes["is_split"][0])):
        return None
    first = int(starved.argmax())
    saturates = case.objective in LOGIT_LINK + LOG_LINK or case.is_custom
    is_fitted = saturates and first > 0 and gradient[-1] < gradient[0] / 10
    if saturates and not (is_fitted or is_small[0]) and (nodes["step"] > 10).any():
        return None  # Sound hessians vanished because the margins ran away.
    cause, remedy, fix = _FITTED if is_fitted else _restoring_curvature(case)
    return Finding(
        "vanishing-hessian",
        "info" if is_fitted else _severity(case),
        f"From round {case.trace.iterations[first]} on, a row's hessian averages "
        f"{hessian[first]:.3g}, too little for min_child_weight={params['min_child_weight']:g} "
        f"and reg_lambda={params['reg_lambda']:g} to let trees grow. {cause}",
        {
            "iteration": case.trace.iterations[first],
            "mean_hessian": hessian[first],
            "mean_abs_gradient": gradient[first],
            "n_rounds_affected": starved.sum(),
        },
        remedy,
        fix,
    )


_FITTED = (
    "The training rows are fitted with near certainty.",
    "None is needed. To fit them closer still, set min_child_weight=0 and reg_lambda=0.",
    {"params": {"min_child_weight": 0.0, "reg_lambda": 0.0}},
)


def _restoring_curvature(case: Case) -> tuple[str, str, dict[str, Any]]:
    """Return a cause, a remedy and its fix."""
    settings: dict[str, Any]
    if case.is_custom:
        remedy = "Return the second derivative, or 1 for every row where the loss has none."
        return "The custom objective returns next to no curvature.", remedy, {}
    if case.objective == "reg:pseudohubererror":
        settings = huber_settings(case)
        cause = f"Residuals far exceed huber_slope={case.params['huber_slope']:g}."
    elif case.params["base_score"] is not None and case.objective in LOGIT_LINK + LOG_LINK:
        cause = f"base_score={case.params['base_score'][0]:g} starts where the loss is flat."
        remedy = "Leave base_score out, so that it is estimated from the labels."
        return cause, remedy, {"params": {"base_score": None}}
    elif case.role("offset") and abs(mean := case.role("offset")[0]["mean"]) > 4:
        cause = f"The base_margin, which averages {mean:.3g}, starts where the loss is flat."
        remedy = "Give base_margin on the scale of the margins, or leave it out."
        return cause, remedy, {"drop_offsets": True}
    else:
        settings = dict.fromkeys(("min_child_weight", "reg_lambda"), 0.0)
        if case.objective in LOGIT_LINK + LOG_LINK:
            settings["max_delta_step"] = 1.0
        cause = f"{case.objective} is nearly flat at these labels."
    return cause, f"Set {spelled(settings)}.", {"params": settings}


def huber_settings(case: Case) -> dict[str, Any]:
    """A slope of the labels' spread keeps most first residuals where the loss is curved."""
    return {"huber_slope": rounded(max(label["std"] for label in case.role("label")))}


def _has_constant_labels(case: Case) -> bool:
    """The intercept fits those, and another rule names them."""
    return {label["std"] for label in case.role("label")} == {0}


def _first_hessian_sum(case: Case) -> float:
    return float(case.summary("hessian")["mean"][0] * case.n_rows)


def _count_bare_trees(case: Case) -> tuple[int, int]:
    roots = case.nodes["is_split"][case.nodes["is_root"]]
    return int((~roots).sum()), len(roots)


def _severity(case: Case) -> Severity:
    return "warning" if case.nodes["is_split"].any() or case.is_resumed else "error"
