"""One process's watch over a script's fits."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from glassboost.foundation.errors import GlassboostError
from glassboost.running import hooks
from glassboost.running.callers import Caller, caller_of, names_from_pipeline
from glassboost.running.hooks import Call
from glassboost.running.journal import FEW, MOST_TRACES, Fit, Journal, cause_of
from glassboost.running.snapshots import Snapshot

TakeSnapshot = Callable[[Call], Snapshot]


class _ThreadState(threading.local):
    """in_fit : a watched call is under way. The calls that it makes are parts of the same fit.

    folds : the folds of a `cv`, once its library has made them
    live_folder : where glassboost's own trainer is to record the fit that is starting
    """

    in_fit = False
    folds: Any = None
    live_folder: Path | None = None


class Session:
    """The script's own process keeps snapshots until the script ends.

    A worker may be killed at any time after its task, so it traces a fit at once or not at all.
    """

    def __init__(self, journal: Journal, is_worker: bool) -> None:
        self.journal, self.thread = journal, _ThreadState()
        self.is_closed, self.n_late_fits = False, 0
        self._start(is_worker)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._start(is_worker=True))

    def _start(self, is_worker: bool) -> None:
        self.is_worker, self._lock = is_worker, threading.Lock()
        self.snapshots: dict[Fit, Snapshot] = {}
        self._counts, self._clock = Counter[str](), 0

    def watch(
        self, owner: Any, name: str, title: str, take: TakeSnapshot, records_live: bool = False
    ) -> None:
        """Treat each call of `owner.name` as a fit. For an estimator, its class is the title.

        records_live : the function records to `thread.live_folder`, if that is set
        """
        hooks.wrap(owner, name, lambda call: self._around(call, title, take, records_live))

    @contextmanager
    def _around(
        self, call: Call, title: str, take: TakeSnapshot, records_live: bool
    ) -> Iterator[None]:
        thread, started = self.thread, None
        if thread.in_fit:
            yield
            return
        with suppress(Exception):
            started = self._begin(call, title, records_live)
        thread.in_fit, is_live = True, thread.live_folder is not None
        try:
            yield
        finally:
            try:
                with suppress(Exception):
                    if started and (call.has_returned or is_live):
                        self._end(*started, None if is_live else lambda: take(call))
            finally:
                thread.in_fit, thread.folds, thread.live_folder = False, None, None

    def _begin(self, call: Call, title: str, records_live: bool) -> tuple[Fit, Caller]:
        library = title.partition(".")[0]
        caller = caller_of(library)
        if call.args and hasattr(call.args[0], "get_params"):
            title = type(call.args[0]).__name__
        title = caller.estimator or title
        with self._lock:
            self._clock = max(self._clock + 1, time.time_ns())
            name, site = f"{self._clock:020}-{os.getpid()}", f"{caller.site}-{title}"
        fit = Fit(name, library, title, site, caller.line, caller.is_search)
        is_wanted = not (self.is_closed or caller.is_search or caller.is_on_cluster)
        if records_live and is_wanted and self.journal.takes_turn(fit):
            self.thread.live_folder = self.journal.trace_of(fit)
        return fit, caller

    def _end(self, fit: Fit, caller: Caller, take: Callable[[], Snapshot] | None) -> None:
        if self.is_closed:
            self.n_late_fits += 1
            return
        if take is None and not self.journal.trace_of(fit).exists():
            return  # It was refused before its first round.
        self.journal.add(fit)
        self._counts[fit.site] += 1
        if take is None or (self.is_worker and not self._is_for_worker(fit, caller)):
            return
        try:
            if caller.is_on_cluster:
                raise GlassboostError("It was trained on a cluster.")
            snapshot = take()
            snapshot.names = names_from_pipeline()
        except Exception as error:
            self.journal.add_note(fit, cause_of(error))
            return
        if self.is_worker:
            from glassboost.running.tracing import trace_snapshot

            trace_snapshot(self.journal, fit, snapshot)
        else:
            self._keep(fit, snapshot)

    def _is_for_worker(self, fit: Fit, caller: Caller) -> bool:
        return not caller.is_candidate and self.journal.takes_turn(fit)

    def _keep(self, fit: Fit, snapshot: Snapshot) -> None:
        with self._lock:
            kept = self.snapshots
            if fit.is_search or self._counts[fit.site] > FEW:
                kept = {other: each for other, each in kept.items() if other.site != fit.site}
            self.snapshots = dict([*kept.items(), (fit, snapshot)][-MOST_TRACES:])
