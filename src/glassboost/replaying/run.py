"""`replay`: record a trace from a saved model and its training data."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import check_features
from glassboost.events import Listener
from glassboost.foundation.collective import ALONE
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import RawParams
from glassboost.model.ensemble import Model
from glassboost.replaying.columns import in_model_order
from glassboost.replaying.inference import infer_plan
from glassboost.replaying.opening import open_trace
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.session import Session
from glassboost.replaying.sources.protocol import Adapter, Config, GivenParams, adapter_for
from glassboost.replaying.trees import replayable, trees_of
from glassboost.replaying.verification import Verification
from glassboost.trace.reader import Trace
from glassboost.trace.recorder import Recorder
from glassboost.training.arguments import Evals, checked_evals, require_matrix
from glassboost.training.evaluation import Evaluator, metric_names
from glassboost.training.trainer import Trainer

# By evaluation set, then by metric.
Scores = Mapping[str, Mapping[str, float]]


def replay(
    model: Any,
    data: Any,
    out: str | os.PathLike[str],
    params: RawParams | Config | None = None,
    level: str = "summary",
    evals: Iterable[tuple[Any, str]] | None = None,
    *,
    config: Config | None = None,
    overwrite: bool = False,
) -> Trace:
    """Grow a model's trees again on the data that trained it, and record that in the folder `out`.

    Each stored cover, gain and leaf is checked. `Trace.provenance` tells what that established.

    model : a path, or a Booster or fitted estimator of glassboost or of a supported library
    data : the training rows, as a `DMatrix` of either. If both it and the model have feature
        names, the model's columns are found by name and any others are left out.
    params : the parameters that it was trained with, as far as they are known; or a `config`
    evals : (matrix, name) pairs to score after each round
    config : what `save_config` gave, as a path, text or dict. `params` override it.
    """
    recorder, adapter = Recorder(out, level, overwrite=overwrite), adapter_for(model)
    sets = checked_evals(_read_evals(adapter, evals))
    annotate_input([recorder], adapter.holds_bins(data))
    data = adapter.read_data(data)
    require_matrix(data, "data")
    given = adapter.read_params(model, params, config)
    loaded = adapter.read_model(model, given, data.schema)
    return replay_into(recorder, adapter, loaded, given, data, sets)


def replay_into(
    recorder: Recorder,
    adapter: Adapter,
    model: Model,
    given: GivenParams,
    data: DMatrix,
    evals: Evals,
) -> Trace:
    """`replay`, once the adapter has read its arguments."""
    train = in_model_order(data, model.schema)
    plan = infer_plan(adapter, replayable(model, train.schema), given, train)
    evals = [
        (train if matrix is data else in_model_order(matrix, train.schema), name)
        for matrix, name in evals
    ]
    for matrix, _ in evals:
        check_features(train.schema, matrix.schema)
    replay_rounds(plan, train, [recorder], evals)
    return open_trace(recorder.path)


def replay_rounds(
    plan: ReplayPlan,
    data: DMatrix,
    listeners: Sequence[Listener],
    evals: Evals,
    origin: str = "replay",
    first_round: int = 0,
    library_scores: Sequence[Scores] = (),
) -> None:
    """Send the events of all rounds from `first_round` on.

    library_scores : by round, the scores that the library reported while it trained
    """
    session = Session(plan, data, first_round, follows_schedule=True)
    scorer, verification = _Scorer(session.trainer, evals), Verification(plan, listeners, origin)
    reported = iter(library_scores)
    with session.watched_by(listeners, evals, tuple(library_scores[0]) if library_scores else ()):
        for iteration in range(first_round, plan.model.n_rounds):
            if change := plan.changes.get(iteration):
                session.change_params(change)
            drop = plan.drops[iteration] if plan.drops else None
            verification.add_round(session.replay_round(trees_of(plan.model, iteration), drop))
            session.trainer.end_round({**next(reported, {}), **scorer.scores()})
        verification.finish(session.draws)


def annotate_input(listeners: Sequence[Listener], holds_bins: bool) -> None:
    """Tell the recorders whether the training matrix has its values, or only their bins."""
    for each in listeners:
        if isinstance(each, Recorder):
            each.annotate(provenance={"input": "inferred" if holds_bins else "recorded"})


def _read_evals(adapter: Adapter, evals: Any) -> Any:
    """Anything but a list of pairs is returned unchanged, for `checked_evals` to refuse."""
    if not isinstance(evals, list | tuple):
        return evals
    return [
        tuple(map(adapter.read_data, pair)) if isinstance(pair, tuple) else pair for pair in evals
    ]


class _Scorer:
    """Skips, with a warning, a metric that glassboost lacks or that these labels do not suit."""

    def __init__(self, trainer: Trainer, evals: Evals) -> None:
        self._trainer, self._evals, self._evaluator = trainer, evals, Evaluator(ALONE)
        self._names = list(metric_names(trainer.params, trainer.state.objective))

    def scores(self) -> Scores:
        return {name: self._of(matrix) for matrix, name in self._evals}

    def _of(self, matrix: DMatrix) -> dict[str, float]:
        trainer, scores = self._trainer, dict[str, float]()
        n_threads = trainer.state.n_threads
        margin = trainer.state.margin(matrix)
        for name in [*self._names]:
            params = replace(trainer.params, eval_metric=(name,))
            try:
                scores |= self._evaluator.built_in(
                    params, trainer.state.objective, matrix, margin, n_threads
                )
            except GlassboostError as error:
                warn("unused-parameter", f"The replay leaves out the metric {name!r}: {error}")
                self._names.remove(name)
        return scores
