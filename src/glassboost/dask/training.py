"""`train`: one task on each worker, and a client that waits, relays and cleans up."""

import secrets
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TypedDict

import cloudpickle
from distributed import Client, Future, Queue, get_client, get_worker, secede

from glassboost.cluster.butterfly import Butterfly
from glassboost.cluster.job import Config, Job, Outcome, config_of, prepare_job
from glassboost.cluster.links import LinkError
from glassboost.cluster.network import Address, Network
from glassboost.cluster.peers import UnreachableError
from glassboost.cluster.relays import Relays
from glassboost.cluster.shares import MatrixOptions, Share
from glassboost.dask.matrices import DaskDMatrix, client_of
from glassboost.dask.network import needs_tls, network_on
from glassboost.dask.partitions import Piece, cut
from glassboost.data.info import DataSplitMode
from glassboost.foundation.errors import GlassboostError, WrongTypeError
from glassboost.foundation.params import RawParams
from glassboost.training.booster import Booster
from glassboost.training.callbacks import EvalsLog
from glassboost.training.evaluation import CustomMetric
from glassboost.training.trainer import CustomObjective

# One rank's rows of one matrix, by field.
Pieces = dict[str, list[Piece]]

_POLL_SECONDS = 0.25
# How long the client waits for the original error, after a worker has reported a lost link.
_GRACE_SECONDS = 5.0
# A worker that cannot be reached has had no error, but the scheduler may yet hear that it died.
_UNREACHABLE_GRACE_SECONDS = 1.0

# In a worker's process: by job and worker, the collectives that are open.
_open: dict[tuple[str, str], Butterfly] = {}


class TrainReturnT(TypedDict):
    booster: Booster
    history: EvalsLog


