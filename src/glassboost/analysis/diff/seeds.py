"""Retrain both runs on a few seeds, to distinguish a real change from seed noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from scipy.stats import ttest_ind_from_stats

from glassboost.analysis.result import Result
from glassboost.analysis.text import apart, number
from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import check_features
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.threads import thread_count
from glassboost.replaying.data_check import check_data
from glassboost.replaying.regrow import Regrower
from glassboost.trace.reader import Trace
from glassboost.training.evaluation import Scores

_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Spread:
    """One metric's last value for each seed.

    p_value : of Welch's test that both runs have the same mean
    """

    dataset: str
    metric: str
    a: tuple[float, ...]
    b: tuple[float, ...]
    p_value: float
    is_noise: bool

    def __str__(self) -> str:
        old, new = apart(fmean(self.a), fmean(self.b))
        size = "within seed noise" if self.is_noise else "more than seed noise"
        verdict = f"The difference is {size} (p = {self.p_value:.2g})."
        if math.isnan(self.p_value):
            verdict = "Some values are not finite, so there is no test."
        elif len({*self.a}) == len({*self.b}) == 1:
            verdict = "The seed moves neither run."
        return (
            f"{self.dataset} {self.metric}: A {old} +- {number(_deviation(self.a), 2)}, "
            f"B {new} +- {number(_deviation(self.b), 2)}. {verdict}"
        )


@dataclass(frozen=True)
class SeedStudy(Result):
    seeds: tuple[int, ...]
    spreads: tuple[Spread, ...]

    def __str__(self) -> str:
        head = f"Mean and standard deviation over {len(self.seeds)} seeds:"
        return "\n".join([head, *map(str, self.spreads)])


@dataclass(frozen=True)
class Recipe:
    """A recorded run, with the data and objective that are needed to train it again."""

    trace: Trace
    data: DMatrix
    evals: Sequence[tuple[DMatrix, str]]
    obj: Callable[..., Any] | None

    def check(self, name: str) -> None:
        if self.trace.is_replayed or not self.trace.n_iterations:
            raise GlassboostError(
                f"glassboost grew no tree of run {name}, so it cannot retrain it."
            )
        if self.trace.is_redacted and self.trace.iterations.start:
            raise GlassboostError(
                f"Run {name} resumed an earlier model, which its private trace does not hold."
            )
        if self.trace.has_custom_objective and self.obj is None:
            raise GlassboostError(f"Run {name} had a custom objective. Pass it as `obj`.")
        try:
            check_data(self.trace, self.data, None, thread_count(None))
            for matrix, _ in self.evals:
                check_features(self.trace.schema, matrix.schema, names=False)
        except GlassboostError as error:
            raise GlassboostError(f"Cannot retrain run {name}. {error}") from None

    def scores(self, seed: int) -> Scores:
        """Train the recorded rounds with their parameters and cuts, but on `seed`."""
        regrower = Regrower(self.trace, self.data, self.trace.iterations.start, self.obj)
        for _ in self.trace.iterations:
            regrower.grow(seed=seed, disable_default_eval_metric=False)
        return {
            (name, metric): value
            for matrix, name in self.evals or [(self.data, "train")]
            for metric, value in regrower.metrics(matrix).items()
        }


def study_seeds(a: Recipe, b: Recipe, n_seeds: int) -> SeedStudy:
    if not isinstance(n_seeds, int) or n_seeds < 2:
        raise GlassboostError(f"Measuring seed noise takes at least 2 seeds, not {n_seeds!r}.")
    a.check("A")
    b.check("B")
    seeds = tuple(range(n_seeds))
    x, y = ([recipe.scores(seed) for seed in seeds] for recipe in (a, b))
    shared = [key for key in x[0] if key in y[0]]
    if not shared:
        raise GlassboostError("The runs have no metric in common, so there is nothing to compare.")
    spreads = []
    for key in shared:
        of_a, of_b = (tuple(float(scores[key]) for scores in run) for run in (x, y))
        p_value = _p_value(of_a, of_b)
        spreads.append(Spread(*key, of_a, of_b, p_value, p_value >= _SIGNIFICANCE))
    return SeedStudy(seeds, tuple(spreads))


def _deviation(values: Sequence[float]) -> float:
    return stdev(values) if all(map(math.isfinite, values)) else math.nan


def _p_value(a: Sequence[float], b: Sequence[float]) -> float:
    if _deviation(a) == _deviation(b) == 0:  # Welch's test would divide by zero.
        return float(a[0] == b[0])
    moments = (value for run in (a, b) for value in (fmean(run), _deviation(run), len(run)))
    return float(ttest_ind_from_stats(*moments, equal_var=False).pvalue)
