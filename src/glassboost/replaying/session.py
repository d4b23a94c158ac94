"""A model's rounds, dictated one by one to the trainer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from glassboost.data.cuts import NO_LIMIT, Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.events import Event, Listener, Run
from glassboost.foundation.params import Params
from glassboost.foundation.threads import thread_count
from glassboost.grow.builder import RULES_VERSION, ForcedTrees
from glassboost.grow.rules import MIN_GAIN
from glassboost.model.ensemble import Model
from glassboost.model.training_facts import facts_version
from glassboost.model.tree import Tree
from glassboost.replaying.checks import Measures, measure
from glassboost.replaying.dart import Drop
from glassboost.replaying.fits import rescheduled_eta
from glassboost.replaying.source import joined
from glassboost.training.arguments import Evals
from glassboost.training.trainer import Trainer


class Session:
    """Goes on from the first `first_round` rounds of `model`, on `cuts`.

    follows_schedule : change `eta` in a round whose leaves are all off by one factor
    """

    def __init__(
        self,
        model: Model,
        data: DMatrix,
        params: Params,
        cuts: Cuts,
        first_round: int = 0,
        follows_schedule: bool = False,
    ) -> None:
        self._follows_schedule = follows_schedule
        start = replace(model.select_rounds(range(first_round)), attributes=dict(model.attributes))
        self.trainer = Trainer(params, data, start, cuts=cuts, rules_version=_rules_version(model))

    @contextmanager
    def watched_by(
        self, listeners: Sequence[Listener], evals: Evals, scored: tuple[str, ...]
    ) -> Iterator[None]:
        """Listeners hear nothing of rows or columns that were drawn, as those are not known.

        scored : the names of further evaluation sets, of which there are only scores
        """
        params = self.trainer.state.params
        fractions = (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode)
        unknown = {"sample": params.subsample < 1, "columns": min(fractions) < 1}
        hidden = {keyword for keyword, is_unknown in unknown.items() if is_unknown}
        with self.trainer.watched_by([_Relay(each, hidden, scored) for each in listeners], evals):
            yield

    def follow(self, trees: Sequence[Tree], drop: Drop | None = None) -> Measures:
        """Dictate the next round, which dart may have fitted without some earlier trees."""
        trainer = self.trainer
        iteration, n_threads = trainer.model.n_rounds, thread_count(trainer.state.params.nthread)
        seen = (
            drop.margin(trainer.model, trainer.state.objective, trainer.dtrain, n_threads)
            if drop
            else None
        )
        built = trainer.boost(forced=ForcedTrees(trees, seen))
        found = measure(built, iteration, trainer.state.params.reg_lambda, trainer.model.lacks)
        if self._follows_schedule and (eta := rescheduled_eta(found, trainer.state.params.eta)):
            factor = np.float32(eta / trainer.state.params.eta)
            rescaled = [replace(grown, values=grown.values * factor) for grown in built.measured]
            built = built._replace(measured=rescaled)
            again = measure(built, iteration, trainer.state.params.reg_lambda, trainer.model.lacks)
            if again.agrees("leaf"):
                trainer.reconfigure(replace(trainer.state.params, eta=eta))
                return again
        return found


def _rules_version(model: Model) -> int:
    """Tell our rules from XGBoost's by the attributes or, as a dump has none, by the splits."""
    if facts_version(model.attributes) > 1:  # These came with the second rules.
        return RULES_VERSION
    if not model.trees:
        return 1
    is_split = joined(model.trees, "left") >= 0
    gains, thresholds = (joined(model.trees, name)[is_split] for name in ("gain", "threshold"))
    is_ours = ((gains > 0) & (gains < MIN_GAIN / 2)) | (np.abs(thresholds) == NO_LIMIT)
    return RULES_VERSION if is_ours.any() else 1


def trees_of(model: Model, iteration: int) -> list[Tree]:
    return [model.trees[index] for index in model.tree_range(iteration, iteration + 1)]


class _Relay(Listener):
    """Passes on to a listener all but the `hidden` keywords."""

    def __init__(self, listener: Listener, hidden: set[str], scored: tuple[str, ...]) -> None:
        self._listener, self._hidden, self._scored = listener, hidden, scored
        self.keeps_arrays = listener.keeps_arrays

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return keyword not in self._hidden and self._listener.wants(keyword, iteration)

    def wants_depth(self, depth: int) -> bool:
        return self._listener.wants_depth(depth)

    def start(self, run: Run) -> None:
        self._listener.start(replace(run, eval_names=run.eval_names + self._scored))

    def reconfigure(self, params: Mapping[str, object]) -> None:
        self._listener.reconfigure(params)

    def handle(self, event: Event) -> None:
        self._listener.handle(event)

    def end_round(self, iteration: int) -> None:
        self._listener.end_round(iteration)

    def finish(self, error: BaseException | None) -> None:
        self._listener.finish(error)
