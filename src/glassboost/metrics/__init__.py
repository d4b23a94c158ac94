"""Evaluation metrics, by XGBoost's names."""

from glassboost.foundation.errors import GlassboostError, did_you_mean
from glassboost.foundation.params import Params
from glassboost.metrics import curves, distributions, pointwise, ranking, significance, survival
from glassboost.metrics.base import Metric

__all__ = ["METRICS", "Metric", "is_maximized", "make_metric"]

_KINDS: tuple[type[Metric], ...] = (
    pointwise.RootMeanSquaredError,
    pointwise.RootMeanSquaredLogError,
    pointwise.MeanAbsoluteError,
    pointwise.MeanAbsolutePercentageError,
    pointwise.MeanPseudoHuberError,
    pointwise.Pinball,
    distributions.Expectile,
    distributions.NormalLikelihood,
    pointwise.LogLoss,
    pointwise.Error,
    pointwise.MulticlassLogLoss,
    pointwise.MulticlassError,
    pointwise.PoissonLikelihood,
    pointwise.GammaLikelihood,
    pointwise.GammaDeviance,
    pointwise.TweedieLikelihood,
    survival.CoxLikelihood,
    survival.TimeLikelihoodMetric,
    survival.IntervalAccuracy,
    curves.RocArea,
    curves.PrecisionRecallArea,
    significance.MedianSignificance,
    ranking.NDCG,
    ranking.MeanAveragePrecision,
    ranking.Precision,
)
METRICS = {kind.family: kind for kind in _KINDS}


def make_metric(name: str, params: Params) -> Metric:
    """Return the built-in metric called `name`, such as "auc", "error@0.7" or "ndcg@5-"."""
    family, argument = _parse(name)
    if family not in METRICS:
        hint = did_you_mean(family, METRICS) or f" Choose from {', '.join(METRICS)}."
        raise GlassboostError(f"Unknown metric {name!r}.{hint}")
    if argument is not None and not METRICS[family].takes_argument:
        raise GlassboostError(f"The metric {family!r} takes no argument, but got {name!r}.")
    return METRICS[family](params, argument)


def is_maximized(name: str) -> bool | None:
    """Say whether more is better for a built-in metric. Any other name gives None."""
    family, _ = _parse(name)
    return METRICS[family].maximize if family in METRICS else None


def _parse(name: str) -> tuple[str, str | None]:
    family, at, argument = name.partition("@")
    if at:
        return family, argument
    return (name[:-1], "-") if name.endswith("-") else (name, None)
