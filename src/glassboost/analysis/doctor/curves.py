"""Learning curves, turned so that less is better, and what early stopping made of them."""

import math
from typing import Any, NamedTuple

import numpy as np

from glassboost.analysis.doctor.case import Case
from glassboost.analysis.doctor.findings import NoEvidenceError
from glassboost.foundation.arrays import Doubles, Ints

# Named here because the metrics themselves bring Numba along. A test keeps the two in step.
_LOSSES = (
    *("rmse", "rmsle", "mae", "mape", "mphe", "quantile", "logloss", "mlogloss", "gamma-deviance"),
    *(f"{law}-nloglik" for law in ("poisson", "gamma", "tweedie", "cox", "aft")),
)
# These count or rank, so they move in jumps and stand still while a model's confidence grows.
_ERRORS = ("error", "merror")
_MERITS = ("auc", "aucpr", "ndcg", "map", "pre", "interval-regression-accuracy")


class Curve(NamedTuple):
    """One metric on one set. `maximize` is None for a custom metric."""

    dataset: str
    name: str
    iterations: Ints
    values: Doubles
    maximize: bool | None

    @property
    def misfit(self) -> Doubles:
        return -self.values if self.maximize else self.values

    @property
    def best(self) -> int:
        """The place, not the round, of the best value."""
        return int(self.misfit.argmin())

    @property
    def is_loss(self) -> bool:
        return self.maximize is False and self.name.partition("@")[0] not in _ERRORS

    @property
    def title(self) -> str:
        return f"{self.name} on {self.dataset!r}"

    def scores(self, **places: int) -> dict[str, Any]:
        """Return evidence: the round and the score at each named place."""
        evidence: dict[str, Any] = {"dataset": self.dataset, "metric": self.name}
        for word, place in places.items():
            evidence[f"{word}_iteration"] = self.iterations[place]
            evidence[f"{word}_score"] = self.values[place]
        return evidence


def is_maximized(metric: str) -> bool | None:
    """Say whether more is better for a built-in metric. Any other name gives None."""
    family = metric.partition("@")[0].removesuffix("-")
    return family in _MERITS if family in _LOSSES + _ERRORS + _MERITS else None


def curves_of(case: Case, dataset: str) -> list[Curve]:
    """Return the finite curves of one set, in the order of its metrics."""
    rows, curves = case.columns("metrics", dataset=dataset), []
    for name in dict.fromkeys(rows["name"]):
        iterations, values = (rows[of][rows["name"] == name] for of in ("iteration", "value"))
        if np.isfinite(values).all():
            curves.append(Curve(dataset, name, iterations, values, is_maximized(name)))
    return curves


def validation_curve(case: Case) -> Curve:
    """Return what best tells the fit on new rows: a loss, or else the last metric."""
    names = case.validation_sets or case.require_held_out()
    curves = [curve for name in names for curve in curves_of(case, name)[::-1]]
    if not curves:
        case.require_totals(names[0])
        raise NoEvidenceError("no finite metric was recorded for an evaluation set")
    if case.is_custom and case.is_classification and case.params["objective"].startswith("reg:sq"):
        curves = [curve for curve in curves if curve.name != "rmse"] or curves  # Of raw margins.
    known = [curve for curve in curves if curve.maximize is not None]
    if known:
        return next((curve for curve in known if curve.is_loss), known[0])
    maximize = direction_of(case, curves[0])
    if maximize is None:
        raise NoEvidenceError(f"it is not known whether more {curves[0].name} is better")
    return curves[0]._replace(maximize=maximize)


def direction_of(case: Case, curve: Curve) -> bool | None:
    """Say whether more is better: for a custom metric, by how it moved while the fit improved."""
    if curve.maximize is not None:
        return curve.maximize
    guides = [other for other in curves_of(case, curve.dataset) if other.is_loss]
    if guides and len(guides[0].values) == len(curve.values):
        misfit = guides[0].misfit[: guides[0].best + 1]
    else:
        # Without a guide on the same rows, only the first rounds are sure to improve the fit.
        misfit = training_misfit(case)[1:6]
    values = curve.values[: len(misfit)]
    if len(misfit) < 3 or len(values) < len(misfit) or not (np.ptp(values) and np.ptp(misfit)):
        return None
    correlation = np.corrcoef(misfit, values)[0, 1]
    return bool(correlation < 0) if abs(correlation) > 0.8 else None


def training_misfit(case: Case) -> Doubles:
    """(rounds,): the training loss as each round starts, or else the gradients' mean size."""
    loss = case.rounds["loss"]
    known = np.flatnonzero(np.isfinite(loss))
    if len(known):
        return np.interp(np.arange(len(loss)), known, loss[known])
    return case.summary("gradient")["mean_abs"][: len(loss)]


class Stopping(NamedTuple):
    """The curve that early stopping watched, and the place on it that it chose."""

    curve: Curve
    chosen: int


def early_stopping(case: Case) -> Stopping | None:
    """Find the watched curve by the score that the model remembers as its best."""
    if not case.trace.complete:
        return None
    attributes = case.trace.attributes
    try:
        iteration, score = int(attributes["best_iteration"]), float(attributes["best_score"])
    except (KeyError, ValueError):
        return None
    for name in reversed(case.trace.manifest["eval_names"]):
        for curve in reversed(curves_of(case, name)):
            for place in np.flatnonzero(curve.iterations == iteration):
                # XGBoost writes the score with six digits, and sums it in another order.
                if math.isclose(curve.values[place], score, rel_tol=1e-5):
                    return Stopping(curve, int(place))
    return None
