"""On an executor: one worker's part of a job, and the rows in which its result returns."""

import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark import BarrierTaskContext

from glassboost.cluster.butterfly import Butterfly
from glassboost.cluster.certificate import JobCertificate
from glassboost.cluster.job import Job, Outcome
from glassboost.cluster.links import LinkError
from glassboost.cluster.network import Address, Network
from glassboost.cluster.shares import MatrixOptions, Share
from glassboost.spark.cards import assigned_card, task_device
from glassboost.spark.faults import Fault
from glassboost.spark.features import Features, numbers_of
from glassboost.spark.messages import Outbox

RESULT_COLUMNS = "rank int, item int, piece binary"
# Spark Connect limits the size of a row.
_PIECE_BYTES = 1 << 20
# However short the user's timeout, a new Python process takes a while to import everything.
_LEAST_SECONDS_TO_START = 20.0


class Result(NamedTuple):
    """`messages` are those for the client that rank 0 could not send while it ran."""

    outcome: Outcome
    fault: Fault | None
    messages: Sequence[bytes]

    def batches(self, rank: int) -> Iterator[pa.RecordBatch]:
        head = json.dumps([self.outcome.history, self.outcome.warnings, self.fault]).encode()
        for item, content in enumerate([head, self.outcome.model, *self.messages]):
            for start in range(0, len(content) or 1, _PIECE_BYTES):
                numbers = [pa.array([each], "int32") for each in (rank, item)]
                piece = pa.array([content[start : start + _PIECE_BYTES]], "binary")
                yield pa.record_batch([*numbers, piece], names=["rank", "item", "piece"])

    @classmethod
    def of_rows(cls, rows: Iterable[Any]) -> "Result":
        """`rows` are one rank's, in order."""
        items = groupby(rows, lambda row: row.item)
        head, model, *messages = (b"".join(row.piece for row in each) for _, each in items)
        history, warnings, fault = json.loads(head)
        outcome = Outcome(model, history, list(map(tuple, warnings)))
        return cls(outcome, fault and Fault(*fault), messages)


@dataclass(frozen=True)
class Task:
    """What each barrier task runs. `client` is where rank 0 posts, if anything listens there."""

    job: Job
    features: Features
    options: MatrixOptions
    fields: tuple[str, ...]
    network: Network
    certificate: JobCertificate | None
    client: Address | None = None

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """A worker that fails closes its links, which makes the others fail, and waits for them.

        If all stop, all return their faults, and the client picks the cause. If one does not, the
        task raises: Spark then kills the others, and does not retry a job's last barrier stage.
        """
        context, outbox = BarrierTaskContext.get(), Outbox()
        outcome, fault = Outcome(), None
        try:
            with ExitStack() as held:
                outcome = self._work(context, batches, held.enter_context(closing(outbox)), held)
        except Exception as error:
            fault = Fault.of(error, context.partitionId())
            try:
                _gathered(context, None, fault.patience)
            except Exception:
                raise fault.for_spark() from error
        yield from Result(outcome, fault, outbox.kept).batches(context.partitionId())

    def network_with_tls(self) -> Network:
        return replace(self.network, tls=self.certificate.contexts() if self.certificate else None)

    def _work(
        self,
        context: BarrierTaskContext,
        batches: Iterable[pa.RecordBatch],
        outbox: Outbox,
        held: ExitStack,
    ) -> Outcome:
        rank = context.partitionId()
        hosts = [info.address.rpartition(":")[0].strip("[]") for info in context.getTaskInfos()]
        if device := self.job.booster.given_params.get("device"):
            device = task_device(device, assigned_card(context), hosts[:rank].count(hosts[rank]))
            self.job.booster.set_param("device", device)
        network = replace(self.network_with_tls(), host=hosts[rank])
        collective = held.enter_context(closing(Butterfly(network)))
        if rank == 0 and self.client:
            outbox.connect(self.client, network)
        seconds = max(network.timeout, _LEAST_SECONDS_TO_START)
        addresses = _gathered(context, collective.address, seconds)
        if None in addresses:  # That worker has failed already, and returns the cause.
            return Outcome()
        collective.join(rank, list(map(tuple, addresses)))
        return self.job.run(self._shares(batches), context.cpus(), collective, outbox.post)

    def _shares(self, batches: Iterable[pa.RecordBatch]) -> list[Share]:
        """Return the training rows and then, if there is an indicator, the validation rows."""
        names = [name for name in self.fields if name != "held_out"]
        sets: list[dict[str, list[Any]]] = [
            {name: [] for name in names} for _ in range(1 + ("held_out" in self.fields))
        ]
        for batch in batches:
            for index, pieces in enumerate(sets):
                rows = batch
                if len(sets) > 1:
                    held_out = batch["held_out"].fill_null(False).to_numpy(zero_copy_only=False)
                    rows = batch.filter(held_out == bool(index))
                for name in names if len(rows) else ():
                    pieces[name].append(self._read(name, rows[name]))
        return [Share(pieces, self.options) for pieces in sets]

    def _read(self, name: str, cells: pa.Array) -> Any:
        if name == "data":
            return self.features.read(cells.flatten())
        return numbers_of(cells, name + "s")


def _gathered(context: BarrierTaskContext, value: Any, seconds: float) -> list[Any]:
    """Return every task's JSON `value`, within `seconds`. Spark alone would wait for a year."""
    pool = ThreadPoolExecutor(1)
    gathering = pool.submit(context.allGather, json.dumps(value))
    pool.shutdown(wait=False)
    try:
        return list(map(json.loads, gathering.result(seconds)))
    except TimeoutError:
        raise LinkError(f"Timed out: a worker took over {seconds:g} seconds to start.") from None
