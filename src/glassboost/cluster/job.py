"""A training job: what the client prepares, what each worker does, and what comes back."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from glassboost.cluster import relays
from glassboost.cluster.agreement import SameTrees
from glassboost.cluster.network import DEFAULT_TIMEOUT, Network, WorkerPort, listed_ports
from glassboost.cluster.shares import Share, matrix_of, with_global_rows
from glassboost.config import get_config
from glassboost.data.dmatrix import DMatrix
from glassboost.data.profile import first_row
from glassboost.data.spread import SpreadMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.collective import ALONE, Collective, as_member_of
from glassboost.foundation.errors import GlassboostError, diverted_warnings, warn
from glassboost.foundation.params import RawParams
from glassboost.trace.recorder import Recorder
from glassboost.training.arguments import require_count, require_function
from glassboost.training.booster import Booster
from glassboost.training.callbacks import (
    CallbackList,
    EvalsLog,
    EvaluationMonitor,
    listed_callbacks,
)
from glassboost.training.environment import environment_listeners, unrecorded
from glassboost.training.evaluation import CustomMetric
from glassboost.training.loop import run_rounds
from glassboost.training.trainer import CustomObjective


@dataclass(frozen=True)
class Config:
    """How the workers of a job connect.

    timeout : how many seconds a worker waits for another that is alive but silent
    worker_port : where a worker listens. One port; a range, a list or "first:last", of which it
        takes the first that is free; or a function that each worker calls to get one of those.
        By default it is the worker's GLASSBOOST_WORKER_PORT, or else any free port.
    tls : True to insist on encryption, and False to go without. By default the workers encrypt
        wherever the engine does.
    """

    timeout: float | None = None
    worker_port: WorkerPort = None
    tls: bool | None = None

    def new_network(self) -> Network:
        """Return the network of one job, with a fresh key."""
        return Network(timeout=self.timeout or DEFAULT_TIMEOUT, ports=self.worker_port)


def config_of(given: Any) -> Config:
    """Check our `Config` or XGBoost's. A `worker_port` becomes a tuple, a function or None."""
    if given is None:
        return Config()
    for name in ("tracker_host_ip", "tracker_port"):
        if getattr(given, name, None):
            raise GlassboostError(
                f"`coll_cfg.{name}` is not supported: there is no tracker. Workers listen on the "
                "address that the cluster already uses, and `worker_port` chooses their ports."
            )
    timeout = getattr(given, "timeout", math.nan)
    if not (timeout is None or (isinstance(timeout, Real) and 0 < float(timeout) < math.inf)):
        raise GlassboostError(f"`coll_cfg` must be a Config with a positive timeout, not {given}.")
    ports, tls = getattr(given, "worker_port", None), getattr(given, "tls", None)
    if not isinstance(tls, bool | None):
        raise GlassboostError(f"`coll_cfg.tls` must be True, False or None, not {tls!r}.")
    return Config(
        None if timeout is None else float(timeout),
        ports if callable(ports) else listed_ports(ports) or None,
        tls,
    )


