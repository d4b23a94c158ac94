"""Boosting, one round at a time: gradients in, trees out, and events to whoever listens."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from glassboost.config import get_config
from glassboost.data.binned import ColumnShare
from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.events import GRADIENT_PAIR, METRIC, Audience, Listener, Run
from glassboost.foundation.arrays import Array, Floats, on_host
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.foundation.threads import thread_count
from glassboost.grow.backend import Held, Processor
from glassboost.grow.dictation import Dictation
from glassboost.grow.gain_scale import GainScale
from glassboost.grow.grower import RULES_VERSION, Grower, Round
from glassboost.grow.processors import open_processor
from glassboost.model.ensemble import Model
from glassboost.objectives import Task, make_objective
from glassboost.training.data_events import announce_data, announce_outcome
from glassboost.training.first_model import first_model, tree_outputs
from glassboost.training.magnitudes import gain_scale_of, refuse_huge_input, refuse_huge_row
from glassboost.training.margins import MarginCache
from glassboost.training.stopwatch import Stopwatch
from glassboost.training.stumps import warn_of_stumps


class Trainer:
    """Grows `model` in place on `dtrain`, or else a new model that starts from its intercept.

    max_bin : None leaves the choice to the matrix
    cuts : grow on these, whatever the matrix's own are
    custom_objective : the caller brings the gradients, so labels are not checked
    rules_version : that of the trace whose rounds are to be grown again
    """

    def __init__(
        self,
        params: Params,
        dtrain: DMatrix,
        model: Model | None = None,
        *,
        max_bin: int | None = None,
        cuts: Cuts | None = None,
        custom_objective: bool = False,
        collective: Collective = ALONE,
        rules_version: int = RULES_VERSION,
    ) -> None:
        self.params, self.dtrain, self.objective = params, dtrain, make_objective(params)
        self._custom_objective, self._collective = custom_objective, collective
        self._n_threads, self._rules_version = thread_count(params.nthread), rules_version
        self._stopwatch = Stopwatch()
        self._is_timed = 3 in (params.verbosity, get_config()["verbosity"])
        self._processor = self._open(params.device, self._n_threads)
        self._audience = Audience()
        self._evals: Sequence[tuple[DMatrix, str]] = ()

        _refuse_empty(dtrain, collective)
        self._task = self._checked_task()
        self.model = model or first_model(
            params, dtrain.schema, self.objective, self._task, custom_objective
        )
        self._refuse_other_outputs()
        self.margins = MarginCache(self.model, self.objective)
        self.margins.margin(dtrain, self._n_threads, self._processor)
        self._n_tree_outputs = tree_outputs(params, self.model)
        schema = self.model.schema
        with self._stopwatch.phase("cuts and bins"):
            if cuts is None:
                self._binned = dtrain.binned(max_bin, self._n_threads, collective, schema)
            else:
                self._binned = dtrain.binned_with(cuts, self._n_threads, schema)
        self._pairs: Held
        self._equip(self._processor, self._n_tree_outputs)

    def reconfigure(self, params: Params) -> None:
        """Use `params` from the next round on. They must keep the outputs."""
        if params == self.params:
            return
        if params.max_bin != self.params.max_bin:
            raise GlassboostError("`max_bin` cannot change between the rounds of one training.")
        self.objective = make_objective(params)
        layout = (thread_count(params.nthread), tree_outputs(params, self.model))
        if (params.device, *layout) != (self.params.device, self._n_threads, self._n_tree_outputs):
            self._equip(self._open(params.device, layout[0]), layout[1])
            self._n_threads, self._n_tree_outputs = layout
        self.params = params
        if self._audience:
            self._audience.reconfigure(_as_json(params))

    @contextmanager
    def watched_by(
        self, listeners: Sequence[Listener], evals: Sequence[tuple[DMatrix, str]] = ()
    ) -> Iterator[None]:
        """Send the events of the rounds inside the block, and those that frame a run."""
        error = None
        try:
            self.watch(listeners, evals)
            yield
            if self._audience:
                self._announce_outcome()
            if self._is_timed:
                self._stopwatch.report()
        except BaseException as raised:
            error = raised
            raise
        finally:
            self.unwatch().finish(error)

    def watch(
        self, listeners: Sequence[Listener], evals: Sequence[tuple[DMatrix, str]] = ()
    ) -> None:
        """Start `listeners`, and send them the events up to the first round."""
        peers = self._binned.peers if isinstance(self._binned, ColumnShare) else self._collective
        rank = peers.rank if peers is not ALONE else None
        self._audience, self._evals = Audience(listeners, rank), evals
        if self._audience:
            self._announce_run()

    def unwatch(self) -> Audience:
        """Send no more events. Return the audience, which is yet to finish."""
        audience, self._audience, self._evals = self._audience, Audience(), ()
        return audience

    @property
    def is_watched(self) -> bool:
        return bool(self._audience)

    def boost(self, gradients: tuple[Any, Any] | None = None) -> None:
        """Add one round, fitted to the objective's gradients and hessians or to the given ones."""
        iteration = self.model.n_rounds
        if self._task.meta is not self.dtrain.meta:
            self._task = self._checked_task()
        margin, refit = self._take_margin(), None
        if gradients is not None:
            self._pairs = self._processor.hold(_as_pairs(gradients, iteration, self._pairs.shape))
        else:
            self._processor.gradient(self.objective, margin, self._task, iteration, self._pairs)
            if self.objective.refits_leaves:
                refit = partial(self.objective.refit_leaves, np.array(margin), self._task)
        if self._rules_version > 1:
            self._refuse_huge_values(iteration, is_built_in=gradients is None)
        if self._audience:
            self._announce_round(iteration, margin, has_loss=gradients is None)

        round_ = Round(
            iteration, self.params, self._pairs, margin, self._audience, self._gain_scale(), refit
        )
        round_.explain_roots = iteration == 0
        self._grower.grow(round_)
        self.model.add_round(round_.trees, round_.outputs)
        self.margins.put(self.dtrain, margin)
        if len(round_.refused_roots) == len(round_.trees):
            warn_of_stumps(round_, self._task, gradients is not None)

    def follow(self, dictation: Dictation, seen: Floats | None = None) -> None:
        """Add a round that was grown elsewhere, with all the events of growing it.

        seen : (rows, outputs), the margin that it was fitted at, if that is not the model's
        """
        iteration, margin = self.model.n_rounds, self._take_margin()
        seen = margin if seen is None else self._processor.hold(seen)
        self._processor.gradient(self.objective, seen, self._task, iteration, self._pairs)
        self._announce_round(iteration, margin, has_loss=True)
        gain_scale = self._gain_scale()
        round_ = Round(iteration, self.params, self._pairs, margin, self._audience, gain_scale)
        round_.dictation = dictation
        if self.objective.refits_leaves:
            round_.refit = partial(self.objective.refit_leaves, np.array(seen), self._task)
        self._grower.grow(round_)
        self.model.add_round(dictation.trees, round_.outputs)
        self.margins.put(self.dtrain, margin)

    def end_round(self, scores: Mapping[str, Mapping[str, float]]) -> None:
        """Close the latest round for the listeners, given the metrics by evaluation set."""
        if not self._audience:
            return
        iteration = self.model.n_rounds - 1
        for data, name in [(self.dtrain, None), *self._evals]:
            self._audience.emit("output", partial(self._output, data), iteration, dataset=name)
        for name, values in scores.items():
            records = partial(np.array, list(values.items()), METRIC)
            self._audience.emit("metric", records, iteration, dataset=name)
        self._audience.end_round(iteration)

    def _checked_task(self) -> Task:
        task = Task(self.dtrain.meta, self._n_threads, self._collective)
        if not self._custom_objective:
            self.objective.validate(task)
        return task

    def _refuse_huge_values(self, iteration: int, is_built_in: bool) -> None:
        if is_built_in:
            self._task.remember(
                "no huge input", lambda: refuse_huge_input(self.objective, self._task)
            )
        if iteration == 0:
            refuse_huge_row(np.asarray(self._pairs), self._collective)

    def _gain_scale(self) -> GainScale:
        if self._rules_version == 1:
            return GainScale.plain(self.model.n_outputs)
        return self._task.remember(
            ("gain scale", type(self.objective)),
            partial(gain_scale_of, self.objective, self._task, self.model.n_outputs),
        )

    def _refuse_other_outputs(self) -> None:
        wanted = self.objective.n_outputs(self.dtrain.meta)
        if not self._custom_objective and wanted != self.model.n_outputs:
            raise GlassboostError(
                f"The model has {self.model.n_outputs} outputs, but these labels and parameters "
                f"call for {wanted}."
            )

    def _open(self, device: str, n_threads: int) -> Processor:
        processor = open_processor(device, n_threads)
        return self._stopwatch.timing(processor) if self._is_timed else processor

    def _take_margin(self) -> Held:
        margin = self.margins.take(self.dtrain, self._n_threads, self._processor)
        return self._processor.hold(margin)

    def _equip(self, processor: Processor, n_tree_outputs: int) -> None:
        """Set up what lies in the processor's memory. If that has no room, nothing changes."""
        pairs = processor.empty((self.model.n_outputs, self.dtrain.meta.n_rows, 2), np.float32)
        self._grower = Grower(
            self._binned,
            self.model.schema,
            self.dtrain.meta.feature_weights,
            n_tree_outputs,
            self.model.n_outputs,
            processor,
            self._collective,
            self._rules_version,
        )
        self._processor, self._pairs = processor, pairs

    def _output(self, data: DMatrix) -> Floats:
        margin = self.margins.margin(data, self._n_threads, self._processor)
        output = self.objective.transform(margin, self._n_threads)
        return output[:, 0] if output.shape[1] == 1 else output

    def _announce_run(self) -> None:
        audience, n_threads, collective = self._audience, self._n_threads, self._collective
        audience.start(
            Run(
                _as_json(self.params),
                self.model,
                self.dtrain.meta.n_rows,
                tuple(name for _, name in self._evals),
                self.model.n_rounds,
                self._custom_objective,
                n_threads,
                collective,
                self._rules_version,
            )
        )
        schema = self.model.schema
        announce_data(
            audience, self.dtrain, self._evals, self._binned, schema, n_threads, collective
        )
        audience.emit("intercept", lambda: self.objective.link(self.model.base_score).copy())

    def _announce_round(self, iteration: int, held: Held, has_loss: bool) -> None:
        emit = partial(self._audience.emit, iteration=iteration)
        margin, pairs = cache(lambda: np.asarray(held)), cache(lambda: np.asarray(self._pairs))
        emit("prediction", margin, borrowed=True)
        if has_loss:
            emit("loss", lambda: self.objective.loss(margin(), self._task))
        emit("gradient", lambda: pairs()[:, :, 0].T, borrowed=True)
        emit("hessian", lambda: pairs()[:, :, 1].T, borrowed=True)
        emit("gradient_pair", lambda: pairs().view(GRADIENT_PAIR)[:, :, 0].T, borrowed=True)

    def _announce_outcome(self) -> None:
        announce_outcome(
            self._audience,
            self.dtrain,
            self._evals,
            self.objective,
            lambda data: self.margins.margin(data, self._n_threads),
            self._n_threads,
            self._collective,
            has_loss=not self._custom_objective,
        )