def train(
    client: Client | None,
    params: RawParams,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    *,
    evals: Iterable[tuple[DaskDMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Any = None,
    verbose_eval: bool | int | None = True,
    callbacks: Iterable[Any] | None = None,
    custom_metric: CustomMetric | None = None,
    coll_cfg: Any = None,
) -> TrainReturnT:
    """Train the model that `glassboost.train` would on the same rows in one process.

    Return it as "booster", and the scores of `evals` as "history".

    obj : called on each worker, with that worker's rows
    custom_metric : called on each worker, with the predictions and labels of all rows
    callbacks : copied to each worker. Traces, logs and checkpoints are written on the client.
    coll_cfg : a `Config`, for the timeout, the workers' ports and encryption
    """
    client, config = client_of(client), config_of(coll_cfg)
    matrices, places = _distinct_matrices(dtrain, evals)
    job, relays = prepare_job(
        params,
        num_boost_round,
        places,
        xgb_model,
        verbose_eval,
        callbacks,
        objective=obj,
        metric=custom_metric,
        early_stopping_rounds=early_stopping_rounds,
        maximize=maximize,
        splits_columns=dtrain.data_split_mode() == DataSplitMode.COL,
    )
    holders = [matrix._holders(client) for matrix in matrices]
    workers = _choose_workers(client, dtrain, holders[0])
    assigned = [
        matrix._assign_rows(held, workers) for matrix, held in zip(matrices, holders, strict=True)
    ]
    with relays:
        pickled_job = _pickled(job, [matrix._options for matrix in matrices])
        outcomes = _Run(client, workers, relays).complete(pickled_job, assigned, config)
    booster, history = job.finish(outcomes)
    return {"booster": booster, "history": history}


def _distinct_matrices(
    dtrain: DaskDMatrix, evals: Iterable[Any] | None
) -> tuple[list[DaskDMatrix], list[tuple[int, str]]]:
    if not isinstance(dtrain, DaskDMatrix):
        raise WrongTypeError(f"`dtrain` must be a DaskDMatrix, not a {type(dtrain).__name__}.")
    if dtrain._has_ref:
        raise GlassboostError("A matrix with `ref` is for evaluation. To train, give it `cuts`.")
    matrices, places = [dtrain], {}
    for entry in evals or ():
        match entry:
            case (DaskDMatrix() as matrix, str() as name):
                if name in places:
                    raise GlassboostError(f"Two evaluation sets are named {name!r}.")
                matrices += [] if matrix in matrices else [matrix]
                places[name] = matrices.index(matrix)
            case _:
                raise WrongTypeError("`evals` must be a list of (DaskDMatrix, name) pairs.")
    return matrices, [(place, name) for name, place in places.items()]


def _choose_workers(client: Client, dtrain: DaskDMatrix, holders: list[list[str]]) -> list[str]:
    """Return the workers by rank: those that hold training rows, in the order of those rows."""
    workers = list(dict.fromkeys(held[0] for held in holders if held))
    if dtrain.data_split_mode() == DataSplitMode.ROW:
        return workers
    return list(dict.fromkeys([*workers, *sorted(client.nthreads())]))[: max(dtrain.num_col(), 1)]


def _pickled(job: Job, options: list[MatrixOptions]) -> bytes:
    """Dask would pickle it too, but workers that are threads would then share one copy."""
    try:
        return bytes(cloudpickle.dumps((job, options)))
    except Exception as error:
        raise GlassboostError(
            f"Callbacks, objectives and metrics go to the workers, so they must pickle: {error}"
        ) from error


class _Run:
    """The client's side of one job."""

    def __init__(self, client: Client, workers: list[str], relays: Relays) -> None:
        self._client, self._workers, self._relays = client, workers, relays
        self._name = f"glassboost-{secrets.token_hex(8)}"
        self._futures: list[Future] = []
        self._messages = Queue(self._name, client) if relays else None

    def complete(
        self, pickled_job: bytes, assigned: list[list[Pieces]], config: Config
    ) -> list[Outcome]:
        try:
            self._start(pickled_job, assigned, config)
            self._await()
            return list(self._client.gather(self._futures))
        except BaseException:
            self._stop()
            raise
        finally:
            if self._messages:
                self._messages.close()

    def _start(self, pickled_job: bytes, assigned: list[list[Pieces]], config: Config) -> None:
        client, workers = self._client, self._workers
        network, is_encrypted = config.new_network(), needs_tls(client, workers, config.tls)
        servers = client.run(_listen, self._name, network, is_encrypted, workers=workers)
        addresses = [tuple(servers[worker]) for worker in workers]
        [scattered] = client.scatter([pickled_job], workers=workers, broadcast=True, hash=False)
        for rank, worker in enumerate(workers):
            arguments = (self._name, scattered, [each[rank] for each in assigned], rank, addresses)
            key = f"{self._name}-{rank}"
            self._futures.append(client.submit(_work, *arguments, key=key, workers=[worker]))

    def _await(self) -> None:
        deadline = float("inf")
        while True:
            _pause(self._futures, _POLL_SECONDS)
            is_over = all(future.done() for future in self._futures)
            self._deliver()
            if all(future.status == "finished" for future in self._futures):
                self._deliver()
                return
            errors = [future.exception() for future in self._futures if future.status == "error"]
            self._refuse_lost_worker()
            for error in errors:
                if not isinstance(error, LinkError):
                    raise error
            if errors or any(future.cancelled() for future in self._futures):
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            if unreached := [error for error in errors if isinstance(error, UnreachableError)]:
                deadline = min(deadline, time.monotonic() + _UNREACHABLE_GRACE_SECONDS)
            timed_out = [error for error in errors if str(error).startswith("Timed out")]
            if is_over or timed_out or time.monotonic() > deadline:
                cause = [*unreached, *timed_out, *errors, "Its tasks were cancelled."][0]
                raise GlassboostError(f"Training on the cluster failed. {cause}")

    def _refuse_lost_worker(self) -> None:
        alive = self._client.nthreads()
        for rank, worker in enumerate(self._workers):
            if worker not in alive:
                raise GlassboostError(
                    f"Worker {rank} ({worker}) was lost during training: it died or left the "
                    "cluster. To resume, pass the last checkpoint as `xgb_model`. The final model "
                    "will be the same."
                )

    def _deliver(self) -> None:
        for message in self._messages.get(batch=True) if self._messages else ():
            self._relays.deliver(message)

    def _stop(self) -> None:
        """Cancelling does not end a task that runs, but closing its collective does."""

        def close_collectives() -> None:
            with suppress(Exception):  # The fault that led here is the one to report.
                alive = list(self._client.nthreads().keys() & self._workers)
                self._client.run(_leave, self._name, workers=alive, on_error="ignore")
                running = zip(self._futures, self._workers, strict=False)
                _pause([future for future, worker in running if worker in alive], _GRACE_SECONDS)

        closing = threading.Thread(target=close_collectives, daemon=True)
        closing.start()
        closing.join(_GRACE_SECONDS)  # A frozen worker would never answer.
        with suppress(Exception):
            self._client.cancel(self._futures)
            self._deliver()


def _pause(futures: list[Future], seconds: float) -> None:
    """Like `distributed.wait`, which serves only the default client."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not all(future.done() for future in futures):
        time.sleep(0.01)


def _listen(name: str, network: Network, is_encrypted: bool, dask_worker: Any) -> Address:
    try:
        collective = Butterfly(network_on(dask_worker, network, is_encrypted))
    except GlassboostError as error:
        raise GlassboostError(f"Worker {dask_worker.address}: {error}") from None
    _open[name, dask_worker.address] = collective
    return collective.address


def _leave(name: str, dask_worker: Any) -> None:
    if collective := _open.pop((name, dask_worker.address), None):
        collective.close()


def _work(
    name: str,
    pickled_job: bytes,
    assigned: Sequence[Pieces],
    rank: int,
    addresses: Sequence[Address],
) -> Outcome:
    worker = get_worker()
    # Two jobs that each held one worker's only thread would wait for each other for ever.
    secede()
    queues: list[Queue] = []

    def post(message: bytes) -> None:
        queues[0].put(message)

    try:
        if not (collective := _open.get((name, worker.address))):
            raise LinkError("The job was stopped.")
        collective.join(rank, addresses)
        job: Job
        options: list[MatrixOptions]
        job, options = cloudpickle.loads(pickled_job)
        if rank == 0 and job.posts:
            queues.append(Queue(name, get_client()))
        shares = [
            Share({field: cut(pieces) for field, pieces in fields.items()}, each)
            for fields, each in zip(assigned, options, strict=True)
        ]
        return job.run(shares, worker.state.nthreads, collective, post)
    finally:
        _leave(name, worker)
        for queue in queues:
            queue.close()
