"""Rules that only a linear model (`gblinear`) needs."""

import numpy as np

from glassboost.analysis.doctor import recorded
from glassboost.analysis.doctor.chance import RISK, chi_square_bound
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError, rounded
from glassboost.analysis.view import RunView
from glassboost.trace.linear import weights_after


def weights_blocked(run: RunView) -> Finding | None:
    if not run.is_linear:
        return None
    if not run.iterations:
        raise NoEvidenceError(recorded.NO_ROUND)
    varies = (recorded.profile(run)["n_occupied_bins"] > 1).any()
    if _count_nonzero_weights(run) or not varies:
        return None
    if not run.columns("summaries", quantity="gradient")["mean_abs"][:1].any():
        return None
    params = run.params(run.iterations[-1])
    fix: dict[str, float] = {}
    if run.is_unknown("reg_alpha"):
        cause = "a large alpha, an eta of 0 or very small features can each cause that"
        remedy = "Set alpha=0 and eta=0.5, and standardise the features."
    elif not params["eta"]:
        cause, remedy, fix = "eta=0 allows no step", "Set eta=0.5.", {"eta": 0.5}
    elif alpha := params["reg_alpha"]:
        fix = {"reg_alpha": 0.0}
        cause = f"alpha={alpha:g} exceeds every feature's mean gradient"
        remedy = (
            "Set alpha=0, and then raise it in small steps. gblinear multiplies alpha by the total "
            f"weight of the rows, so here it acts as {rounded(alpha * _total_weight(run)):g}."
        )
    else:
        cause = "a weight moves only if its feature's squares, times the hessians, add up to 1e-05"
        remedy = "Scale the features or the rows' weights up."
    return Finding(
        "weights-blocked",
        "error",
        f"Every feature's weight is 0, so the model uses no feature: {cause}.",
        {"reg_alpha": params["reg_alpha"], "eta": params["eta"]},
        remedy,
        {"params": fix} if fix else {},
    )


def last_round_finds_signal(run: RunView) -> bool:
    """Whether the last measured round lowered the loss by more than a fit to pure noise would."""
    losses = recorded.rounds(run)["loss"]
    known = np.flatnonzero(np.isfinite(losses))
    if len(known) < 2:
        raise NoEvidenceError("the trace has the training loss of fewer than two rounds")
    fall = (losses[known[-2]] - losses[known[-1]]) / (known[-1] - known[-2])
    # A round takes a share `eta` of the full step, which gains eta (2 - eta) of what that would.
    eta = min(run.params()["eta"], 1)
    n_weights = np.array((run.schema.n_columns + 1) * run.trace.n_outputs)
    by_chance = chi_square_bound(n_weights, RISK) * recorded.first_rounds(run, "dispersion")[0]
    return bool(2 * fall * _total_weight(run) > eta * (2 - eta) * by_chance)


def _total_weight(run: RunView) -> float:
    return run.n_rows * recorded.mean_weight(run)


def _count_nonzero_weights(run: RunView) -> int:
    if run.is_redacted:
        return sum(run.in_round("coefficient_digests", run.iterations[-1])["n_nonzero"].to_pylist())
    return int(np.count_nonzero(weights_after(run.trace, run.iterations.stop).of_features))
