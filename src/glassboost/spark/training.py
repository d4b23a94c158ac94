"""On the client: a job of one barrier task for each worker."""

from dataclasses import replace
from itertools import groupby

from pyspark.resource import ResourceProfile
from pyspark.sql import Column, DataFrame, Row, Window
from pyspark.sql import functions as F

from glassboost.cluster.job import Outcome
from glassboost.cluster.relays import Relays
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.spark.faults import explained
from glassboost.spark.messages import inbox
from glassboost.spark.sessions import RELEASE
from glassboost.spark.task import RESULT_COLUMNS, Result, Task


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


def complete(
    task: Task, rows: DataFrame, n_workers: int, profile: ResourceProfile | None, relays: Relays
) -> list[Outcome]:
    """Run `task` on each partition of `rows`, and return each rank's outcome."""
    with relays, inbox(relays, rows.sparkSession, task.network_with_tls(), n_workers) as address:
        if address is None and relays.saves_checkpoints:
            _warn_of_late_checkpoints()
        try:
            returned = _run(replace(task, client=address), rows, profile)
        except Exception as error:
            raise explained(error) from error
        results = [Result.of_rows(each) for _, each in groupby(returned, lambda row: row.rank)]
        if not results:
            raise GlassboostError("The training data has no rows.")
        if address and results[0].messages and relays.saves_checkpoints:
            _warn_of_late_checkpoints()
        for message in results[0].messages:
            relays.deliver(message)
        if faults := [result.fault for result in results if result.fault]:
            raise min(faults).for_user()
    return [result.outcome for result in results]


def _run(task: Task, rows: DataFrame, profile: ResourceProfile | None) -> list[Row]:
    if RELEASE >= (4,):
        return rows.mapInArrow(task, RESULT_COLUMNS, barrier=True, profile=profile).collect()
    results = rows.mapInArrow(task, RESULT_COLUMNS, barrier=True)
    return results.rdd.withResources(profile).collect() if profile else results.collect()


def _warn_of_late_checkpoints() -> None:
    warn(
        "late-checkpoints",
        "The workers cannot reach this client, so checkpoints are written only when the job ends, "
        "and are lost if a worker dies. To save as it goes, use a subclass of TrainingCheckPoint, "
        "which runs on the workers, with a folder that they can write.",
    )
