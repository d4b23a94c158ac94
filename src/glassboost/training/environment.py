"""Watching with no change of code: GLASSBOOST_TRACE and GLASSBOOST_OBSERVE."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from glassboost.events import Listener
from glassboost.foundation.collective import ALONE, Collective
from glassboost.training.trainer import Trainer

_VARIABLES = ("GLASSBOOST_TRACE", "GLASSBOOST_OBSERVE")
_is_internal = ContextVar("is_internal", default=False)


def environment_listeners(collective: Collective = ALONE) -> list[Listener]:
    """Return new listeners for one run, as the variables stand now."""
    targets = ["" if _is_internal.get() else os.environ.get(name, "") for name in _VARIABLES]
    if collective.size > 1:  # Only the first worker writes, but all take part in its sums.
        wanted = collective.allgather(np.array([bool(target) for target in targets]))[0]
        targets = [(own or os.devnull) * bool(on) for own, on in zip(targets, wanted, strict=True)]
    if not any(targets):
        return []
    from glassboost.observers.automatic import make_listeners

    return make_listeners(*targets)


@contextmanager
def unrecorded() -> Iterator[None]:
    """Ignore both variables on this thread, for the trainings that glassboost starts itself."""
    token = _is_internal.set(True)
    try:
        yield
    finally:
        _is_internal.reset(token)


class ManualRun:
    """A user's own loop of `Booster.update`, whose last round is not known in advance.

    It ends when `end` is called, when its `owner` is collected, or when the process exits.
    """

    def __init__(self, owner: object, trainer: Trainer, listeners: list[Listener]) -> None:
        # Unlike `weakref.finalize`, this also runs as a `multiprocessing` child exits.
        from multiprocessing.util import Finalize

        self._trainer, self._process = trainer, os.getpid()
        self._finalizer = Finalize(owner, self._end_unasked, exitpriority=0)
        with self._ending_on_error():
            trainer.watch(listeners)

    def continues_with(self, trainer: Trainer) -> bool:
        return trainer is self._trainer and trainer.is_watched and self._process == os.getpid()

    @contextmanager
    def round(self) -> Iterator[Trainer]:
        with self._ending_on_error():
            yield self._trainer
            self._trainer.end_round({})

    def end(self, error: BaseException | None = None) -> None:
        self._finalizer.cancel()
        dispatcher = self._trainer.unwatch()
        if self._process == os.getpid():  # A forked child leaves its parent's files alone.
            dispatcher.finish(error)

    def _end_unasked(self) -> None:
        # The collector may run on the trace's writing thread, which `end` waits for.
        if threading.current_thread().daemon:
            threading.Thread(target=self.end, daemon=False).start()
        else:
            self.end()

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.end(error)
            raise
