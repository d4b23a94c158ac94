"""Whether the cluster can run all workers at once, and what each of them asks for."""

import math
import re
import time
from typing import NamedTuple

from pyspark.resource import ResourceProfile, ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from glassboost.foundation.errors import GlassboostError, counted
from glassboost.spark.sessions import RELEASE, is_connect, setting

DYNAMIC_ALLOCATION = (
    "Training cannot run with dynamic allocation: its workers must all run at once, in Spark's "
    "barrier mode, which refuses it. Start the application with "
    "spark.dynamicAllocation.enabled=false and a fixed number of executors."
)
# Spark itself tries for ten minutes to find enough slots, unless this says otherwise.
_SPARKS_TRIES = "spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures"
_SECONDS_FOR_NEXT_EXECUTOR = 20.0


class _Size(NamedTuple):
    """How many tasks can run at once, if each asks for no card. `n_executors` may be unknown."""

    n_slots: int
    n_executors: int | None = None


class Cluster:
    def __init__(self, session: SparkSession) -> None:
        self._session = session
        self._master = setting(session, "spark.master") or ""
        self._is_local = self._master.partition("[")[0] == "local"
        self._task_cpus = self._number("spark.task.cpus") or 1
        # Local mode assigns no cards, whatever its settings.
        self._executor_cards = self._task_cards = 0.0
        if not self._is_local:
            self._executor_cards = self._number("spark.executor.resource.gpu.amount")
            self._task_cards = self._number("spark.task.resource.gpu.amount")

    @property
    def assigns_cards(self) -> bool:
        return self._executor_cards > 0

    def admit(self, n_workers: int, needs_cards: bool) -> ResourceProfile | None:
        """Refuse a job that cannot start. Return what its tasks ask for, if not the default."""
        is_dynamic = setting(self._session, "spark.dynamicAllocation.enabled") or ""
        if is_dynamic.strip().lower() == "true" and not self._is_local:
            raise GlassboostError(DYNAMIC_ALLOCATION)
        asks = needs_cards and self._can_ask_for_a_card()
        size = self._require_slots(n_workers, self._task_cards or asks)
        # Where the application lets tasks share a card, workers do so if there are too few.
        if not asks or (size and self._slots(size, 1) < n_workers and self._task_cards):
            return None
        requests = TaskResourceRequests().cpus(math.ceil(self._task_cpus)).resource("gpu", 1)
        return ResourceProfileBuilder().require(requests).build

    def _can_ask_for_a_card(self) -> bool:
        if not self.assigns_cards or self._task_cards >= 1:
            return False
        if RELEASE >= (4,):
            return True
        # 3.5 counts in the application's fraction of a card, whatever a stage asks for. And in
        # 3.5.0, only a standalone cluster lets a stage ask.
        is_standalone = self._master.startswith(("spark:", "local-cluster"))
        return not self._task_cards and (is_standalone or RELEASE >= (3, 5, 1))

    def _require_slots(self, n_workers: int, cards_each: float) -> _Size | None:
        """Return the cluster's size once it suffices, or None if it cannot be known."""
        if n_workers == 1 or not self._master:
            return None
        size = self._ordered_size()
        if size is None:
            if setting(self._session, _SPARKS_TRIES) and not self._is_local:
                return None
            size = self._size_after_waiting(n_workers, cards_each)
        if size and (slots := self._slots(size, cards_each)) < n_workers:
            cards = f" and {cards_each:g} of an executor's {self._executor_cards:g} cards"
            raise GlassboostError(
                f"`num_workers` is {n_workers}, but {self._master} runs {counted(slots, 'task')} "
                f"at once, each with spark.task.cpus={self._task_cpus:g}"
                f"{cards if cards_each else ''}. All workers must run together: lower "
                "`num_workers`, which does not change the model."
            )
        return size

    def _slots(self, size: _Size, cards_each: float) -> int:
        if not (cards_each and self.assigns_cards) or size.n_executors is None:
            return size.n_slots
        return min(size.n_slots, size.n_executors * int(self._executor_cards / cards_each))

    def _ordered_size(self) -> _Size | None:
        """Return the size that the settings fix. Such executors may take minutes to start."""
        if threads := re.match(r"local\[(\d+)", self._master):
            return _Size(int(int(threads[1]) / self._task_cpus))
        n_executors = int(self._number("spark.executor.instances"))
        cores = self._number("spark.executor.cores")
        if n_executors and cores and self._master.startswith(("yarn", "k8s:")):
            return _Size(n_executors * int(cores / self._task_cpus), n_executors)
        return None

    def _size_after_waiting(self, n_workers: int, cards_each: float) -> _Size | None:
        """Wait for as long as executors keep arriving. Any job would wait for the first."""
        most, last_arrival = 0, time.monotonic()
        while (size := self._present_size()) and self._slots(size, cards_each) < n_workers:
            if size.n_slots > most or not size.n_slots:
                most, last_arrival = size.n_slots, time.monotonic()
            if self._is_local or time.monotonic() - last_arrival > _SECONDS_FOR_NEXT_EXECUTOR:
                break
            time.sleep(1)
        return size

    def _present_size(self) -> _Size | None:
        if not is_connect(self._session):
            scala = self._session.sparkContext._jsc.sc()
            profile = scala.resourceProfileManager().defaultResourceProfile()
            n_executors = None if self._is_local else scala.getExecutorIds().size()
            return _Size(scala.maxNumConcurrentTasks(profile), n_executors)
        # Connect does not list executors. But a range has a partition for each core, by default.
        overrides = "spark.default.parallelism", "spark.sql.leafNodeDefaultParallelism"
        if any(setting(self._session, name) for name in overrides):
            return None
        partitions = self._session.range(1 << 20).select(F.spark_partition_id().alias("number"))
        n_cores = partitions.agg(F.max("number")).collect()[0][0] + 1
        cores_each = self._number("spark.executor.cores")
        n_executors = math.ceil(n_cores / cores_each) if cores_each else None
        return _Size(int(n_cores / self._task_cpus), n_executors)

    def _number(self, name: str) -> float:
        return float(setting(self._session, name) or 0)
