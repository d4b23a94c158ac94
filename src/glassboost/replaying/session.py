"""Replay a model's rounds one by one, and compare each with the numbers that the model stores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.events import Listener, Place, Run
from glassboost.foundation.arrays import Bools
from glassboost.foundation.params import Settings
from glassboost.grow.builder import BuiltRound, ForcedTrees
from glassboost.model.tree import Tree
from glassboost.replaying.checks import NodeStats, compare_round
from glassboost.replaying.drops import Drop
from glassboost.replaying.fits import rescheduled_eta
from glassboost.replaying.own_checks import ReplayedRound
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.regrow import trainer_at
from glassboost.replaying.round_draws import RoundDraws
from glassboost.training.arguments import Evals


class Session:
    """Replays the plan's model round by round, starting at `first_round`.

    follows_schedule : change `eta` in a round whose leaves all differ by the same factor
    """

    def __init__(
        self, plan: ReplayPlan, data: DMatrix, first_round: int = 0, follows_schedule: bool = False
    ) -> None:
        self._adapter, self._follows_schedule, model = plan.adapter, follows_schedule, plan.model
        rules = plan.adapter.rules_version(model)
        self.trainer = trainer_at(model, first_round, data, plan.params, plan.cuts, rules)
        self._plan, self.draws = plan, RoundDraws(plan.adapter, plan.draws, model, data)
        self._hidden: set[str] = set()
        self._rules = plan.adapter.training_rules(model, plan.params, plan.library_params, data)
        self._own_check = plan.adapter.own_check(model, plan.library_params)

    @contextmanager
    def watched_by(
        self, listeners: Sequence[Listener], evals: Evals, scored: tuple[str, ...]
    ) -> Iterator[None]:
        """Send events to `listeners`, but none of sampled rows or columns that are not known.

        scored : the names of evaluation sets for which there are scores but no data
        """
        unknown = {"sample": self._plan.lacks_rows, "columns": self._plan.lacks_columns}
        is_hidden = "search" in self._plan.model.lacks
        self._hidden |= {name for name, is_unknown in unknown.items() if is_unknown or is_hidden}
        relays = [_Relay(each, self._hidden, scored) for each in listeners]
        with self.trainer.watched_by(relays, evals):
            yield

    def stop_draws(self) -> None:
        """From the next round on, the samples are not known."""
        self.draws.stop(self.trainer.model.n_rounds)
        self._hidden |= {"sample", "columns"}

    def change_params(self, changes: Settings) -> None:
        self.trainer.reconfigure(replace(self.trainer.params, **changes))

    def replay_round(self, trees: Sequence[Tree], drop: Drop | None = None) -> NodeStats:
        """Replay the next round, which dart may have fitted without some earlier trees."""
        trainer, eta, margin = self.trainer, self.trainer.params.eta, None
        if drop:
            n_threads = trainer.state.n_threads
            margin = drop.margin(trainer.model, trainer.state.objective, trainer.dtrain, n_threads)
        draws = self.draws.of_round(trainer.model.n_rounds, trees)
        forced = ForcedTrees(trees, margin, self._adapter.steps_light_roots, draws, *self._rules)
        compare = self._comparison(draws.rows)
        built = trainer.boost(forced=forced)
        stats = compare(built)
        if self._follows_schedule and (new_eta := rescheduled_eta(stats, eta)):
            factor = np.float32(new_eta / eta)
            rescaled = [grown._replace(values=grown.values * factor) for grown in built.measured]
            retried = compare(built._replace(measured=rescaled))
            if retried.agrees("leaf"):
                self.change_params({"eta": new_eta})
                return retried
        return stats

    def _comparison(self, fitted: Bools | None) -> Callable[[BuiltRound], NodeStats]:
        """Return what checks the next round. An adapter's own check needs the present margins."""
        check, state, data = self._own_check, self.trainer.state, self.trainer.dtrain
        if check is None:
            return self._compare
        margin = np.array(state.margin(data))
        return lambda built: check(ReplayedRound(built, state, data, margin, fitted, self._compare))

    def _compare(self, built: BuiltRound) -> NodeStats:
        model, reg_lambda = self.trainer.model, self.trainer.params.reg_lambda
        tolerance, largest = self._adapter.tolerance, 0.0
        if tolerance.of_margin:
            margin = self.trainer.state.margin(self.trainer.dtrain)
            largest = float(max(margin.max(), -margin.min()))
        return compare_round(built, model.n_rounds - 1, reg_lambda, model.lacks, tolerance, largest)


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

    def receive(self, keyword: str, payload: object, place: Place) -> None:
        self._listener.receive(keyword, payload, place)

    def end_round(self, iteration: int) -> None:
        self._listener.end_round(iteration)

    def finish(self, error: BaseException | None) -> None:
        self._listener.finish(error)