def _refuse_empty(dtrain: DMatrix, collective: Collective) -> None:
    n_rows = int(collective.allreduce(np.array([dtrain.meta.n_rows]))[0])
    if not n_rows or not dtrain.schema.n_columns:
        raise GlassboostError(
            f"The training matrix is empty: {n_rows} rows and {dtrain.schema.n_columns} columns."
        )


def _as_pairs(gradients: tuple[Any, Any], iteration: int, shape: tuple[int, ...]) -> Floats:
    """Return a custom objective's result in `shape`, which is (outputs, rows, 2)."""
    out, (n_outputs, n_rows, _) = np.empty(shape, np.float32), shape
    for half, name in enumerate(("gradient", "hessian")):
        try:
            values: Array = np.asarray(on_host(gradients[half]), np.float64)
        except (TypeError, ValueError, IndexError):
            raise GlassboostError(
                f"In round {iteration}, the objective did not return a numeric {name}. "
                "It must return two arrays: gradients and hessians."
            ) from None
        if values.shape not in (
            (n_rows, n_outputs),
            (n_rows * n_outputs,),
            (n_rows * n_outputs, 1),
        ):
            raise GlassboostError(
                f"In round {iteration}, the objective's {name} has shape {values.shape}, "
                f"but the model needs {(n_rows, n_outputs)}: one value for each row and output."
            )
        with np.errstate(over="ignore"):  # The grower names the row of an infinity.
            out[:, :, half] = values.reshape(n_rows, n_outputs).T
    return out


def _as_json(params: Params) -> dict[str, Any]:
    return dict(json.loads(json.dumps(dataclasses.asdict(params))))
