"""A job on Spark: one barrier task for each worker, and a driver that relays and collects."""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import BarrierTaskContext
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from glassboost.cluster.butterfly import Butterfly
from glassboost.cluster.job import Job, Outcome
from glassboost.cluster.links import Link, LinkError
from glassboost.cluster.network import Address, Network
from glassboost.cluster.peers import Server, connect
from glassboost.cluster.relays import Relays
from glassboost.cluster.shares import MatrixOptions, Share
from glassboost.foundation.errors import GlassboostError
from glassboost.spark.features import Features, numbers_of

_MESSAGE_TAG = 1
_REPORT = "rank int, model binary, report string"


def in_order(frame: DataFrame, columns: dict[str, Column], n_workers: int) -> DataFrame:
    """Select `columns` and give each worker consecutive rows, in the order of `frame.collect()`.

    With a "qid", queries follow each other as they first appear, each on one worker.
    """
    named = [column.alias(name) for name, column in columns.items()]
    rows = frame.select(*named, F.monotonically_increasing_id().alias("row"))
    if "qid" not in columns:
        return rows.repartitionByRange(n_workers, "row").sortWithinPartitions("row")
    first_row = F.min("row").over(Window.partitionBy("qid"))
    rows = rows.withColumn("qid", F.when(F.col("qid").isNotNull(), first_row))
    return rows.repartitionByRange(n_workers, "qid").sortWithinPartitions("qid", "row")


def refuse_too_many(frame: DataFrame, n_workers: int) -> None:
    """Spark would wait ten minutes for more slots, which one machine never gets."""
    context = frame.sparkSession.sparkContext
    if str(context.master).startswith("local"):
        scala = context._jsc.sc()
        slots = scala.maxNumConcurrentTasks(scala.resourceProfileManager().defaultResourceProfile())
        if 0 < slots < n_workers:
            raise GlassboostError(
                f"`num_workers` is {n_workers}, but {context.master} runs {slots} tasks at once."
            )


@dataclass(frozen=True)
class Task:
    """What each barrier task runs. `driver` is where rank 0 posts, if it has anything to post."""

    job: Job
    features: Features
    options: MatrixOptions
    fields: tuple[str, ...]
    network: Network
    driver: Address | None = None

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Errors are returned and not raised, so that the driver can find the original one."""
        context, outcome = BarrierTaskContext.get(), Outcome()
        try:
            with ExitStack() as held:
                outcome = self._work(context, batches, held)
            report: dict[str, Any] = {"history": outcome.history, "warnings": outcome.warnings}
        except Exception as error:
            is_ours = isinstance(error, GlassboostError | LinkError)
            cause = str(error) if is_ours else f"{type(error).__name__}: {error}"
            report = {"error": cause, "is_link_error": isinstance(error, LinkError)}
        for _ in batches:  # Spark keeps a Python worker only if it has read all of its input.
            pass
        columns = [
            pa.array([context.partitionId()], "int32"),
            [outcome.model],
            [json.dumps(report)],
        ]
        yield pa.record_batch(columns, names=["rank", "model", "report"])

    def _work(
        self, context: BarrierTaskContext, batches: Iterable[pa.RecordBatch], held: ExitStack
    ) -> Outcome:
        rank = context.partitionId()
        host = context.getTaskInfos()[rank].address.rpartition(":")[0].strip("[]")
        collective = held.enter_context(closing(Butterfly(replace(self.network, host=host))))
        addresses = context.allGather(json.dumps(collective.address))
        collective.join(rank, [tuple(json.loads(address)) for address in addresses])
        if rank == 0 and self.driver:
            link = connect(self.driver, "the driver", self.network, rank)
            held.callback(link.close)

        def post(message: bytes) -> None:
            link.send(_MESSAGE_TAG, np.frombuffer(message, np.uint8))

        return self.job.run(self._shares(batches), context.cpus(), collective, post)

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
                    cells, is_data = rows[name], name == "data"
                    values = self.features.read(cells) if is_data else numbers_of(cells, name + "s")
                    pieces[name].append(values)
        return [Share(pieces, self.options) for pieces in sets]


def complete(task: Task, rows: DataFrame, relays: Relays) -> list[Outcome]:
    """Run `task` on each partition of `rows`, and return each rank's outcome."""
    key, settings = task.network.key, rows.sparkSession.sparkContext.getConf()
    host = settings.get("spark.driver.host", "localhost")
    with (
        relays,
        _message_server(relays, settings.get("spark.driver.bindAddress", host), key) as port,
    ):
        task = replace(task, driver=(host, port) if port else None)
        try:
            results = sorted(rows.mapInArrow(task, _REPORT, barrier=True).collect())
        except Exception as error:
            raise GlassboostError(f"Training on Spark failed: {_short_message(error)}") from error
        reports = [json.loads(result.report) for result in results]
        faults = [
            (r["is_link_error"], rank, r["error"]) for rank, r in enumerate(reports) if "error" in r
        ]
        if faults:
            timeouts = [fault for fault in faults if fault[2].startswith("Timed out")]
            is_link_error, rank, cause = min(faults)
            if is_link_error and timeouts:
                _, rank, cause = timeouts[0]
            raise GlassboostError(f"Worker {rank}: {cause}")
    if not results:
        raise GlassboostError("The training data has no rows.")
    return [
        Outcome(bytes(result.model), report["history"], list(map(tuple, report["warnings"])))
        for result, report in zip(results, reports, strict=True)
    ]


def _short_message(error: Exception) -> str:
    """Leave out the JVM's stack frames."""
    lines = [line for line in str(error).splitlines() if not line.startswith("\t")]
    return " ".join(filter(None, map(str.strip, lines)))[:2000]


@contextmanager
def _message_server(relays: Relays, host: str, key: bytes) -> Iterator[int | None]:
    """Yield the port at which a thread takes rank 0's messages. If one fails, the job ends."""
    if not relays:
        yield None
        return
    # No real timeout: the job may wait long for its slots, and a round may be slow.
    server = Server(Network(key, timeout=1e8, host=host))
    links: list[Link] = []
    failures: list[Exception] = []

    def serve() -> None:
        with suppress(LinkError), closing(server.accept([0], "the driver")[0]) as link:
            links.append(link)
            while not failures:
                message = link.receive(_MESSAGE_TAG).tobytes()
                try:
                    relays.deliver(message)
                except Exception as error:
                    failures.append(error)

    thread = threading.Thread(target=serve, name="glassboost-mail", daemon=True)
    thread.start()
    try:
        yield server.address[1]
    except BaseException:
        server.close()
        thread.join(5)
        for link in links:
            link.close()
        raise
    finally:
        server.close()
        thread.join()
        if failures:
            raise failures[0]
