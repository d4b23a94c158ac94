"""A model's rounds, dictated one by one to the trainer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from glassboost.arrays import Floats
from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.events import Event, Listener, Run
from glassboost.grow.dictation import Dictation
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.params import Params
from glassboost.replaying.checks import Measures, measure
from glassboost.training.arguments import Evals
from glassboost.training.trainer import Trainer


class Session:
    """Goes on from the first `first_round` rounds of `model`, on `cuts`."""

    def __init__(
        self, model: Model, data: DMatrix, params: Params, cuts: Cuts, first_round: int = 0
    ) -> None:
        start = replace(model.select_rounds(range(first_round)), attributes=dict(model.attributes))
        self.trainer = Trainer(params, data, start, cuts=cuts)

    @contextmanager
    def watched_by(self, listeners: Sequence[Listener], evals: Evals = ()) -> Iterator[None]:
        """Listeners hear nothing of rows or columns that were drawn, as those are not known."""
        params = self.trainer.params
        fractions = (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode)
        unknown = {"sample": params.subsample < 1, "columns": min(fractions) < 1}
        hidden = {keyword for keyword, is_unknown in unknown.items() if is_unknown}
        with self.trainer.watched_by([_Muted(each, hidden) for each in listeners], evals):
            yield

    def follow(self, trees: Sequence[Tree], seen: Floats | None = None) -> Measures:
        trainer, dictation = self.trainer, Dictation(trees)
        iteration = trainer.model.n_rounds
        trainer.follow(dictation, seen)
        return measure(dictation, iteration, trainer.params.reg_lambda, trainer.model.lacks)


def trees_of(model: Model, iteration: int) -> list[Tree]:
    return [model.trees[index] for index in model.tree_range(iteration, iteration + 1)]


class _Muted(Listener):
    """A listener, but for some keywords."""

    def __init__(self, listener: Listener, hidden: set[str]) -> None:
        self._listener, self._hidden, self.keeps_arrays = listener, hidden, listener.keeps_arrays

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return keyword not in self._hidden and self._listener.wants(keyword, iteration)

    def wants_depth(self, depth: int) -> bool:
        return self._listener.wants_depth(depth)

    def start(self, run: Run) -> None:
        self._listener.start(run)

    def reconfigure(self, params: Mapping[str, object]) -> None:
        self._listener.reconfigure(params)

    def handle(self, event: Event) -> None:
        self._listener.handle(event)

    def end_round(self, iteration: int) -> None:
        self._listener.end_round(iteration)

    def finish(self, error: BaseException | None) -> None:
        self._listener.finish(error)