@dataclass
class Outcome:
    """Only rank 0 sends the model and the history. `warnings` are (code, message)."""

    model: bytes = b""
    history: EvalsLog = field(default_factory=dict)
    warnings: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Job:
    """Every worker gets its own copy.

    evals : each evaluation set's index among the shares, and its name. Share 0 is the training set.
    """

    booster: Booster
    n_rounds: int
    evals: Sequence[tuple[int, str]]
    callbacks: Sequence[Any]
    objective: CustomObjective | None = None
    metric: CustomMetric | None = None
    early_stopping_rounds: int | None = None
    maximize: bool | None = None
    splits_columns: bool = False

    @property
    def posts(self) -> bool:
        """Whether rank 0 has messages for the client."""
        return any(isinstance(callback, relays.CallbackProxy) for callback in self.callbacks)

    def run(
        self, shares: Sequence[Share], n_threads: int, collective: Collective, post: relays.Post
    ) -> Outcome:
        """Do one worker's part, with the `n_threads` that its engine gives it by default."""
        outcome = Outcome()
        settings = self.booster.given_params
        if settings.get("nthread", 0) <= 0:
            self.booster.set_param("nthread", n_threads)
        callbacks = relays.on_worker(self.callbacks, _discard if collective.rank else post)
        if settings.get("debug_synchronize"):
            callbacks.insert(0, SameTrees(collective))
        watchers = CallbackList(callbacks)
        watchers.add_built_ins(False, self.early_stopping_rounds, self.maximize)

        with diverted_warnings(outcome.warnings), unrecorded(), as_member_of(collective):
            matrices = [matrix_of(share, settings["nthread"], collective) for share in shares]
            booster = self._train(matrices, watchers, collective)
        if collective.rank == 0:
            outcome.model, outcome.history = bytes(booster.save_raw()), watchers.history
        return outcome

    def finish(self, outcomes: Sequence[Outcome]) -> tuple[Booster, EvalsLog]:
        """On the client: issue the workers' warnings, and return the booster and the history."""
        for code, message in dict.fromkeys(w for outcome in outcomes for w in outcome.warnings):
            warn(code, message)
        self.booster.load_model(outcomes[0].model)
        return self.booster, outcomes[0].history

    def _train(self, matrices: list[DMatrix], watchers: CallbackList, peers: Collective) -> Booster:
        objective, metric, starts = self.objective, self.metric, [0] * len(matrices)
        if self.splits_columns:  # Every worker sees every row, so there is nothing to add up.
            for recorder in (each for each in watchers.listeners if isinstance(each, Recorder)):
                recorder._notes = recorder._notes | {"n_workers": peers.size}
            matrices, peers = [SpreadMatrix(matrix, peers) for matrix in matrices], ALONE
        elif peers.size > 1:
            metric = metric and _on_all_rows(metric, peers)
            starts = [first_row(matrix.num_row(), peers) for matrix in matrices]
        self.booster.check_columns(matrices)
        evals = [(matrices[place], name) for place, name in self.evals]
        try:
            return run_rounds(
                self.booster, matrices[0], self.n_rounds, evals, watchers, objective, metric, peers
            )
        except GlassboostError as error:
            if str(error).startswith("In round"):  # The trainer knows the global numbers.
                raise
            named = [at for at, name in self.evals if f"Evaluation set {name!r}" in str(error)]
            raise with_global_rows(starts[named[0] if named else 0], error) from error.__cause__


def prepare_job(
    params: RawParams,
    n_rounds: int,
    evals: Sequence[tuple[int, str]],
    xgb_model: Any,
    verbose_eval: bool | int | None,
    callbacks: Iterable[Any] | None,
    **options: Any,
) -> tuple[Job, relays.Relays]:
    """Check on the client all that can be checked without rows. `options` are fields of `Job`."""
    require_function(options.get("objective"), "obj")
    require_function(options.get("metric"), "custom_metric")
    booster = Booster(params, model_file=xgb_model)
    settings = booster.given_params
    if "nthread" not in settings and get_config()["nthread"]:
        booster.set_param("nthread", get_config()["nthread"])
    given = listed_callbacks(callbacks)
    CallbackList(given)
    watchers = [*{id(each): each for each in given}.values(), *environment_listeners()]
    if verbose_eval and evals:
        watchers.append(EvaluationMonitor(period=int(verbose_eval)))
    client_side = relays.Relays(watchers, booster)
    n_rounds = require_count(n_rounds, "num_boost_round")
    return Job(booster, n_rounds, evals, client_side.callbacks, **options), client_side


def _discard(message: bytes) -> None:
    """Drop a message. Only rank 0 sends to the client, as the others would send the same."""


def _on_all_rows(metric: CustomMetric, collective: Collective) -> CustomMetric:
    """Score all rows on each worker, since for most metrics a mean of their scores is wrong."""
    whole = cache(lambda data: SpreadMatrix(data, collective))

    def score(predictions: Floats, data: DMatrix) -> Any:
        return metric(np.concatenate(collective.allgather(predictions)), whole(data))

    return score
