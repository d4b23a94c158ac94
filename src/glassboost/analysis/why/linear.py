"""A feature's weight in a linear model, and a row's margins as the weights moved."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from glassboost.analysis import text
from glassboost.analysis.result import Result
from glassboost.analysis.text import amount
from glassboost.analysis.view import RunView
from glassboost.analysis.view.caveats import caveats
from glassboost.analysis.view.linear import effect_shares
from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError, counted
from glassboost.trace.linear import weights_after
from glassboost.trace.reader import Trace

if TYPE_CHECKING:
    from collections.abc import Iterator

    from glassboost.data.dmatrix import DMatrix
    from glassboost.objectives import Objective

_N_SHOWN_ROUNDS = 8


@dataclass(frozen=True, repr=False)
class WeightAnswer(Result):
    """A weight is a list where the model has several outputs.

    effect_share : the standard deviation of its term, estimated from bins, over the sum for all
    rank : by that share, from 1; None if the share is 0
    by_round : the weight after each round from `first_round` on
    """

    feature: str
    weight: Any
    effect_share: float
    rank: int | None
    n_features: int
    first_round: int
    by_round: list[Any]
    notes: list[str]

    def __str__(self) -> str:
        heading = [f"{self.feature} has the weight {amount(self.weight)}."]
        if self.rank is not None:
            heading.append(
                f"By how far its term moves the margins of the training rows, it is number "
                f"{self.rank:,} of {counted(self.n_features, 'feature')}, with about "
                f"{self.effect_share:.0%} of the total."
            )
        steps = np.geomspace(1, len(self.by_round), _N_SHOWN_ROUNDS).round().astype(int) - 1
        rows = [
            [f"after round {self.first_round + step}", amount(self.by_round[step])]
            for step in sorted(set(steps.tolist()))
        ]
        history = text.table(["Weight by round", "weight"], rows, "<>")
        return text.paragraphs(heading, history, notes=self.notes)

    __repr__ = __str__


def explain_weight(run: RunView, column: int) -> WeightAnswer:
    if run.is_redacted:
        raise GlassboostError(
            "A private trace does not hold a linear model's weights. Record the run at level "
            "'summary'."
        )
    if not run.iterations:
        raise GlassboostError("The run has no finished round.")
    by_round = [
        weights_after(run.trace, iteration + 1).values[column].squeeze().tolist()
        for iteration in run.iterations
    ]
    shares, notes = effect_shares(run), caveats(run)
    if not np.any(by_round[-1]) and (alpha := run.params(run.iterations[-1])["reg_alpha"]):
        notes.append(f"alpha={alpha:g} holds the weights of weak features at exactly 0.")
    return WeightAnswer(
        run.schema.name(column),
        by_round[-1],
        float(shares[column]),
        int(np.count_nonzero(shares > shares[column])) + 1 if shares[column] else None,
        len(shares),
        run.iterations.start,
        by_round,
        notes,
    )


def margins_by_round(trace: Trace, objective: "Objective", data: "DMatrix") -> "Iterator[Floats]":
    """Yield (rows, outputs) before each round of a run that was not resumed, and after the last."""
    from glassboost.foundation.threads import thread_count
    from glassboost.training.margins import MarginCache

    model = trace.model.copy()
    margins = MarginCache(model, objective)
    for n_rounds in range(trace.model.n_rounds + 1):
        model.linear = weights_after(trace, n_rounds)
        yield margins.margin(data, thread_count(None))
