"""The listeners behind GLASSBOOST_TRACE and GLASSBOOST_OBSERVE.

Any number of threads and processes may share one setting, so each run takes its own path.
"""

import itertools
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from glassboost.events import KEYWORDS, Listener
from glassboost.foundation.errors import GlassboostError
from glassboost.observers.text_observer import TextObserver, open_log
from glassboost.trace.destination import Destination
from glassboost.trace.folder import new_run_folder
from glassboost.trace.recorder import Recorder

_LIMIT = 10
# An event for each node would slow the run down, and `gradient_pair` says nothing new.
_KEYWORDS = frozenset(KEYWORDS) - {"histogram", "split_candidates", "node", "gradient_pair"}


def make_listeners(folder: str, log: str) -> list[Listener]:
    """An empty name asks for no listener."""
    listeners: list[Listener] = [_NumberedRecorder(folder)] if folder else []
    return [*listeners, _SharedTextObserver(log, _KEYWORDS, _LIMIT)] if log else listeners


class _NumberedRecorder(Recorder):
    """Records one run to the next free `run-NNNN` under its path."""

    def claim(self) -> Destination:
        try:
            self.path = new_run_folder(self.path)
        except OSError as error:
            raise GlassboostError(
                f"GLASSBOOST_TRACE must name a folder to record in, but {self.path} cannot "
                f"be used: {error.strerror}."
            ) from error
        return super().claim()


class _SharedTextObserver(TextObserver):
    """Appends to its file or, while another run is writing there, to `NAME-2`, `NAME-3`..."""

    def _open(self, held: ExitStack) -> IO[str]:
        path = first = self._target
        if first.exists() and not first.is_file():  # A terminal or a pipe needs no lock.
            return open_log(first, "a", held)
        numbers = itertools.count(2)
        while not _lock(path, held):
            path = first.with_stem(f"{first.stem}-{next(numbers)}")
        return open_log(path, "a", held)

    def _write_error(self, error: OSError) -> GlassboostError:
        return GlassboostError(f"GLASSBOOST_OBSERVE: {super()._write_error(error)}")


def _lock(path: Path, held: ExitStack) -> bool:
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"), blocking=False, thread_local=False)
    try:
        held.enter_context(lock)
    except Timeout:
        return False
    return True
