"""`replay`: record a trace from a saved model and its training data."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from glassboost.replaying.inputs.models import UserModel, open_model
from glassboost.replaying.inputs.rows import read_rows
from glassboost.replaying.opening import open_trace
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.session import Session
from glassboost.replaying.slips.search import SlipSearch
from glassboost.replaying.sources.protocol import Adapter, Config, GivenParams
from glassboost.replaying.trees import replayable, trees_of
from glassboost.replaying.verification import Verification
from glassboost.trace.reader import Trace
from glassboost.trace.recorder import Recorder
from glassboost.training.arguments import Evals, checked_evals
from glassboost.training.evaluation import Evaluator, metric_names
from glassboost.training.state import ModelState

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

    model : a Booster or fitted estimator of a supported library, a pipeline or search that ends in
        one, a model file, or a trace
    data : the training rows: a `DMatrix` of either library, or `(X, y)`. If both they and the
        model have feature names, the model's columns are found by name and any others are left out.
    params : the parameters that it was trained with, as far as they are known; or a `config`
    evals : (rows, name) pairs to score after each round
    config : what `save_config` gave, as a path, text or dict. `params` override it.
    """
    recorder, opened = Recorder(out, level, overwrite=overwrite), open_model(model, params, config)
    train = read_rows(opened, data, is_training=True)
    sets = checked_evals(_read_evals(opened, evals, data, train.matrix))
    annotate_input([recorder], train.holds_bins)
    loaded = opened.read(train.matrix.schema)
    return replay_into(recorder, opened.adapter, loaded, opened.given, train.matrix, sets)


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
    slips = SlipSearch(train, data)
    replay_rounds(slips.before_replay(plan), train, [recorder], evals, slips=slips)
    return open_trace(recorder.path)


def replay_rounds(
    plan: ReplayPlan,
    data: DMatrix,
    listeners: Sequence[Listener],
    evals: Evals,
    origin: str = "replay",
    first_round: int = 0,
    library_scores: Sequence[Scores] = (),
    slips: SlipSearch | None = None,
) -> None:
    """Send the events of all rounds from `first_round` on.

    library_scores : by round, the scores that the library reported while it trained
    """
    session = Session(plan, data, first_round, follows_schedule=True)
    scorer, verification = (
        Scorer(session.trainer.state, evals),
        Verification(plan, listeners, origin),
    )
    reported = iter(library_scores)
    with session.watched_by(listeners, evals, tuple(library_scores[0]) if library_scores else ()):
        for iteration in range(first_round, plan.model.n_rounds):
            if change := plan.changes.get(iteration):
                session.change_params(change)
            drop = plan.drops[iteration] if plan.drops else None
            verification.add_round(session.replay_round(trees_of(plan.model, iteration), drop))
            session.trainer.end_round({**next(reported, {}), **scorer.scores()})
        verification.finish(session.draws, slips, data)


def annotate_input(listeners: Sequence[Listener], holds_bins: bool) -> None:
    """Tell the recorders whether the training matrix has its values, or only their bins."""
    for each in listeners:
        if isinstance(each, Recorder):
            each.annotate(provenance={"input": "inferred" if holds_bins else "recorded"})


def _read_evals(model: UserModel, evals: Any, data: Any, train: DMatrix) -> Iterator[Any]:
    """Anything but a pair of rows and a name is passed on, for `checked_evals` to refuse."""
    for pair in evals or ():
        if isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], str):
            yield train if pair[0] is data else read_rows(model, pair[0]).matrix, pair[1]
        else:
            yield pair


class Scorer:
    """Skips, with a warning, a metric that glassboost lacks or that these labels do not suit."""

    def __init__(self, state: ModelState, evals: Evals) -> None:
        self._state, self._evals, self._evaluator = state, evals, Evaluator(ALONE)
        self._names = list(metric_names(state.params, state.objective))

    def scores(self) -> Scores:
        return {name: self._of(matrix) for matrix, name in self._evals}

    def _of(self, matrix: DMatrix) -> dict[str, float]:
        state, scores = self._state, dict[str, float]()
        n_threads, margin = state.n_threads, state.margin(matrix)
        for name in [*self._names]:
            params = replace(state.params, eval_metric=(name,))
            try:
                scores |= self._evaluator.built_in(
                    params, state.objective, matrix, margin, n_threads
                )
            except GlassboostError as error:
                warn("unused-parameter", f"The replay leaves out the metric {name!r}: {error}")
                self._names.remove(name)
        return scores
