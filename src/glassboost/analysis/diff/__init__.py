"""Find the first difference between two runs, and its cause.

One different split changes all later trees, so the search in `stages` ends at the first divergence.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from glassboost.analysis.diff import context
from glassboost.analysis.diff.caveats import with_caveats
from glassboost.analysis.diff.context import Effect
from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.libraries import with_library_settings
from glassboost.analysis.diff.parameters import draws_at_random
from glassboost.analysis.diff.rounds import has_replay
from glassboost.analysis.diff.stages import Search
from glassboost.analysis.result import Result
from glassboost.analysis.view import RunView
from glassboost.foundation.errors import GlassboostError, counted
from glassboost.replaying.opening import open_trace
from glassboost.replaying.sources.vocabulary import Wording
from glassboost.trace.private_view import shareable
from glassboost.trace.reader import Trace

if TYPE_CHECKING:
    from glassboost.analysis.diff.seeds import SeedStudy
    from glassboost.data.dmatrix import DMatrix

__all__ = ["Diff", "Divergence", "Effect", "diff"]

TraceOrPath = Trace | str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Diff(Result):
    """The comparison of run A with run B.

    first : None if the runs fitted the training rows in the same way
    hidden : further differences, which `first` does not cause
    effects : how far the final metrics moved
    notes : what differs without being a divergence, and what limits the comparison
    may_be_noise : whether the runs differ and use random sampling, so that `retrain` can help
    n_equivalent_splits : how many splits before `first` divide the training rows alike, but by
        rules that may divide new rows differently
    """

    first: Divergence | None
    hidden: tuple[str, ...]
    effects: tuple[Effect, ...]
    notes: tuple[str, ...]
    may_be_noise: bool
    n_equivalent_splits: int
    _traces: tuple[Trace, Trace] = field(compare=False)

    def __str__(self) -> str:
        return self.describe()

    def describe(self, with_offer: bool = True) -> str:
        """Return the explanation. `with_offer` suggests retraining if it may be seed noise."""
        if self.first is None:
            rounds = counted(self._traces[0].iterations.stop, "round")
            lines = [f"The runs are the same: no divergence in {rounds}."]
            if self.n_equivalent_splits:
                lines = [f"No divergence in {rounds}, but the models may differ on new rows."]
        else:
            lines = [
                str(self.first),
                *(f"A second cause hides behind it. {c}" for c in self.hidden[:1]),
            ]
            lines += [f"There is a further cause. {cause}" for cause in self.hidden[1:]]
        if moved := [e for e in self.effects if self.first or abs(e.a - e.b) > 0]:
            lines.append(f"Effect: {', '.join(map(str, moved))}.")
        lines += [f"Note: {note}" for note in self.notes]
        if self.may_be_noise and with_offer:
            has_data = all(trace.data is not None for trace in self._traces)
            how = (
                "`.retrain()`"
                if has_data
                else "`.retrain(dtrain, evals)`, or `--data FILE --seeds 5`"
            )
            lines.append(
                f"Sampling is on, so this may be seed noise. To retrain on a few seeds: {how}."
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        paths = {name: str(trace.path) for name, trace in zip("ab", self._traces, strict=True)}
        is_same = self.first is None and not self.n_equivalent_splits
        return {**paths, "same": is_same, **super().to_dict()}

    def retrain(
        self,
        data: "DMatrix | None" = None,
        evals: "Sequence[tuple[DMatrix, str]]" = (),
        n_seeds: int = 5,
        obj: Callable[..., Any] | None = None,
    ) -> "SeedStudy":
        """Train both runs again on `n_seeds` seeds, and compare the spread of their metrics.

        A trace that was opened with its own `data`, `evals` or `obj` uses those instead. Without
        any `evals`, the metrics are those of the training rows.
        """
        from glassboost.analysis.diff.seeds import Recipe, study_seeds

        recipes = []
        for name, trace in zip("AB", self._traces, strict=True):
            matrix = data if trace.data is None else trace.data
            if matrix is None:
                raise GlassboostError(f"Retraining needs the training matrix of run {name}.")
            recipes.append(Recipe(trace, matrix, trace.evals or evals, trace.obj or obj))
        return study_seeds(recipes[0], recipes[1], n_seeds)


def diff(a: TraceOrPath, b: TraceOrPath) -> Diff:
    """Compare two traces, of any levels, down to the first cause of any difference.

    Rows and values are named too if both are full traces, or were opened with their data.
    """
    traces = _opened(a), _opened(b)
    for trace in traces:
        trace.require_replay("A diff")
    is_private = any(trace.is_redacted for trace in traces)
    x, y = map(RunView, shareable(traces) if is_private else traces, "AB")
    if not (x.has_begun and y.has_begun) and x.iterations.stop == y.iterations.stop:
        empty = y if x.has_begun else x
        raise GlassboostError(f"The run in {empty.trace.path} has recorded nothing to compare.")
    search = Search(x, y)
    found = [with_caveats(each, x, y, at == 0) for at, each in enumerate(search.divergences())]
    first = found[0] if found else None
    is_random = not has_replay(x, y) and any(draws_at_random(run.params()) for run in (x, y))
    worded = _shared_wording(x, y)
    return Diff(
        first and with_library_settings(first.worded(worded), x, y),
        tuple(map(worded, context.hidden_causes(x, y, found))),
        context.effects(x, y),
        tuple(map(worded, context.notes(x, y, found, search.equivalents))),
        may_be_noise=first is not None and first.stage != "length" and is_random,
        n_equivalent_splits=len(search.equivalents.found),
        _traces=traces,
    )


def _shared_wording(a: RunView, b: RunView) -> Wording:
    """Two models of one library are described in its names."""
    if a.vocabulary is not b.vocabulary:
        return Wording()
    return Wording(a.vocabulary, (*a.wording.users_words, *b.wording.users_words))


def _opened(run: TraceOrPath) -> Trace:
    if isinstance(run, Trace):
        return run
    if not isinstance(run, str | os.PathLike):
        raise GlassboostError(
            f"A run to compare is a trace or its folder, not {type(run).__name__}. Record one "
            "with `callbacks=[gb.Recorder(path)]`, or make one from a model with `gb.replay`."
        )
    return open_trace(run)
