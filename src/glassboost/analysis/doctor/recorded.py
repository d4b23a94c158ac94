"""What the rules read from a run. Each function raises `NoEvidenceError` if the trace lacks it.

A `name` is that of an evaluation set, or None for the training set.
"""

import math

import numpy as np

from glassboost.analysis.doctor.findings import NoEvidenceError
from glassboost.analysis.doctor.trust import UNKNOWN_GRADIENTS
from glassboost.analysis.view import Columns, NodeArrays, Row, RunView
from glassboost.foundation.arrays import Doubles
from glassboost.trace.privacy import FEWEST_ROWS

ONLY_SCORES = "the trace has only the scores of its evaluation sets, and not their rows"
WITHHELD = f"a private trace withholds statistics of fewer than {FEWEST_ROWS} rows"
_DOMINATED = (
    "a few extreme labels, weights or offsets dominate the totals, so a private trace has none"
)
_NO_DATA = "the run ended before it recorded its data"
NO_ROUND = "the run finished no round"
ONLY_PREDICTIONS = "these need trees, and only the predictions are known"
NO_TREES = "these need trees, and a linear model has none"


def dataset(run: RunView, name: str | None = None) -> Row:
    """Return a set's row of the `datasets` table."""
    if has_only_scores(run, name):
        raise NoEvidenceError(ONLY_SCORES)
    _require_not_withheld(run, name)
    if name not in run.datasets:
        raise NoEvidenceError(_NO_DATA)
    return run.dataset(name)


def has_only_scores(run: RunView, name: str | None) -> bool:
    """Whether the trace has a set's metrics but not its data, as when XGBoost trains."""
    return name in run.trace.eval_names and name not in run.datasets


def profile(run: RunView, name: str | None = None) -> Columns:
    """Return the statistics of a set's features, each (features,)."""
    found = run.columns("profiles", dataset=name)
    if len(found["feature"]) != run.schema.n_columns:
        raise NoEvidenceError(_NO_DATA)
    return found


def labels(run: RunView, name: str | None = None) -> list[Row]:
    """Return the statistics of each label column."""
    return _meta_profiles(run, "label", name)


def weights(run: RunView, name: str | None = None) -> list[Row]:
    """Return the statistics of the weights, or an empty list if the set has none."""
    return _meta_profiles(run, "weight", name)


def offsets(run: RunView, name: str | None = None) -> list[Row]:
    """Return the statistics of each column of `base_margin`."""
    return _meta_profiles(run, "offset", name)


def mean_weight(run: RunView) -> float:
    """Return the mean row weight. For ranking it is 1, as those objectives rescale the weights."""
    found = weights(run)
    return float(found[0]["mean"]) if found and not run.is_ranking else 1.0


def calibration(run: RunView, name: str | None) -> Columns:
    """Return the bins that compare a set's final predictions with its labels."""
    bins = run.columns("calibration", dataset=name)
    if not len(bins["bin"]):
        require_totals(run, name)
        raise NoEvidenceError("the trace does not compare the final outputs with labels")
    return bins


def summary(run: RunView, quantity: str) -> Columns:
    """Return each round's summary of "gradient", "hessian" or "loss", also of a failed round."""
    require_totals(run, None)
    if quantity in ("gradient", "hessian"):
        _require_known_gradients(run)
    rows = run.columns("summaries", quantity=quantity)
    if not len(rows["iteration"]):
        raise NoEvidenceError(f"the trace has no summary of the {quantity}")
    return rows


def rounds(run: RunView) -> Columns:
    if not run.iterations:
        raise NoEvidenceError(NO_ROUND)
    require_totals(run, None)
    return run.columns("rounds")


def first_rounds(run: RunView, column: str) -> Doubles:
    """Return "dispersion" or "attainable_gain", which are recorded only for the first rounds."""
    _require_known_gradients(run)
    if run.trace.has_reduced_gradient:
        raise NoEvidenceError("the gains come from a reduced gradient, whose variance is not known")
    values = rounds(run)[column]
    if not values[0] > 0:
        raise NoEvidenceError("the trace does not have the variance of the gradients")
    return values[np.isfinite(values)]


def dispersion(run: RunView) -> float:
    """Return the mean gain of a first-round split on pure noise, or 0 if that is not known."""
    first = rounds(run)["dispersion"][0]
    return float(first) if 0 < first < math.inf and not run.trace.has_reduced_gradient else 0.0


def nodes(run: RunView) -> NodeArrays:
    if not run.has_trees:
        raise NoEvidenceError(NO_TREES if run.is_linear else ONLY_PREDICTIONS)
    if not len(run.trace.nodes):
        raise NoEvidenceError(NO_ROUND)
    return run.nodes


def gain_shares(run: RunView) -> Doubles:
    """Return each feature's share of the gain of all splits."""
    found = nodes(run)
    if run.is_unknown("gradient") and (run.is_redacted or not run.stores("gain")):
        raise NoEvidenceError(UNKNOWN_GRADIENTS)
    taken = found.is_split & np.isfinite(found.gain)
    gains = np.maximum(found.gain[taken], 0)
    totals = np.bincount(found.feature[taken], gains, run.schema.n_columns)
    return totals / max(totals.sum(), 1e-300)


def require_totals(run: RunView, name: str | None) -> None:
    """Raise if a private trace withholds a set's sums and scores."""
    _require_not_withheld(run, name)
    for each in (None, name) if run.is_redacted else ():
        if np.isnan(run.columns("meta_profiles", dataset=each)["std"]).any():
            raise NoEvidenceError(WITHHELD if each in run.trace.withheld_sets else _DOMINATED)


def _meta_profiles(run: RunView, role: str, name: str | None) -> list[Row]:
    dataset(run, name)  # Otherwise an empty list could also mean "not recorded".
    rows = run.meta_profiles(role, name)
    if run.is_redacted and any(math.isnan(row["std"]) for row in rows):
        raise NoEvidenceError(_DOMINATED)
    return rows


def _require_not_withheld(run: RunView, name: str | None) -> None:
    if name in run.trace.withheld_sets:
        raise NoEvidenceError(WITHHELD)


def _require_known_gradients(run: RunView) -> None:
    if run.trace.why_only_predictions:
        raise NoEvidenceError("these need gradients, and only the predictions are known")
    if run.is_unknown("gradient"):
        raise NoEvidenceError(UNKNOWN_GRADIENTS)
